// Memory that lasts only while an interpreter that has used it lives, such as a packed weight.
//
// An interpreter takes a lease on first use, and its leases end when it closes. The memory goes
// with the last lease, or with the last call that still reads it. A *holder* is a Context's id, and
// a *key* is the address of whatever the memory was made for.
#pragma once

#include <cstdint>
#include <memory>

namespace pyinterp {

class Leased {
 public:
  virtual ~Leased() = default;
  /// If not, it outlives its holders, and goes only with its key.
  virtual bool can_be_made_again() const = 0;
};

/// What any holder has under `key`, or null. `holder` gets a lease on it too, unless it is the base
/// (0), which never closes. Finding its own lease counts no reference that other holders count.
std::shared_ptr<const Leased> find_lease(int64_t holder, const void* key);
void add_lease(int64_t holder, const void* key, std::shared_ptr<const Leased> memory);

void end_leases_of(int64_t holder);
void end_leases_on(const void* key);

/// For a fork, which takes these locks after those of LockedElements.
void lock_leases();
void unlock_leases();

}  // namespace pyinterp
