// How much of the machine this process may use. In a container, that is less than there is.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace pyinterp {

/// The cores in the affinity mask, or the cgroup's quota if that is less. At least 1. It is read
/// on first use, and again in a forked child, which often pins itself.
int usable_cores();

/// Physical memory in bytes, or the cgroup's limit if that is less. It is read on first use.
int64_t machine_memory();

/// The same, or RLIMIT_DATA or RLIMIT_AS if either is less. Each call reads those two again.
int64_t usable_memory();

struct CgroupLimits {
  std::optional<double> cores;
  std::optional<double> memory;
};
/// The tightest limits on the process's cgroup and those around it, in version 1 or 2 of their
/// layout. `root` is the directory that holds proc/ and sys/.
CgroupLimits cgroup_limits(const std::string& root = "");

}  // namespace pyinterp
