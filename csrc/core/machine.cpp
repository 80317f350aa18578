#include "core/machine.h"

#include <pthread.h>
#include <sched.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <fstream>
#include <sstream>

namespace pyinterp {
namespace {

// Zero until read. Two threads may both read one, which is harmless and needs no lock.
constinit std::atomic<int> known_cores{0};
constinit std::atomic<int64_t> known_memory{0};
[[maybe_unused]] const int forgets_in_child =
    pthread_atfork(nullptr, nullptr, [] { known_cores = 0; });

/// The number at `position` in a file. It is absent where the file says "max" or -1, or is missing.
std::optional<double> limit_in(const std::string& path, int position = 0) {
  std::ifstream file(path);
  double number = 0;
  for (int i = 0; i <= position; ++i) file >> number;
  return file && number > 0 ? std::optional(number) : std::nullopt;
}

void tighten(std::optional<double>& limit, std::optional<double> other) {
  if (other && (!limit || *other < *limit)) limit = other;
}

std::optional<double> ratio(std::optional<double> quota, std::optional<double> period) {
  return quota && period ? std::optional(*quota / *period) : std::nullopt;
}

void tighten_by_folder(CgroupLimits& limits, const std::string& folder) {
  tighten(limits.cores, ratio(limit_in(folder + "/cpu.max"), limit_in(folder + "/cpu.max", 1)));
  tighten(limits.cores,
          ratio(limit_in(folder + "/cpu.cfs_quota_us"), limit_in(folder + "/cpu.cfs_period_us")));
  tighten(limits.memory, limit_in(folder + "/memory.max"));
  tighten(limits.memory, limit_in(folder + "/memory.high"));  // Past it, the process crawls.
  tighten(limits.memory, limit_in(folder + "/memory.limit_in_bytes"));
}

/// Where a hierarchy is mounted, and which of its cgroups is the top folder there.
struct Mount {
  std::string folder, top;
};

/// Version 2 names no controllers. Without a row in mountinfo, this gives the usual place.
Mount find_mount(const std::string& root, const std::string& controllers) {
  const std::string option = "," + controllers.substr(0, controllers.find(',')) + ",";
  std::ifstream mounts(root + "/proc/self/mountinfo");
  // A line is "id parent device top folder ... - type source options".
  for (std::string line; std::getline(mounts, line);) {
    std::string skipped, type, options;
    Mount mount;
    std::istringstream fields(line);
    fields >> skipped >> skipped >> skipped >> mount.top >> mount.folder;
    while (fields >> skipped && skipped != "-") continue;
    fields >> type >> skipped >> options;
    const bool has_controller = ("," + options + ",").find(option) != options.npos;
    if (controllers.empty() ? type == "cgroup2" : type == "cgroup" && has_controller) return mount;
  }
  return {"/sys/fs/cgroup/" + controllers, "/"};
}

int cores_in_mask() {
  cpu_set_t masks[8];  // Room for 8,192 cores.
  if (sched_getaffinity(getpid(), sizeof masks, masks) != 0) return 1;
  return CPU_COUNT_S(sizeof masks, masks);
}

}  // namespace

CgroupLimits cgroup_limits(const std::string& root) {
  CgroupLimits limits;
  std::ifstream memberships(root + "/proc/self/cgroup");
  // A line is "number:controllers:path". Version 2 names no controllers.
  for (std::string number, controllers, path; std::getline(memberships, number, ':') &&
                                              std::getline(memberships, controllers, ':') &&
                                              std::getline(memberships, path);) {
    const auto [folder, top] = find_mount(root, controllers);
    const std::string mount = root + folder;
    if ((path + '/').starts_with(top + '/')) path.erase(0, top.size());
    while (path.starts_with('/')) {
      tighten_by_folder(limits, mount + path);
      path.resize(path.rfind('/'));
    }
    tighten_by_folder(limits, mount);
  }
  return limits;
}

int usable_cores() {
  if (const int known = known_cores.load(std::memory_order_relaxed)) return known;
  std::optional<double> cores = cores_in_mask();
  tighten(cores, cgroup_limits().cores);
  // A quota is rounded down, since a thread that overdraws it stalls all the others.
  return known_cores = std::max(1, static_cast<int>(*cores));
}

int64_t machine_memory() {
  if (const int64_t known = known_memory.load(std::memory_order_relaxed)) return known;
  std::optional<double> bytes = static_cast<double>(sysconf(_SC_PHYS_PAGES) * getpagesize());
  tighten(bytes, cgroup_limits().memory);
  return known_memory = static_cast<int64_t>(*bytes);
}

int64_t usable_memory() {
  auto bytes = static_cast<rlim_t>(machine_memory());
  for (const auto resource : {RLIMIT_DATA, RLIMIT_AS}) {
    if (rlimit limit; getrlimit(resource, &limit) == 0) bytes = std::min(bytes, limit.rlim_cur);
  }
  return static_cast<int64_t>(bytes);
}

}  // namespace pyinterp
