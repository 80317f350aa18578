#include "lease.h"

#include "runtime/cpython.h"

namespace pyinterp::deploy {

PythonException::PythonException(std::string type, std::string message, std::string traceback)
    : Error(ErrorKind::Runtime, message.empty() ? type : concat(type, ": ", message)),
      type_(std::move(type)),
      text_(std::move(message)),
      traceback_(std::move(traceback)) {
  mark_attributed();
}

namespace detail {

void rethrow_as_data() {
  try {
    try {
      throw;
    } catch (const PythonError& error) {
      throw error.to_data();
    }
  } catch (const RemoteError& error) {
    PythonException exception(error.type, error.message, error.traceback);
    exception.blame(error.origin());
    throw exception;
  }
}

Lease::Lease(std::shared_ptr<Pool> from, std::shared_ptr<Slot> taken)
    : pool(std::move(from)),
      slot(std::move(taken)),
      native(slot ? *slot->native : Native::main()) {}

void Lease::end() noexcept {
  if (!ended.exchange(true) && slot) pool->give_back(slot);
}

Lease& Lease::of(const Obj& object) {
  PYINTERP_CHECK_AS(Value, object.held_, "this Obj is empty");
  Lease& lease = *object.held_->lease;
  PYINTERP_CHECK_AS(Interpreter, !lease.ended, "an Obj of ", lease.native.context(),
                    " was used after its session ended; keep to_value() or create_movable()");
  return lease;
}

PyObject* Lease::unwrap(const Obj& object) const {
  PYINTERP_CHECK_AS(Value, object.held_, "this Obj is empty");
  const Lease& owner = *object.held_->lease;
  PYINTERP_CHECK_AS(Interpreter, &owner == this, "an Obj from a session on ",
                    owner.native.context(), " was used in another session, on ", native.context(),
                    "; pass to_value() or create_movable()");
  return object.held_->object();
}

Obj Lease::wrap(PyRef object) {
  Obj result;
  result.held_ = std::make_shared<Held>(shared_from_this(), std::move(object));
  return result;
}

Obj Lease::wrap(std::shared_ptr<const HomeRef> shared) {
  Obj result;
  result.held_ = std::make_shared<Held>(shared_from_this(), std::move(shared));
  return result;
}

PyRef Lease::to_python(const Argument& argument) const {
  return argument.object_ ? PyRef::share(unwrap(*argument.object_))
                          : bridge().unpack(argument.value_);
}

PyRef Lease::call(PyObject* function, const Arguments& args, const Keywords& kwargs) const {
  const PyRef positional = PyRef::take(PyTuple_New(std::ssize(args)));
  for (size_t i = 0; i < args.size(); ++i) {
    PyTuple_SET_ITEM(positional.get(), i, to_python(args[i]).release());
  }
  const PyRef named = kwargs.empty() ? PyRef() : PyRef::take(PyDict_New());
  for (const auto& [name, value] : kwargs) {
    const PyRef key = py_str(name);
    PYINTERP_CHECK_AS(Type, !ok(PyDict_Contains(named.get(), key.get())), "the keyword \"", name,
                      "\" was given twice");
    ok(PyDict_SetItem(named.get(), key.get(), to_python(value).get()));
  }
  return PyRef::take(PyObject_Call(function, positional.get(), named.get()));
}

Held::Held(std::shared_ptr<Lease> owner, PyRef reference) : lease(std::move(owner)) {
  if (cpython::is_immortal(reference.get())) {
    immortal = reference.get();
  } else {
    own.emplace(std::move(reference));
  }
}

PyObject* Held::object() const {
  if (immortal) return lease->native.is_attached() ? immortal : nullptr;
  return shared ? shared->get() : own->get();
}

Held::~Held() {
  if (!own) return;
  // After the session the interpreter is someone else's, so the release is queued.
  std::optional<Entry> entry;
  try {
    if (!lease->ended && lease->native.is_open()) entry.emplace(lease->native);
  } catch (const Error&) {
    // It began to close just now, and runs the queue as it does.
  }
  own.reset();
}

}  // namespace detail
}  // namespace pyinterp::deploy
