// The caller's module: `current_module()`, and what is under `module_scope`.
#include "dispatch/hooks.h"
#include "dispatch/registry.h"
#include "python/convert.h"
#include "python/scopes.h"

namespace pyinterp::python {
namespace {

struct ModuleObject {
  PyObject_HEAD const Module* module;
  /// Inside a program, its weights.
  std::shared_ptr<const NamedWeights> program_weights;
  /// Inside a module_scope, the weights of the nearest one that has any, and its module.
  PyObject* scope_weights;
  const Module* scope_module;
};

PyRef path(PyObject* self) { return py_str(cast<ModuleObject>(self).module->path); }
PyRef type(PyObject* self) { return py_str(cast<ModuleObject>(self).module->class_name()); }

std::string prefix_of_names(std::string_view path) { return path.empty() ? "" : concat(path, '.'); }

PyRef weights(PyObject* self) {
  const auto& object = cast<ModuleObject>(self);
  PyRef found = PyRef::take(PyDict_New());
  if (object.program_weights) {
    const std::string prefix = prefix_of_names(object.module->own_path);
    const auto& all = object.program_weights->by_name;
    for (auto at = all.lower_bound(prefix); at != all.end() && at->first.starts_with(prefix);
         ++at) {
      const PyRef name = py_str(std::string_view(at->first).substr(prefix.size()));
      const PyRef tensor = new_tensor_object(State::current(), at->second.alias());
      ok(PyDict_SetItem(found.get(), name.get(), tensor.get()));
    }
  } else if (object.scope_weights) {
    const std::string prefix = prefix_of_names(object.module->path)
                                   .substr(prefix_of_names(object.scope_module->path).size());
    PyObject *name, *value;
    for (Py_ssize_t at = 0; PyDict_Next(object.scope_weights, &at, &name, &value);) {
      if (!utf8(name).starts_with(prefix)) continue;
      ok(PyDict_SetItem(found.get(), py_str(utf8(name).substr(prefix.size())).get(), value));
    }
  }
  return found;
}

PyObject* represent(PyObject* self) {
  const Module& module = *cast<ModuleObject>(self).module;
  return guarded([&] {
    const std::string_view name = module.class_name();
    return py_str(concat("<module \"", module.path, '"', name.empty() ? "" : " ", name, '>'));
  });
}

int traverse(PyObject* self, visitproc visit, void* arg) {
  Py_VISIT(cast<ModuleObject>(self).scope_weights);
  return traverse_type(self, visit, arg);
}

int clear(PyObject* self) {
  Py_CLEAR(cast<ModuleObject>(self).scope_weights);
  return 0;
}

bool is_inside(const Module* module, const Module* outer) {
  while (module && module != outer) module = module->parent;
  return module != nullptr;
}

// Fills in where a module_scope's weights come from. False if `object` is a program's module.
bool find_scope_weights(State& state, ModuleObject& object) {
  const std::span<const OpenScope> scopes = open_scopes(state);
  bool is_scope = false;
  for (auto scope = scopes.rbegin(); scope != scopes.rend(); ++scope) {
    if (scope->module == object.module) is_scope = true;
    if (!is_scope || !scope->weights || !is_inside(object.module, scope->module)) continue;
    if (!object.module->path.starts_with(scope->module->path)) continue;
    object.scope_weights = Py_NewRef(scope->weights.get());
    object.scope_module = scope->module;
    break;
  }
  return is_scope;
}

PyRef current_module(PyObject*, PyArgs) {
  State& state = State::current();
  const ThreadState& thread = own_thread(state);
  if (!thread.module_scope.module) return py_none();
  PyRef self = allocate(state.objects.module_type);
  auto& object = cast<ModuleObject>(self.get());
  new (&object.program_weights) std::shared_ptr<const NamedWeights>;
  object.module = thread.module_scope.module;
  const bool is_scope = thread.open_scopes > 0 && find_scope_weights(state, object);
  if (!is_scope && thread.module_scope.weights) {
    object.program_weights = thread.module_scope.weights->shared_from_this();
  }
  return self;
}

PyRef path_and_type(const Module* module) {
  return py_tuple(py_str(module->path), py_str(module->class_name()));
}

// module_stack() -> [(path, class name, serial)], outermost first. The serial tells one entry of a
// module_scope from the next, and is 0 for a program's module.
PyRef module_stack(PyObject*, PyArgs) {
  State& state = State::current();
  std::vector<std::pair<const Module*, uint64_t>> stack;
  for (const Module* at = own_thread(state).module_scope.module; at; at = at->parent) {
    uint64_t serial = 0;
    for (const OpenScope& scope : open_scopes(state)) {
      if (scope.module == at) serial = scope.serial;
    }
    stack.emplace(stack.begin(), at, serial);
  }
  return list_of(stack, [](const auto& item) {
    const auto& [module, serial] = item;
    return py_tuple(py_str(module->path), py_str(module->class_name()),
                    py_int(static_cast<int64_t>(serial)));
  });
}

PyRef seen_modules(PyObject*, PyArgs) {
  return list_of(list_seen_modules(State::current().interpreter.context()), path_and_type);
}

// Each interpreter remembers the records of its scopes, since finding one takes the registry's
// lock.
const Module& scope_module(State& state, const Module* parent, PyObject* name, PyObject* type) {
  const PyRef parent_number = py_int(parent ? static_cast<int64_t>(parent->index) : -1);
  const PyRef key = PyRef::take(PyTuple_Pack(3, parent_number.get(), name, type));
  PyObject* found;
  if (ok(PyDict_GetItemRef(state.objects.scope_modules, key.get(), &found))) {
    return *static_cast<const Module*>(PyLong_AsVoidPtr(PyRef::adopt(found).get()));
  }
  const std::string path = join_paths(parent ? parent->path : "", utf8(name));
  const Module& module = intern_module(parent, path, utf8(type));
  note_seen_module(state.interpreter.context(), module);
  const PyRef address = PyRef::take(PyLong_FromVoidPtr(const_cast<Module*>(&module)));
  ok(PyDict_SetItem(state.objects.scope_modules, key.get(), address.get()));
  return module;
}

// enter_module(owner, name, type, dict of weights or None, whether an override can replace it)
void enter_module(PyObject*, PyArgs args) {
  State& state = State::current();
  ThreadState& thread = own_thread(state);
  PYINTERP_CHECK_AS(Type, Py_IsNone(args[3]) || PyDict_Check(args[3]), "expected a dict or None");
  const Module* before = thread.module_scope.module;
  const Module* module = &scope_module(state, before, args[1], args[2]);
  if (const auto site = find_module_override(thread, *module); site && !is_true(args[4])) {
    throw_attributed(ErrorKind::Runtime, ErrorOrigin::Override,
                     concat("the override at ", *site, " (", *thread.context,
                            ") cannot replace module \"", module->path,
                            "\": a `with` block has no inputs and outputs. Use module_scope as the "
                            "decorator of a function"));
  }
  // A generator can leave its block late, when the caller is already somewhere else.
  const auto leave = [=](ThreadState& leaving, PyObject*) {
    if (is_inside(leaving.module_scope.module, module)) leaving.module_scope.module = before;
  };
  PyRef given = Py_IsNone(args[3]) ? PyRef() : PyRef::share(args[3]);
  open_scope(state, {PyRef::share(args[0]), leave, module, std::move(given)});
  thread.module_scope.module = module;
}

// pattern_matches(pattern, path, whether the modules around it count)
PyRef pattern_matches(PyObject*, PyArgs args) {
  const std::string pattern(utf8(args[0]));
  const std::string path(utf8(args[1]));
  const Module module{.path = path, .type = "", .parent = nullptr, .index = 0, .own_path = path};
  const Where where{{pattern}};
  return py_bool(is_true(args[2]) ? where.covers(module) : where.selects(module));
}

}  // namespace

void add_module_scopes(State& state, PyObject* module) {
  static PyGetSetDef properties[] = {
      property<path>("path", "From the root of the model, as in layers.3.mlp."),
      property<type>("type", "The name of its class."),
      property<weights>("weights", "A new dict of its tensors, by their names within it."),
      {}};
  state.objects.scope_modules = PyRef::take(PyDict_New()).release();
  state.objects.module_type = add_type(
      module, "pyinterp._C.Module", sizeof(ModuleObject), Py_TPFLAGS_DISALLOW_INSTANTIATION,
      {slot(Py_tp_dealloc, deallocate<ModuleObject>), slot(Py_tp_traverse, traverse),
       slot(Py_tp_clear, clear), slot(Py_tp_repr, represent), slot(Py_tp_getset, properties)});
  static PyMethodDef functions[] = {
      def<current_module, 0>("current_module",
                             "current_module()\n--\n\nThe innermost module that this thread is in, "
                             "with `path`, `type` and `weights`; None outside any."),
      def<module_stack, 0>("module_stack"),
      def<seen_modules, 0>("seen_modules"),
      def<enter_module, 5>("enter_module"),
      def<pattern_matches, 3>("pattern_matches"),
      {}};
  ok(PyModule_AddFunctions(module, functions));
}

}  // namespace pyinterp::python
