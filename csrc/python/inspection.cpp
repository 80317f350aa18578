// Questions about schemas and the registry. The answers are plain tuples, which Python dresses.
#include "dispatch/registry.h"
#include "pyinterp/dispatch_stub.h"
#include "python/overload.h"

namespace pyinterp::python {
namespace {

PyRef describe_alias(const Type& type) {
  if (!type.alias) return type.elements.size() == 1 ? describe_alias(type.elements[0]) : py_none();
  const Alias& alias = *type.alias;
  return py_tuple(tuple_of(alias.before, py_str),
                  tuple_of(alias.after.empty() ? alias.before : alias.after, py_str),
                  py_bool(type.is_written()));
}

Type without_aliases(Type type) {
  type.alias.reset();
  for (Type& element : type.elements) element = without_aliases(std::move(element));
  return type;
}

PyRef describe_argument(const Argument& argument) {
  const std::optional<int64_t>& size = argument.type.required().size;
  return py_tuple(py_str(concat(argument)), py_str(argument.name),
                  py_str(concat(without_aliases(argument.type))), py_bool(argument.kwarg_only),
                  py_bool(argument.default_value.has_value()),
                  State::current().unpack(argument.default_value.value_or(Value())),
                  describe_alias(argument.type), size ? py_int(*size) : py_none());
}

PyRef describe_schema(PyObject*, PyArgs args) {
  PYINTERP_CHECK_AS(Type, PyUnicode_Check(args[0]), "a schema is a str, not ", type_name(args[0]));
  const Schema schema = parse_schema(utf8(args[0]));
  return py_tuple(py_str(concat(schema)), py_str(schema.name), py_str(schema.overload),
                  tuple_of(schema.arguments, describe_argument),
                  tuple_of(schema.returns, describe_argument), py_bool(schema.is_mutable()),
                  py_bool(schema.is_vararg), py_bool(schema.is_varret));
}

// dispatch_table(op) -> [(key, source, site, is_fallthrough)], highest key first
PyRef dispatch_table(PyObject*, PyArgs args) {
  State& state = State::current();
  const PythonCall scope(state, {});
  const ReadGuard guard(scope.thread());
  const Table& table = table_for(scope.thread(), operator_argument(state, args[0]));
  std::vector<const Table::Candidate*> winners;
  for (int i = kNumRuntimeKeys; i-- > 0;) {
    if (const auto* winner = table.below(static_cast<DispatchKey>(i))) winners.push_back(winner);
  }
  return list_of(winners, [](const Table::Candidate* winner) {
    const Registration& from = *winner->registration;
    return py_tuple(
        py_str(name_of(winner->key)),
        py_str(from.kind == Registration::Kind::Fallback ? "fallback" : name_of(from.key)),
        py_str(concat(from.site)), py_bool(from.kernel == fallthrough_kernel()));
  });
}

PyRef operator_names(PyObject*, PyArgs) {
  const PythonCall scope(State::current(), {});
  return list_of(list_operators(), [](const auto& op) { return py_str(op->name()); });
}

PyRef trampolines(PyObject*, PyArgs) {
  return list_of(list_trampolines(), [](const auto& at) {
    return py_tuple(py_str(at.first), py_str(name_of(at.second)));
  });
}

PyRef capability(PyObject*, PyArgs) { return py_str(name_of(cpu_capability())); }

PyRef library_loaded(PyObject*, PyArgs args) {
  return py_bool(is_library_loaded(path_bytes(args[0])));
}

}  // namespace

void add_inspection(State&, PyObject* module) {
  static PyMethodDef functions[] = {def<describe_schema, 1>("describe_schema"),
                                    def<dispatch_table, 1>("dispatch_table"),
                                    def<operator_names, 0>("operator_names"),
                                    def<trampolines, 0>("trampolines"),
                                    def<capability, 0>("cpu_capability"),
                                    def<library_loaded, 1>("is_library_loaded"),
                                    {}};
  ok(PyModule_AddFunctions(module, functions));
  std::vector<std::string_view> keys;
  for (int i = 0; i < kNumKeys; ++i) keys.push_back(name_of(static_cast<DispatchKey>(i)));
  ok(PyModule_AddObjectRef(module, "key_names", tuple_of(keys, py_str).get()));
  ok(PyModule_AddIntConstant(module, "runtime_key_count", kNumRuntimeKeys));
}

}  // namespace pyinterp::python
