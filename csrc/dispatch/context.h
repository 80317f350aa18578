// The dispatcher's view of one interpreter, or of the base.
#pragma once

#include <deque>
#include <unordered_set>

#include "dispatch/operator_entry.h"

namespace pyinterp {

class Recorder;
struct ThreadState;

struct RandomState {
  RandomState();
  std::atomic<uint64_t> seed;
  std::atomic<uint64_t> position{0};
};

class Context {
 public:
  static constexpr size_t kMaxOperators = SparseArray<const Table>::kSize;

  /// Makes an interpreter's context.
  explicit Context(std::string name);
  Context(const Context&) = delete;
  ~Context();

  bool is_base() const { return id == 0; }
  /// This interpreter's table for the operator, or null if the base's serves. Takes no lock.
  const Table* own_table(const OperatorEntry& entry) const { return tables_.get(entry.index); }
  const Table& table(const OperatorEntry& entry) const {
    const Table* own = own_table(entry);
    return own ? *own : *entry.base.load();
  }

  const int64_t id;
  const std::string name;
  /// Changes whenever its definitions do. No two contexts ever share a value.
  std::atomic<uint64_t> definitions_stamp{0};
  /// Changes whenever its registrations do, or anything else that decides its tenant's answers.
  std::atomic<uint64_t> version{0};
  /// Runs modes and tensor subclasses. The bindings set it, once.
  std::atomic<const Kernel*> python_dispatch{nullptr};
  /// Does the work of `leave_scopes`. The bindings set it, once.
  std::atomic<void (*)(ThreadState&, size_t keep) noexcept> leave_scopes{nullptr};
  /// Made by its first profile, and destroyed with it.
  std::atomic<Recorder*> recorder{nullptr};
  /// The most threads that one of its kernels may use; 0 until it sets that.
  std::atomic<int> thread_limit{0};
  alignas(64) RandomState random;

  // The rest is guarded by the registry's lock.

  /// Publishes a table, and returns the one that it replaces.
  const Table* exchange_table(const OperatorEntry& entry, const Table* table) {
    return tables_.exchange(entry.index, table);
  }

  /// A replaced table, and the calls that were under way when it was replaced.
  struct Retired {
    std::unique_ptr<const Table> table;
    std::vector<std::pair<std::shared_ptr<ThreadState>, uint64_t>> readers;
  };
  std::deque<Retired> retired;
  std::unordered_set<std::shared_ptr<ThreadState>> threads;
  std::unordered_set<OperatorEntry*> entries;  ///< Those in which it has a share.
  Registrations fallbacks;
  bool profiled = false;
  bool closed = false;

 private:
  friend Context& base_context();
  Context() : id(0), name("base") {}
  SparseArray<const Table> tables_;
};

/// Holds the registrations that every interpreter sees, and serves threads outside any.
Context& base_context();

/// `interpreter "blue"`, or `the base`.
void append(std::string& out, const Context& context);

}  // namespace pyinterp
