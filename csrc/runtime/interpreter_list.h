// Every interpreter that pyinterp knows, by id.
#pragma once

#include "runtime/interpreter.h"

namespace pyinterp {

class InterpreterList {
 public:
  /// Never destroyed.
  static InterpreterList& instance();

  std::shared_ptr<Interpreter> find(int64_t id);
  /// Returns the record that was there already, if another thread came first.
  std::shared_ptr<Interpreter> add(std::shared_ptr<Interpreter> interpreter);
  /// Called as CPython clears the interpreter, on the thread that does so.
  void remove(Interpreter& interpreter);
  std::vector<std::shared_ptr<Interpreter>> created();

  /// Hides an interpreter from CPython, which would otherwise destroy it under its threads when the
  /// process exits, or in a forked child.
  static void hide_from_cpython(PyInterpreterState* state);

 private:
  InterpreterList();
  void after_fork_in_child();

  std::mutex mutex_;
  std::unordered_map<int64_t, std::shared_ptr<Interpreter>> by_id_;
};

/// Connects the dispatcher to CPython.
void install_python_hooks();

}  // namespace pyinterp
