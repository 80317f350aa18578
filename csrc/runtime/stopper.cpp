#include "runtime/stopper.h"

namespace pyinterp {

void Stopper::stop() {
  const std::lock_guard lock(mutex_);
  stopped_ = true;
  if (interpreter_) interpreter_->interrupt(thread_id_);
}

Stopper::Scope::Scope(Stopper& stopper, Interpreter& interpreter) : stopper_(stopper) {
  {
    const std::lock_guard lock(stopper.mutex_);
    PYINTERP_CHECK(!stopper.interpreter_, "a Stopper serves one call at a time");
    if (!stopper.stopped_) {
      stopper.interpreter_ = &interpreter;
      stopper.thread_id_ = PyThread_get_thread_ident();
      return;
    }
  }
  PyErr_SetNone(PyExc_KeyboardInterrupt);
  throw_python_error();
}

Stopper::Scope::~Scope() {
  const std::lock_guard lock(stopper_.mutex_);
  stopper_.interpreter_ = nullptr;
}

}  // namespace pyinterp
