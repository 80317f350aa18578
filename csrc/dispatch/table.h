// Registrations, and the immutable table that precedence makes of them.
#pragma once

#include "dispatch/module_scope.h"
#include "pyinterp/library.h"

namespace pyinterp {

class AfterHook;
class Context;
class ModuleOverride;
class TablesByModule;

/// Whether a registration is one of the library's own, which fused paths may stand in for.
enum class Origin : uint8_t { Builtin, User };

struct Registration {
  enum class Kind : uint8_t { Definition, Kernel, Fallback, After, Module };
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
  /// Null if it applies everywhere.
  std::shared_ptr<const Where> where = nullptr;
  /// See Observation.
  uint8_t variant = 0;
  /// In place of `kernel`, for the kinds After and Module.
  std::shared_ptr<const AfterHook> after = nullptr;
  std::shared_ptr<const ModuleOverride> module_override = nullptr;
};

/// Oldest first.
using Registrations = std::vector<std::shared_ptr<Registration>>;

/// What one operator runs on each key, for the base or for one interpreter.
///
/// A table leaves out the registrations that have a `where`, and so describes calls outside any
/// module. If there are such registrations, `at` gives the table for the inside of each module.
struct Table {
  Table();
  ~Table();

  struct Candidate {
    DispatchKey key;
    uint64_t rank;
    std::shared_ptr<const Registration> registration;
  };

  /// The keys that do not fall through.
  DispatchKeySet live;
  /// What plain CPU tensors meet.
  Observation plain_call;
  /// Null unless some registration has a `where`.
  std::unique_ptr<TablesByModule> by_module;
  /// Null while the name is undefined.
  std::shared_ptr<const Operator> op;
  /// The winner on each key; never null.
  const Kernel* top[kNumRuntimeKeys];
  /// Everything that could run on each key, best first, so that a kernel can find the next.
  std::vector<Candidate> candidates;
  /// The registrations of the kinds After and Module, oldest first. They are no candidates.
  std::vector<std::shared_ptr<const Registration>> hooks;
  /// If there are `after` hooks, the top kernel on CPU runs this one, and then them.
  const Kernel* under_hooks = nullptr;

  /// The table for calls in `module`, which may be null. It lasts as long as this one.
  const Table& at(const Module* module) const;

  /// The best candidate on `key` that ranks below `rank`, or null.
  const Candidate* below(DispatchKey key, uint64_t rank = UINT64_MAX) const {
    for (const Candidate& candidate : candidates) {
      if (candidate.key == key && candidate.rank < rank) return &candidate;
    }
    return nullptr;
  }
};

/// The tables of one operator inside modules. Each is built when a call first needs it, from the
/// registrations that apply there, and modules to which the same ones apply share it.
class TablesByModule {
 public:
  explicit TablesByModule(Registrations registrations) : all_(std::move(registrations)) {}

  const Table& find(const Table& outside, const Module& module) {
    const Table* known = known_.get(module.index);
    return known ? *known : build(outside, module);
  }
  /// A bit for each key whose winner may depend on the module.
  uint32_t affected_keys(const Table& outside) const;

 private:
  const Table& build(const Table& outside, const Module& module);

  const Registrations all_;
  /// Guarded by the registry's lock.
  std::map<Registrations, std::unique_ptr<const Table>> built_;
  SparseArray<const Table> known_;
};

inline const Table& Table::at(const Module* module) const {
  if (!by_module) [[likely]]
    return *this;
  return module ? by_module->find(*this, *module) : *this;
}

/// A bit for each key on which the two have different winners.
uint32_t differing_keys(const Table& a, const Table& b);

/// The precedence rules. `registrations` holds an operator's kernels and all fallbacks.
std::unique_ptr<Table> build_table(std::shared_ptr<const Operator> op,
                                   const Registrations& registrations);

/// Where `registration` stands among the candidates on `key`; 0 if it is never one.
uint64_t rank_on(DispatchKey key, const Registration& registration);

/// The runtime keys whose stack of kernels a registration on `key` joins.
DispatchKeySet stacks_of(DispatchKey key);

// The dispatcher's own kernels.
const Kernel* missing_kernel();
const Kernel* after_hooks_kernel();
std::shared_ptr<const Kernel> backend_select_kernel();
std::shared_ptr<const Kernel> python_key_kernel();
/// Whether BackendSelect routes this operator: it takes a device, and needs no tensor.
bool is_factory(const Schema& schema);

}  // namespace pyinterp
