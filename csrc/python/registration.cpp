// Definitions, kernels and fallbacks made from Python, each undone by its handle.
#include "dispatch/registry.h"
#include "python/handler.h"

namespace pyinterp::python {
namespace {

struct HandleObject {
  PyObject_HEAD RegistrationHandle registration;
  std::shared_ptr<Handler> handler;  // Null for a definition or a fallthrough.
  FieldLock lock;
};

void withdraw(PyObject* self, std::string_view reason) {
  auto& handle = cast<HandleObject>(self);
  RegistrationHandle registration;
  {
    const std::lock_guard guard(handle.lock);
    registration = std::move(handle.registration);
  }
  registration.remove(reason);
  if (!handle.handler) return;
  PyRef function, base;
  const std::lock_guard guard(handle.handler->lock);
  function = PyRef::adopt(std::exchange(handle.handler->function, nullptr));
  base = PyRef::adopt(std::exchange(handle.handler->base, nullptr));
}

void remove(PyObject* self, PyArgs args) { withdraw(self, utf8(args[0])); }

// Also its finaliser, which runs before the collector takes the function apart.
int clear(PyObject* self) { return withdraw(self, {}), 0; }
void finalize(PyObject* self) { clear(self); }

int traverse(PyObject* self, visitproc visit, void* arg) {
  if (const auto& handler = cast<HandleObject>(self).handler) {
    Py_VISIT(handler->function);
    Py_VISIT(handler->base);
  }
  return traverse_type(self, visit, arg);
}

PyRef calls(PyObject* self) {
  const auto& handler = cast<HandleObject>(self).handler;
  if (!handler) return py_int(0);
  const std::lock_guard guard(handler->lock);
  return py_int(handler->calls);
}

PyRef new_handle(State& state) {
  PyRef self = allocate(state.objects.handle_type);
  new (&cast<HandleObject>(self.get()).registration) RegistrationHandle;
  new (&cast<HandleObject>(self.get()).handler) std::shared_ptr<Handler>;
  return self;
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

// add_kernel(hosted, file, line, name or None for a fallback, key, function or None, prefix)
PyRef add_kernel(PyObject*, PyArgs args) {
  State& state = State::current();
  Context& context = scope_argument(state, args[0]);
  const Site site = site_argument(args[1], args[2]);
  const DispatchKey key = key_argument(args[4]);
  const auto add = [&](std::shared_ptr<const Kernel> kernel) {
    return Py_IsNone(args[3])
               ? register_fallback(context, key, std::move(kernel), site)
               : register_kernel(context, utf8(args[3]), key, std::move(kernel), site);
  };
  PyRef self = new_handle(state);
  auto& handle = cast<HandleObject>(self.get());
  if (Py_IsNone(args[5])) {
    handle.registration = add(fallthrough_kernel());
    return self;
  }
  handle.handler =
      std::make_shared<Handler>(state, static_cast<int>(to_int64(args[6])), context.is_base());
  // A call that finds the handler waits for this lock, or for the GIL, and so sees it complete.
  const std::lock_guard guard(handle.handler->lock);
  handle.registration = add(handle.handler);
  const Registration& added = *handle.registration.get();
  handle.handler->place = {.kind = added.kind, .key = key, .site = site, .age = added.age};
  handle.handler->function = Py_NewRef(args[5]);
  return self;
}

// covered_kernel(hosted, name, key) -> site or None
PyRef covered(PyObject*, PyArgs args) {
  const auto site = covered_kernel(scope_argument(State::current(), args[0]), utf8(args[1]),
                                   key_argument(args[2]));
  return site ? py_str(concat(*site)) : py_none();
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

void add_registration(State& state, PyObject* module) {
  static PyMethodDef methods[] = {def<remove, 1>("remove"), {}};
  static PyGetSetDef properties[] = {property<calls>("calls"), {}};
  state.objects.handle_type = add_type(
      module, "pyinterp._C.Handle", sizeof(HandleObject), Py_TPFLAGS_DISALLOW_INSTANTIATION,
      {slot(Py_tp_dealloc, deallocate<HandleObject>), slot(Py_tp_traverse, traverse),
       slot(Py_tp_clear, clear), slot(Py_tp_finalize, finalize), slot(Py_tp_methods, methods),
       slot(Py_tp_getset, properties)});
  static PyMethodDef functions[] = {def<define, 5>("define"),
                                    def<add_kernel, 7>("add_kernel"),
                                    def<covered, 3>("covered_kernel"),
                                    def<qualify_name, 2>("qualify"),
                                    {}};
  ok(PyModule_AddFunctions(module, functions));
}

}  // namespace pyinterp::python
