// Registrations, and the immutable table that precedence makes of them.
#pragma once

#include "pyinterp/library.h"

namespace pyinterp {

class Context;

/// Whether a registration is one of the library's own, which fused paths may stand in for.
enum class Origin : uint8_t { Builtin, User };

struct Registration {
  enum class Kind : uint8_t { Definition, Kernel, Fallback };
  Kind kind;
  Origin origin = Origin::User;
  DispatchKey key = DispatchKey::Undefined;
  OperatorEntry* entry = nullptr;  ///< Null for a fallback.
  std::shared_ptr<Operator> op = nullptr;
  std::shared_ptr<const Kernel> kernel = nullptr;
  Site site;
  /// Higher is newer, and an interpreter's own are all above the base's.
  uint64_t age = 0;
  /// Null once removed. Guarded by the registry's lock.
  Context* context = nullptr;
};

/// Oldest first.
using Registrations = std::vector<std::shared_ptr<Registration>>;

/// What one operator runs on each key, for the base or for one interpreter.
struct Table {
  struct Candidate {
    DispatchKey key;
    uint64_t rank;
    std::shared_ptr<const Registration> registration;
  };

  /// The keys that do not fall through.
  DispatchKeySet live;
  /// Whether plain CPU tensors reach built-in kernels only.
  bool pristine = true;
  /// Null while the name is undefined.
  std::shared_ptr<const Operator> op;
  /// The winner on each key; never null.
  const Kernel* top[kNumRuntimeKeys];
  /// Everything that could run on each key, best first, so that a kernel can find the next.
  std::vector<Candidate> candidates;

  /// The best candidate on `key` that ranks below `rank`, or null.
  const Candidate* below(DispatchKey key, uint64_t rank = UINT64_MAX) const {
    for (const Candidate& candidate : candidates) {
      if (candidate.key == key && candidate.rank < rank) return &candidate;
    }
    return nullptr;
  }
};

/// The precedence rules. `registrations` holds an operator's kernels and all fallbacks.
std::unique_ptr<Table> build_table(std::shared_ptr<const Operator> op,
                                   const Registrations& registrations);

/// Where `registration` stands among the candidates on `key`; 0 if it is never one.
uint64_t rank_on(DispatchKey key, const Registration& registration);

/// The runtime keys whose stack of kernels a registration on `key` joins.
DispatchKeySet stacks_of(DispatchKey key);

// The dispatcher's own kernels.
const Kernel* missing_kernel();
std::shared_ptr<const Kernel> backend_select_kernel();
std::shared_ptr<const Kernel> python_key_kernel();
/// Whether BackendSelect routes this operator: it takes a device, and needs no tensor.
bool is_factory(const Schema& schema);

}  // namespace pyinterp
