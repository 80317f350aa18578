// One operator name's row in the shared table.
#pragma once

#include <map>

#include "dispatch/table.h"

namespace pyinterp {

/// Entries are never destroyed, so a pointer to one needs no protection.
class OperatorEntry {
 public:
  OperatorEntry(std::string name, size_t index) : index(index), name(std::move(name)) {}

  // What calls read, without a lock.

  /// The base's kernel, or the trampoline wherever some interpreter's table differs from it.
  std::atomic<const Kernel*> kernels[kNumRuntimeKeys] = {};
  /// The keys on which `kernels` does not fall through.
  std::atomic<DispatchKeySet> live{};
  std::atomic<const Table*> base{nullptr};
  const size_t index;
  const std::string name;

  // What registration keeps, under the registry's lock.

  /// One context's part in this operator.
  struct Share {
    std::shared_ptr<Registration> definition;
    Registrations kernels;
    /// A bit for each key on which it needs the trampoline.
    uint32_t differs = 0;
    /// Why the last registration went, if that may surprise the user.
    std::string epitaph;
  };
  alignas(64) std::map<Context*, Share> shares;
  /// How many interpreters need the trampoline on each key.
  uint32_t trampoline_users[kNumRuntimeKeys] = {};
};

/// Looks up the calling interpreter's table, and runs the base entry if it has none.
const Kernel* trampoline();

}  // namespace pyinterp
