#include "python/handler.h"

#include <pthread.h>

#include "python/modes.h"
#include "runtime/entry.h"

namespace pyinterp::python {
namespace {

// The arguments of a vectorcall, owned.
class Frame {
 public:
  explicit Frame(size_t most) {
    if (most >= std::size(few_)) items_ = (many_ = std::make_unique<PyObject*[]>(most + 1)).get();
  }
  ~Frame() {
    while (size_) Py_DECREF(items_[size_--]);
  }
  void add(PyRef value) { items_[++size_] = value.release(); }
  void add(PyRef name, PyRef value) {
    if (!names_) names_ = PyRef::take(PyList_New(0));
    ok(PyList_Append(names_.get(), name.get()));
    add(std::move(value));
  }
  /// Null, with the exception set, if the function raises.
  PyObject* call(PyObject* function) {
    const PyRef names = names_ ? PyRef::take(PyList_AsTuple(names_.get())) : PyRef();
    const size_t positional = size_ - (names ? PyTuple_GET_SIZE(names.get()) : 0);
    return PyObject_Vectorcall(function, items_ + 1, positional | PY_VECTORCALL_ARGUMENTS_OFFSET,
                               names.get());
  }

 private:
  PyObject* few_[16];
  std::unique_ptr<PyObject*[]> many_;
  PyObject** items_ = few_;
  size_t size_ = 0;
  PyRef names_;
};

// For its length, this thread's calls in the main interpreter see the base alone, and draw the
// caller's random numbers.
class BaseView {
 public:
  BaseView(ThreadState& thread, RandomState* random)
      : thread_(thread),
        context_(std::exchange(thread.context, &base_context())),
        random_(std::exchange(thread.random, random)),
        keys_(std::exchange(thread.keys, {})) {}
  ~BaseView() {
    thread_.context = context_;
    thread_.random = random_;
    thread_.keys = keys_;
  }

 private:
  ThreadState& thread_;
  Context* context_;
  RandomState* random_;
  LocalKeys keys_;
};

}  // namespace

void add_note(PyObject* exception, std::string_view text) try {
  const PyRef raised = PyRef::share(exception), note = py_str(text);
  if (!ok(PyObject_HasAttrStringWithError(exception, "__notes__")) ||
      !ok(PySequence_Contains(raised.attr("__notes__").get(), note.get()))) {
    raised.attr("add_note")(note.get());
  }
} catch (const PythonError&) {
  // The user's exception matters more than the note.
}

void throw_from(const std::string& who, std::string_view way_down) {
  PyRef exception = PyRef::adopt(PyErr_GetRaisedException());
  PyObject* raised = exception.get();
  // With few calls under way, it was the handler's own code that recursed.
  if (Py_IS_TYPE(raised, &cast<PyTypeObject>(PyExc_RecursionError)) && calling_thread().depth > 8) {
    constexpr std::string_view kTooDeep = " recursed too deeply. To reach the kernel underneath, ";
    if (utf8(PyRef::take(PyObject_Repr(raised)).get()).find(kTooDeep) == std::string_view::npos) {
      PyException_SetArgs(raised, py_tuple(py_str(concat(who, kTooDeep, way_down))).get());
    }
  }
  add_note(raised, concat(who, " raised this"));
  throw PythonError(std::move(exception));
}

std::optional<Value> Handler::run(ThreadState& thread, const Operator& op, DispatchKeySet keys,
                                  Args args) const {
  PyRef callable;
  {
    const std::lock_guard guard(lock);
    if (!function) return std::nullopt;
    callable = PyRef::share(function);
    ++calls;
  }
  state.check_alive();
  const auto who = [&] {
    return concat(op.name(), ": the kernel at ", place.site, " (", home_->context(), ')');
  };

  PythonCall* outer = PythonCall::on(thread);
  Frame frame(args.size() + 3);
  if (prefix_ & kBase) frame.add(base_for(*this, op, keys));
  if (prefix_ & kKeys) frame.add(py_int((keys & thread.context->table(op.entry()).live).bits()));
  if (prefix_ & kOperator) frame.add(overload_object(state, op));
  unbind(
      state, outer, op.schema(), args, [&](PyRef value) { frame.add(std::move(value)); },
      [&](PyRef name, PyRef value) { frame.add(std::move(name), std::move(value)); });

  PyRef result = PyRef::adopt(
      guarded([&] { return check_stack(thread), 0; }) ? nullptr : frame.call(callable.get()));
  if (!result) throw_from(who(), "call `base` (or get_kernel's result), not the operator");
  if (result.get() == Py_NotImplemented) return std::nullopt;
  std::optional<Value> value(std::in_place);
  std::string why;
  if (bind_result(state, op.schema(), result.get(), *value, why) && hosted_ &&
      keys_of({&*value, 1}).has(DispatchKey::Python)) {
    why = "returned a tensor with a __torch_dispatch__, which a hosted kernel cannot hand over";
  }
  if (!why.empty()) {
    Error error(ErrorKind::Runtime, concat(who(), ' ', why));
    error.mark_attributed();
    throw error;
  }
  if (outer) outer->remember_result(std::move(result));
  return value;
}

std::optional<Value> Handler::run_hosted(ThreadState& caller, const Operator& op,
                                         DispatchKeySet keys, Args args) const {
  const Entry entry(*home_);
  const CallingScope scope(home_->context());
  const ReadGuard nesting(scope.thread);
  const BaseView view(scope.thread, caller.random);
  const HiddenModes modes(state);
  try {
    return run(scope.thread, op, keys, args);
  } catch (const PythonError& error) {
    if (&caller == &scope.thread) throw;
    throw error.to_data();
  }
}

Value Handler::call(const Operator& op, DispatchKeySet keys, Args args) const {
  ThreadState& thread = calling_thread();
  std::optional<Value> result = [&] {
    if (hosted_) return run_hosted(thread, op, keys, args);
    const Entry entry(*home_);
    return run(thread, op, keys, args);
  }();
  return result ? std::move(*result) : call_beneath(place, op, keys, args);
}

}  // namespace pyinterp::python
