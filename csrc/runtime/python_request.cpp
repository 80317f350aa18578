#include "runtime/python_request.h"

namespace pyinterp {

PythonRequest::PythonRequest(std::shared_ptr<Interpreter> interpreter,
                             std::shared_ptr<PythonRequest> setup)
    : Request(interpreter->context(), setup.get()),
      interpreter_(std::move(interpreter)),
      setup_(std::move(setup)) {
  PYINTERP_CHECK_AS(Interpreter, interpreter_->is_open(), home, " is closed");
  const std::lock_guard lock(interpreter_->mutex_);
  interpreter_->requests_.insert(this);
  if (!interpreter_->is_open()) mark_interrupted();
}

PythonRequest::~PythonRequest() {
  if (memory) memory->close();
  // A forked child may have inherited the mutex locked.
  if (interpreter_->phase_ == Interpreter::Phase::Abandoned) return;
  std::unique_lock lock(interpreter_->mutex_);
  interpreter_->requests_.erase(this);
  if (!locals_.holds_any() || !interpreter_->takes_releases_) return;
  const auto clear = [](void* locals) {
    std::unique_ptr<cpython::ThreadLocals>(static_cast<cpython::ThreadLocals*>(locals))->clear();
  };
  interpreter_->queue_release({clear, new cpython::ThreadLocals(locals_)}, std::move(lock));
}

bool PythonRequest::lend_locals(PyThreadState* state) {
  bool is_whole = true;
  if (!has_entered_ && setup_ && setup_->locals_.context) {
    locals_.context = PyContext_Copy(setup_->locals_.context);
    is_whole = locals_.context != nullptr;
    if (!is_whole) PyErr_Clear();
  }
  has_entered_ = is_whole;
  cpython::swap_locals(state, locals_);
  return is_whole;
}

// For the closer, once no call is left.
void Interpreter::clear_requests() {
  std::vector<cpython::ThreadLocals> all;
  {
    const std::lock_guard lock(mutex_);
    if (phase_ == Phase::Abandoned) return;
    for (PythonRequest* request : requests_) all.push_back(std::exchange(request->locals_, {}));
  }
  for (cpython::ThreadLocals& locals : all) locals.clear();
}

}  // namespace pyinterp
