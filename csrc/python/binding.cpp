#include "python/binding.h"

#include <algorithm>

namespace pyinterp::python {
namespace {

template <class... Parts>
[[gnu::noinline]] bool refuse(std::string* why, const Parts&... parts) {
  if (why) *why = concat(parts...);
  return false;
}

bool is_named(PyObject* name, const Argument& formal) {
  return PyUnicode_EqualToUTF8AndSize(name, formal.name.data(), std::ssize(formal.name));
}

// The class of PyTorch's tensors is called Tensor too, so other libraries' arrays are named in
// full.
std::string describe_type(PyObject* object) {
  const bool is_foreign_array = !is_tensor(State::current(), object) && !PyType_Check(object) &&
                                PyObject_HasAttrString(as_object(Py_TYPE(object)), "__dlpack__");
  if (!is_foreign_array) return type_name(object);
  const PyRef name = PyRef::take(PyType_GetFullyQualifiedName(Py_TYPE(object)));
  return concat(utf8(name.get()), " (pyinterp.from_dlpack converts it)");
}

bool refuse_keywords(const Schema& schema, const CallArguments& call, std::string* why) {
  for (PyObject* name : why ? call.names : PyArgs()) {
    const auto formal = std::ranges::find_if(schema.arguments,
                                             [&](const Argument& a) { return is_named(name, a); });
    if (formal == schema.arguments.end())
      return refuse(why, "unknown keyword argument '", utf8(name), "'");
    if (formal - schema.arguments.begin() < std::ssize(call.positional)) {
      return refuse(why, "argument '", formal->name, "' was given twice");
    }
  }
  return false;
}

bool result_fits(State& state, PyObject* object, const Type& type, Value& out) {
  Value borrowed;
  if (!from_python(state, object, type, {.coerce = true, .foreign_arrays = true}, borrowed))
    return false;
  out = Value(borrowed);
  return true;
}

}  // namespace

std::string describe_object(PyObject* object) {
  std::string text = describe_type(object);
  if (!PyList_Check(object) && !PyTuple_Check(object)) return text;
  const PyRef items = PyRef::take(PySequence_Tuple(object));
  std::vector<PyTypeObject*> seen;
  for (PyObject* item : tuple_items(items.get())) {
    if (seen.size() == 4 || std::ranges::count(seen, Py_TYPE(item))) continue;
    text += concat(seen.empty() ? " of " : " and ", describe_type(item));
    seen.push_back(Py_TYPE(item));
  }
  return text;
}

bool prefers_wrapped_numbers(const Operator& op) {
  std::string_view name = op.schema().name;
  if (name.starts_with("prims::")) return true;
  if (!name.starts_with("aten::")) return false;
  name.remove_prefix(6);
  if (name.ends_with('_')) name.remove_suffix(1);
  constexpr std::string_view kNames[] = {"add",          "sub",  "subtract", "mul",
                                         "multiply",     "div",  "divide",   "true_divide",
                                         "floor_divide", "copy", "_to_copy", "to"};
  // The second tensor of `to.other` only gives a dtype.
  return std::ranges::count(kNames, name) && op.name() != "aten::to.other";
}

bool BoundArguments::bind(State& state, const Schema& schema, const CallArguments& call,
                          Leniency leniency, std::string* why) {
  clear();
  const std::vector<Argument>& formals = schema.arguments;
  const size_t given = call.positional.size();
  if (const size_t most = formals.size() + (schema.is_vararg ? given : 0); most > kInline)
      [[unlikely]] {
    spilled_ = std::make_unique<std::byte[]>(most * sizeof(Value));
    values_ = reinterpret_cast<Value*>(spilled_.get());
  }

  size_t positional = 0, keywords = 0;
  for (const Argument& formal : formals) {
    PyObject* object = nullptr;
    if (positional < given && !formal.kwarg_only) {
      object = call.positional[positional++];
    } else {
      for (size_t i = 0; i < call.names.size() && !object; ++i) {
        if (!is_named(call.names[i], formal)) continue;
        object = call.all()[given + i];
        ++keywords;
      }
    }
    if (!object) {
      if (!formal.default_value) return refuse(why, "missing argument '", formal.name, "'");
      new (values_ + size_++) Value(formal.default_value->borrowed());
    } else if (formal.type.kind == Type::Kind::Tensor &&
               Py_IS_TYPE(object, state.objects.tensor_type)) {
      new (values_ + size_++) Value(Value::borrow(tensor_in(object)));
    } else if (!from_python(state, object, formal.type, leniency, next_value())) {
      // Describing the object is slow, and a packet tries many overloads without asking why.
      if (!why) return false;
      return refuse(why, "argument '", formal.name, "' must be ", formal.type, ", not ",
                    describe_object(object));
    }
  }
  if (positional < given && !schema.is_vararg) {
    return refuse(why, "takes ", positional, " positional arguments, got ", given);
  }
  while (positional < given) {
    from_python(state, call.positional[positional++], Type(), leniency, next_value());
  }
  if (keywords == call.names.size()) return true;
  return refuse_keywords(schema, call, why);
}

void BoundArguments::bind_slowly(State& state, const Operator& op, const CallArguments& call,
                                 bool numbers_as_tensors) {
  const Leniency leniency{.numbers_as_tensors = numbers_as_tensors, .coerce = true};
  std::string why;
  try {
    if (bind(state, op.schema(), call, leniency, &why)) return;
  } catch (Error& error) {
    error.attribute_to(op.name());
    throw;
  }
  fail(ErrorKind::Argument, op.name(), ": ", why, "; the schema is ", op.schema());
}

bool bind_result(State& state, const Schema& schema, PyObject* result, Value& out,
                 std::string& why) try {
  const std::vector<Argument>& returns = schema.returns;
  if (schema.is_varret) return result_fits(state, result, Type(), out);
  if (returns.size() == 1) {
    const Type& type = returns[0].type;
    if (type.kind == Type::Kind::Tensor && Py_IS_TYPE(result, state.objects.tensor_type)) {
      out = tensor_in(result);
      return true;
    }
    if (result_fits(state, result, type, out)) return true;
    return refuse(&why, "returned ", describe_object(result), "; its schema has one ", type);
  }
  if (returns.empty()) {
    if (Py_IsNone(result)) return true;
    return refuse(&why, "returned ", describe_object(result),
                  "; its schema has no results, so return None");
  }
  if (!PyTuple_Check(result) && !PyList_Check(result)) {
    return refuse(&why, "returned ", describe_object(result), "; its schema has a tuple of ",
                  returns.size(), " values");
  }
  const PyRef snapshot = PyRef::take(PySequence_Tuple(result));
  const PyArgs items = tuple_items(snapshot.get());
  if (items.size() != returns.size()) {
    return refuse(&why, "returned ", items.size(), items.size() == 1 ? " value" : " values",
                  "; its schema has ", returns.size());
  }
  std::vector<Value> values(items.size());
  for (size_t i = 0; i < items.size(); ++i) {
    if (!result_fits(state, items[i], returns[i].type, values[i])) {
      return refuse(&why, "returned ", describe_object(items[i]), " as value ", i,
                    "; its schema has ", returns[i].type);
    }
  }
  out = Value::tuple(std::move(values));
  return true;
} catch (const PythonError&) {
  throw;
} catch (const Error& error) {
  return refuse(&why, "returned a bad value: ", error.what());
}

}  // namespace pyinterp::python
