// The registry's data and its one lock. No kernel runs under the lock, and only first calls take
// it: a thread's first in an interpreter, an Op's first, and the first in each module of an
// operator that has a registration with a `where`.
#pragma once

#include <mutex>
#include <unordered_map>

#include "dispatch/registry.h"

namespace pyinterp {

struct RegistryState {
  std::mutex mutex;
  uint64_t clock = 0;
  /// By "ns::name.overload". The keys point into the entries.
  std::unordered_map<std::string_view, OperatorEntry*> entries;
  /// By "ns::name".
  std::unordered_map<std::string, std::vector<OperatorEntry*>> overloads;
  /// Interpreters' contexts; the base is in neither set.
  std::unordered_set<Context*> contexts;
  std::unordered_set<Context*> with_fallbacks;
  std::unordered_map<const Context*, std::unordered_set<const Module*>> seen_modules;
};

/// Holds the lock for a scope. Tables freed meanwhile are destroyed after it is released, since
/// the destructor of a kernel may run anything.
class RegistryLock {
 public:
  RegistryLock();
  RegistryState* operator->() const { return &state_; }

  /// The entry for a name, which is made on first use.
  OperatorEntry& entry(std::string_view name);
  /// Brings the tables of one operator up to date with a change made by `context`.
  void refresh(OperatorEntry& entry, Context& context);
  /// The same for every operator, after a change of fallbacks.
  void refresh_all(Context& context);
  /// Queues `table`, unless it is null, and frees those of `context` that no call can be reading.
  void retire(Context& context, const Table* table);

 private:
  void refresh_base(OperatorEntry& entry);

  RegistryState& state_;
  std::vector<std::unique_ptr<const Table>> freed_;
  std::unique_lock<std::mutex> lock_;
};

/// Null if `context` has no share in `entry`.
inline OperatorEntry::Share* find_share(OperatorEntry& entry, Context& context) {
  const auto found = entry.shares.find(&context);
  return found == entry.shares.end() ? nullptr : &found->second;
}

inline OperatorEntry::Share& make_share(OperatorEntry& entry, Context& context) {
  context.entries.insert(&entry);
  return entry.shares[&context];
}

const OperatorEntry& module_overrides_entry();

/// The definition that `context` sees: its own, else the base's, else null.
const Registration* visible_definition(OperatorEntry& entry, Context& context);

}  // namespace pyinterp
