// Moves the calling thread into an interpreter, and back.
#pragma once

#include "runtime/interpreter.h"

namespace pyinterp {

/// Holds an interpreter's GIL for a scope, and gives up any other meanwhile. Entries nest, on any
/// thread, and must end in reverse order on the thread that made them. Throws if it is closed.
class Entry {
 public:
  explicit Entry(Interpreter& target) : target_(target) {
    if (!target.is_attached()) enter(false);
  }
  struct ForRuntime {};
  /// Enters a closing interpreter too, and cannot be interrupted.
  Entry(Interpreter& target, ForRuntime) : target_(target) { enter(true); }
  Entry(const Entry&) = delete;
  ~Entry() {
    if (switched_) leave();
  }

  /// Whether this thread is somewhere inside `interpreter`, with or without its GIL.
  static bool is_inside(const Interpreter& interpreter);

 private:
  void enter(bool for_runtime);
  void begin_visit(bool for_runtime, bool is_inside, PythonRequest* acting_for);
  /// Returns whether the thread is now out of the interpreter altogether.
  bool end_visit() noexcept;
  void leave() noexcept;
  [[noreturn]] void turn_back();

  Interpreter& target_;
  Interpreter::Visitor* visitor_ = nullptr;  // Null when the thread was inside already.
  PyThreadState* previous_ = nullptr;
  PythonRequest* acted_for_before_ = nullptr;
  PythonRequest* lender_ = nullptr;  // Whose thread locals the thread has until it leaves.
  bool is_call_ = false;
  bool switched_ = false;
};

/// Gives up the GIL that this thread holds, and remembers where it was. Null if it held none.
PyThreadState* suspend_thread();
void resume_thread(PyThreadState* state);
/// Null if there is no memory for it, even in the reserve. On free-threaded Python it may stop the
/// interpreter's other threads, so the caller must hold no mutex that they wait for.
PyThreadState* new_thread_state(PyInterpreterState* interpreter);
/// The thread state that was suspended last, or null.
PyThreadState* suspended_thread();

}  // namespace pyinterp
