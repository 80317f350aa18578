// Registrations made from Python, each undone by its handle.
#include "dispatch/native.h"
#include "dispatch/registry.h"
#include "kernels/adapters/lora_hook.h"
#include "python/handler.h"
#include "python/hooks.h"
#include "python/tensor.h"
#include "python/undoable.h"

namespace pyinterp::python {
namespace {

using Kind = Registration::Kind;

struct HandleObject {
  PyObject_HEAD RegistrationHandle registration;
  /// Null unless it calls a Python function.
  std::shared_ptr<Callback> callback;
  /// Null unless it is a C++ kernel or hook.
  std::shared_ptr<const std::atomic<int64_t>> native_calls;
  /// What later calls are told if its collection removed the registration.
  std::string epitaph;
  FieldLock lock;
};

int clear(PyObject* self) {
  withdraw_handle(self, {});
  return 0;
}

// It runs before the collector takes the function apart, so no call can find half of one.
void finalize(PyObject* self) { withdraw_handle(self, cast<HandleObject>(self).epitaph); }

int traverse(PyObject* self, visitproc visit, void* arg) {
  if (const auto& callback = cast<HandleObject>(self).callback) {
    Py_VISIT(callback->function);
    Py_VISIT(callback->base);
  }
  return traverse_type(self, visit, arg);
}

PyRef calls(PyObject* self) {
  const auto& handle = cast<HandleObject>(self);
  if (handle.native_calls) return py_int(*handle.native_calls);
  if (!handle.callback) return py_int(0);
  const std::lock_guard guard(handle.callback->lock);
  return py_int(handle.callback->calls);
}

PyRef change(PyObject* self) {
  const auto& callback = cast<HandleObject>(self).callback;
  if (!callback) return py_none();
  const std::lock_guard guard(callback->lock);
  return callback->change.empty() ? py_none() : py_str(callback->change);
}

PyRef new_handle(State& state) {
  PyRef self = allocate(state.objects.handle_type);
  auto& handle = cast<HandleObject>(self.get());
  new (&handle.registration) RegistrationHandle;
  new (&handle.callback) std::shared_ptr<Callback>;
  new (&handle.native_calls) std::shared_ptr<const std::atomic<int64_t>>;
  new (&handle.epitaph) std::string;
  return self;
}

std::vector<std::string> strings_argument(PyObject* sequence) {
  const PyRef items = PyRef::take(PySequence_Tuple(sequence));
  std::vector<std::string> strings;
  for (PyObject* item : tuple_items(items.get())) strings.emplace_back(utf8(item));
  return strings;
}

// No patterns mean everywhere.
std::shared_ptr<const Where> where_argument(PyObject* patterns) {
  Where where{strings_argument(patterns)};
  return where.patterns.empty() ? nullptr : std::make_shared<Where>(std::move(where));
}

Context& scope_argument(State& state, PyObject* hosted) {
  if (!is_true(hosted)) return state.interpreter.context();
  PYINTERP_CHECK(&state.interpreter == &Interpreter::main(),
                 "only the main interpreter can change the base, and this is ",
                 state.interpreter.context());
  return base_context();
}

Site site_argument(PyObject* file, PyObject* line) {
  return {path_bytes(file), static_cast<int>(to_int64(line))};
}

// define(hosted, file, line, namespace, schema)
PyRef define(PyObject*, PyArgs args) {
  State& state = State::current();
  Schema schema = parse_schema(utf8(args[4]));
  schema.name = qualify(utf8(args[3]), schema.name);
  PyRef handle = new_handle(state);
  cast<HandleObject>(handle.get()).registration = define_operator(
      scope_argument(state, args[0]), std::move(schema), site_argument(args[1], args[2]));
  return handle;
}

// add_kernel(hosted, file, line, name or None for a fallback, key, function or None for a
//            fallthrough, prefix, patterns)
PyRef add_kernel(PyObject*, PyArgs args) {
  State& state = State::current();
  Context& context = scope_argument(state, args[0]);
  const bool is_fallback = Py_IsNone(args[3]);
  const std::string_view name = is_fallback ? "" : utf8(args[3]);
  PyObject* function = args[5];
  const auto registration = std::make_shared<Registration>(
      Registration{.kind = is_fallback ? Kind::Fallback : Kind::Kernel,
                   .key = key_argument(args[4]),
                   .site = site_argument(args[1], args[2]),
                   .where = where_argument(args[7])});
  PyRef self = new_handle(state);
  auto& handle = cast<HandleObject>(self.get());
  if (Py_IsNone(function)) {
    registration->kernel = fallthrough_kernel();
    handle.registration = pyinterp::add_registration(context, name, registration);
    return self;
  }
  const auto prefix = static_cast<int>(to_int64(args[6]));
  const auto handler =
      std::make_shared<Handler>(state, registration->site, prefix, context.is_base());
  registration->kernel = handler;
  handle.callback = handler;
  // A call that finds the handler waits for this lock, or for the GIL, and so sees it complete.
  const std::lock_guard guard(handler->lock);
  handle.registration = pyinterp::add_registration(context, name, registration);
  handler->standing = {
      .kind = registration->kind, .key = registration->key, .site = {}, .age = registration->age};
  handler->function = Py_NewRef(function);
  return self;
}

PyRef add_hook(State& state, std::string_view name, Registration registration,
               std::shared_ptr<Callback> callback, PyObject* function) {
  PyRef self = new_handle(state);
  auto& handle = cast<HandleObject>(self.get());
  handle.callback = std::move(callback);
  handle.callback->function = Py_NewRef(function);
  handle.registration = pyinterp::add_registration(
      state.interpreter.context(), name, std::make_shared<Registration>(std::move(registration)));
  return self;
}

// add_after_hook(file, line, name, function, patterns)
PyRef add_after_hook(PyObject*, PyArgs args) {
  State& state = State::current();
  const auto hook = std::make_shared<PythonAfterHook>(state, site_argument(args[0], args[1]));
  Registration registration{
      .kind = Kind::After, .site = hook->site, .where = where_argument(args[4]), .after = hook};
  return add_hook(state, utf8(args[2]), std::move(registration), hook, args[3]);
}

// Undefined for None.
Tensor tensor_argument(State& state, PyObject* object) {
  if (Py_IsNone(object)) return {};
  PYINTERP_CHECK_AS(Type, is_tensor(state, object), "expected a tensor, not ", type_name(object));
  return tensor_in(object);
}

// add_layer_hook(file, line, name, function or the five parts of a LoraUpdate, patterns, weight,
//                the positions of the input and the weight among the operator's arguments)
PyRef add_layer_hook(PyObject*, PyArgs args) {
  State& state = State::current();
  Registration registration{.kind = Kind::After,
                            .site = site_argument(args[0], args[1]),
                            .where = where_argument(args[4])};
  const auto follow_layer = [&](std::shared_ptr<const AfterHook> hook) {
    registration.after = std::make_shared<LayerHook>(
        std::move(hook), tensor_argument(state, args[5]), to_int64(args[7]));
  };
  if (!PyTuple_Check(args[3])) {
    const auto hook = std::make_shared<PythonAfterHook>(state, registration.site);
    follow_layer(hook);
    return add_hook(state, utf8(args[2]), std::move(registration), hook, args[3]);
  }
  PyObject *down, *up, *gain, *shift;
  double scale;
  if (!PyArg_ParseTuple(args[3], "OOdOO", &down, &up, &scale, &gain, &shift)) throw_python_error();
  const auto part = [&](PyObject* object) { return tensor_argument(state, object); };
  const auto hook = std::make_shared<nn::LoraHook>(
      to_int64(args[6]), nn::LoraUpdate{part(down), part(up), scale, part(gain), part(shift)});
  follow_layer(hook);
  PyRef self = new_handle(state);
  auto& handle = cast<HandleObject>(self.get());
  handle.native_calls = {hook, &hook->calls};
  handle.registration =
      pyinterp::add_registration(state.interpreter.context(), utf8(args[2]),
                                 std::make_shared<Registration>(std::move(registration)));
  return self;
}

// add_module_override(file, line, function, patterns, class names)
PyRef add_module_override(PyObject*, PyArgs args) {
  State& state = State::current();
  const auto hook = std::make_shared<PythonModuleOverride>(state, site_argument(args[0], args[1]));
  Registration registration{
      .kind = Kind::Module,
      .site = hook->site,
      .where = std::make_shared<Where>(strings_argument(args[3]), strings_argument(args[4])),
      .module_override = hook};
  return add_hook(state, kModuleOverrides, std::move(registration), hook, args[2]);
}

// Gives every handle to `owner`, an Undoable, and returns (name, key, site, is a fallthrough, has
// the patterns, handle) for each kernel and fallback. The operators that the requests define keep
// their kernels in every module.
PyRef add_requests(PyObject* owner, const std::vector<NativeRequest>& requests,
                   PyObject* patterns) {
  State& state = State::current();
  const std::shared_ptr<const Where> where = where_argument(patterns);
  std::unordered_set<std::string> defined;
  for (const NativeRequest& request : requests) {
    if (request.kind == Kind::Definition) defined.insert(parse_schema(request.text).full_name());
  }
  const PyRef on_undo = PyRef::share(owner).attr("_on_undo");
  PyRef rows = PyRef::take(PyList_New(0));
  for (const NativeRequest& request : requests) {
    const bool scoped = where && !defined.contains(request.text);
    const PyRef handle = new_handle(state);
    NativeRegistration added =
        register_native(state.interpreter.context(), request, scoped ? where : nullptr);
    cast<HandleObject>(handle.get()).registration = std::move(added.handle);
    cast<HandleObject>(handle.get()).native_calls = std::move(added.calls);
    on_undo(handle.get());
    if (request.kind == Kind::Definition) continue;
    const PyRef row =
        py_tuple(py_str(request.text), py_str(name_of(request.key)), py_str(concat(request.site)),
                 py_bool(request.kernel == fallthrough_kernel()), py_bool(scoped), handle);
    ok(PyList_Append(rows.get(), row.get()));
  }
  return rows;
}

// add_library(owner, path, patterns)
PyRef add_library(PyObject*, PyArgs args) {
  const std::string path = path_bytes(args[1]);
  const int64_t interpreter = State::current().interpreter.id();
  std::vector<NativeRequest> requests;
  {
    const ReleaseGil unlocked;  // Another interpreter may be in the middle of a slow load.
    requests = read_library(path, interpreter);
  }
  return add_requests(args[0], requests, args[2]);
}

// add_offered(owner, label, patterns)
PyRef add_offered(PyObject*, PyArgs args) {
  return add_requests(args[0], offered_overrides(utf8(args[1])), args[2]);
}

// covered_kernel(hosted, name, key) -> site or None
PyRef covered(PyObject*, PyArgs args) {
  const auto site = covered_kernel(scope_argument(State::current(), args[0]), utf8(args[1]),
                                   key_argument(args[2]));
  return site ? py_str(concat(*site)) : py_none();
}

// explain_missing_kernel(hosted, name, text)
void explain_missing(PyObject*, PyArgs args) {
  set_epitaph(scope_argument(State::current(), args[0]), utf8(args[1]), path_bytes(args[2]));
}

// qualify(namespace, name) -> "ns::name.overload"
PyRef qualify_name(PyObject*, PyArgs args) {
  std::string_view name = utf8(args[1]);
  if (name.ends_with(".default")) name.remove_suffix(8);
  const std::string qualified = qualify(utf8(args[0]), name);
  try {
    if (parse_schema(qualified + "() -> ()").full_name() == qualified) return py_str(qualified);
  } catch (const Error&) {
    // The parser's message would be about a schema that the user never wrote.
  }
  fail(ErrorKind::Runtime, '"', name.substr(0, 200), "\" is not an operator's name");
}

}  // namespace

void set_handle_epitaph(PyObject* self, std::string text) {
  cast<HandleObject>(self).epitaph = std::move(text);
}

void withdraw_handle(PyObject* self, std::string_view reason) {
  auto& handle = cast<HandleObject>(self);
  RegistrationHandle registration;
  {
    const std::lock_guard guard(handle.lock);
    registration = std::move(handle.registration);
  }
  registration.remove(reason);
  if (!handle.callback) return;
  // Declared before the guard, since releasing them can run Python code.
  PyRef function, base;
  const std::lock_guard guard(handle.callback->lock);
  function = PyRef::adopt(std::exchange(handle.callback->function, nullptr));
  base = PyRef::adopt(std::exchange(handle.callback->base, nullptr));
}

void add_registration(State& state, PyObject* module) {
  static PyGetSetDef properties[] = {property<calls>("calls"), property<change>("change"), {}};
  state.objects.handle_type = add_type(
      module, "pyinterp._C.Handle", sizeof(HandleObject), Py_TPFLAGS_DISALLOW_INSTANTIATION,
      {slot(Py_tp_dealloc, deallocate<HandleObject>), slot(Py_tp_traverse, traverse),
       slot(Py_tp_clear, clear), slot(Py_tp_finalize, finalize), slot(Py_tp_getset, properties)});
  static PyMethodDef functions[] = {def<define, 5>("define"),
                                    def<add_kernel, 8>("add_kernel"),
                                    def<add_after_hook, 5>("add_after_hook"),
                                    def<add_layer_hook, 8>("add_layer_hook"),
                                    def<add_module_override, 5>("add_module_override"),
                                    def<add_library, 3>("add_library"),
                                    def<add_offered, 3>("add_offered"),
                                    def<covered, 3>("covered_kernel"),
                                    def<explain_missing, 3>("explain_missing_kernel"),
                                    def<qualify_name, 2>("qualify"),
                                    {}};
  ok(PyModule_AddFunctions(module, functions));
  add_hooks(state, module);
  add_module_scopes(state, module);
  add_recording(state, module);
}

}  // namespace pyinterp::python
