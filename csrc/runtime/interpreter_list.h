// Every interpreter that pyinterp knows, by id.
#pragma once

#include "runtime/interpreter.h"

namespace pyinterp {

class InterpreterList {
 public:
  /// Never destroyed.
  static InterpreterList& instance();

  /// Holds a place under the limit while an interpreter starts. Throws if there is none.
  struct Reservation {
    Reservation();
    Reservation(const Reservation&) = delete;
    ~Reservation();
  };
  /// Refuses new interpreters for good, and waits for those that are starting. Needs no GIL.
  void stop_creating();
  /// Whether `stop_creating` has been called.
  bool is_exiting();

  std::shared_ptr<Interpreter> find(int64_t id);
  /// Returns the record that was there already, if another thread came first.
  std::shared_ptr<Interpreter> add(std::shared_ptr<Interpreter> interpreter);
  /// Called on the thread that destroys the interpreter.
  void remove(Interpreter& interpreter);
  /// The interpreter that has this context, if it is still listed.
  std::shared_ptr<Interpreter> owner_of(const Context& context);
  std::vector<std::shared_ptr<Interpreter>> created();

 private:
  InterpreterList();
  void lock_for_fork();
  void unlock_after_fork();
  void forget_other_threads();

  std::mutex mutex_;
  std::unordered_map<int64_t, std::shared_ptr<Interpreter>> by_id_;
  std::unordered_map<const Context*, int64_t> id_by_context_;
  int starting_ = 0;
  bool exiting_ = false;
};

/// Connects the dispatcher to CPython.
void install_python_hooks();

}  // namespace pyinterp
