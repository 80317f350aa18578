#include "python/convert.h"

#include <algorithm>

#include "python/constants.h"

namespace pyinterp::python {
namespace {

using Kind = Type::Kind;
using Tag = Value::Tag;

/// Bounds what one number may stand for, as in `int[2]`.
constexpr int64_t kMaxRepeat = 1024;

// NumPy's scalars and 0-d arrays, 0-d tensors, and anything with __index__.
Value coerced_number(PyObject* object) {
  PyObject* found;
  if (ok(PyObject_GetOptionalAttrString(object, "ndim", &found))) {
    const PyRef ndim = PyRef::adopt(found);
    if (!PyLong_Check(found) || is_true(found)) return {};
    return plain_number(PyRef::share(object).attr("item")().get());
  }
  return PyIndex_Check(object) ? plain_number(PyRef::take(PyNumber_Index(object)).get()) : Value();
}

Value any_number(PyObject* object, Leniency leniency) {
  Value number = plain_number(object);
  return number.is_none() && leniency.coerce ? coerced_number(object) : std::move(number);
}

bool number_from_python(PyObject* object, Kind kind, Leniency leniency, Value& out) {
  if (kind == Kind::Float && PyLong_CheckExact(object)) {
    out = PyLong_AsDouble(object);
    if (PyErr_Occurred()) throw_python_error();
    return true;
  }
  const Value number = any_number(object, leniency);
  if (number.is_none()) {
    if (kind != Kind::Scalar || !PyComplex_Check(object)) return false;
    out = wrap_complex(object);
    return true;
  }
  const Scalar scalar = number.to_scalar();
  if (kind == Kind::Scalar) {
    out = scalar;
    return true;
  }
  const bool mixes_bool_and_number = (number.tag() == Tag::Bool) != (kind == Kind::Bool);
  if (mixes_bool_and_number && !leniency.coerce) return false;
  if (kind == Kind::Float) {
    out = scalar.to<double>();
    return true;
  }
  if (scalar.is_floating()) return false;
  out = kind == Kind::Int ? Value(scalar.to<int64_t>()) : Value(scalar.to<bool>());
  return true;
}

// None unless `leniency` lets `object`, which is no Tensor, stand for one.
Value tensor_in_place_of(State& state, PyObject* object, Leniency leniency) {
  if (leniency.foreign_arrays &&
      ok(PyObject_HasAttrStringWithError(as_object(Py_TYPE(object)), "__dlpack__"))) {
    Value array = state.pack(object);
    return array.is_tensor() ? std::move(array) : Value();
  }
  if (!leniency.numbers_as_tensors) return {};
  if (PyComplex_Check(object)) return wrap_complex(object);
  const Value number = any_number(object, leniency);
  return number.is_none() ? Value() : Value(Tensor::wrap_number(number.to_scalar()));
}

bool sequence_from_python(State& state, PyObject* object, const Type& type, Leniency leniency,
                          Value& out) {
  const bool of_ints = type.kind == Kind::List && type.elements[0].kind == Kind::Int;
  if (!PyTuple_Check(object) && !PyList_Check(object) && !PyRange_Check(object)) {
    Value one;
    if (!type.size || *type.size > kMaxRepeat ||
        !from_python(state, object, type.elements[0], leniency, one)) {
      return false;
    }
    out = of_ints ? Value(IntSpan(Dims(*type.size, one.to_int())))
                  : Value::list(std::vector(*type.size, one));
    return true;
  }
  // A snapshot, since converting an item can run code that changes a list.
  const PyRef snapshot = PyRef::take(PySequence_Tuple(object));
  const PyArgs items = tuple_items(snapshot.get());
  if (of_ints) {
    Dims ints(items.size());
    for (size_t i = 0; i < items.size(); ++i) {
      if (!number_from_python(items[i], Kind::Int, leniency, out)) return false;
      ints[i] = out.to_int();
    }
    out = IntSpan(ints);
    return true;
  }
  const bool is_tuple = type.kind == Kind::Tuple;
  if (is_tuple && items.size() != type.elements.size()) return false;
  std::vector<Value> values(items.size());
  leniency.numbers_as_tensors = false;
  for (size_t i = 0; i < items.size(); ++i) {
    if (!from_python(state, items[i], type.elements[is_tuple ? i : 0], leniency, values[i]))
      return false;
  }
  out = Value::sequence(is_tuple ? Tag::Tuple : Tag::List, std::move(values));
  return true;
}

Value builtin_dtype(PyObject* object) {
  if (object == as_object(&PyFloat_Type)) return DType::Float64;
  if (object == as_object(&PyLong_Type)) return DType::Int64;
  return object == as_object(&PyBool_Type) ? Value(DType::Bool) : Value();
}

PyRef unusual_tensor_to_python(State& state, const Tensor& tensor) {
  if (tensor.is_wrapped_number()) return number_object(tensor);
  PyObject* instance = subclass_instance(tensor);
  return instance ? PyRef::share(instance) : new_tensor_object(state, tensor.alias());
}

bool holds(State& state, PyObject* object, const Value& value) {
  return value.is_tensor() && is_tensor(state, object) &&
         tensor_in(object).is_same(value.to_tensor());
}

}  // namespace

PyRef PythonCall::sequence_of(State& state, Args items) const {
  const auto plain = std::ranges::find_if(
      items, [](const Value& item) { return item.is_tensor() && !item.to_tensor().subclass(); });
  const auto items_if_source = [&](PyObject* object) -> PyRef {
    if (!object || !(PyList_CheckExact(object) || PyTuple_CheckExact(object))) return {};
    PyRef snapshot = PyRef::take(PySequence_Tuple(object));
    const PyArgs objects = tuple_items(snapshot.get());
    const bool found =
        objects.size() == items.size() && holds(state, objects[plain - items.begin()], *plain);
    return found ? std::move(snapshot) : PyRef();
  };
  if (plain == items.end()) return {};
  PyRef source = items_if_source(result_.get());
  for (size_t i = 0; !source && i < arguments_.size(); ++i) source = items_if_source(arguments_[i]);
  return source;
}

Value plain_number(PyObject* object) {
  if (PyBool_Check(object)) return Py_IsTrue(object) != 0;
  if (PyLong_Check(object)) {
    int overflow;
    const int64_t value = PyLong_AsLongLongAndOverflow(object, &overflow);
    PYINTERP_CHECK_AS(Argument, !overflow, "an integer does not fit in 64 bits");
    return value;
  }
  return PyFloat_Check(object) ? Value(PyFloat_AS_DOUBLE(object)) : Value();
}

bool from_python(State& state, PyObject* object, const Type& type, Leniency leniency, Value& out) {
  switch (type.kind) {
    case Kind::Tensor:
      out = is_tensor(state, object) ? tensor_value(state, object)
                                     : tensor_in_place_of(state, object, leniency);
      return out.is_tensor();
    case Kind::Int:
    case Kind::Float:
    case Kind::Bool:
    case Kind::Scalar:
      return number_from_python(object, type.kind, leniency, out);
    case Kind::String:
      if (!PyUnicode_Check(object)) return false;
      out = Value::borrow(utf8(object));
      return true;
    case Kind::DType:
      out = PyType_Check(object) ? builtin_dtype(object) : constant_value(state, object);
      return out.tag() == Tag::DType;
    case Kind::Device:
      out = PyUnicode_Check(object) ? Value(parse_device(utf8(object)))
                                    : constant_value(state, object);
      return out.tag() == Tag::Device;
    case Kind::Layout:
    case Kind::MemoryFormat:
      out = constant_value(state, object);
      return out.tag() == (type.kind == Kind::Layout ? Tag::Layout : Tag::MemoryFormat);
    case Kind::None:
    case Kind::Optional:
      if (Py_IsNone(object)) {
        out = Value();
        return true;
      }
      return type.kind == Kind::Optional &&
             from_python(state, object, type.elements[0], leniency, out);
    case Kind::List:
    case Kind::Tuple:
      return sequence_from_python(state, object, type, leniency, out);
    case Kind::Other:
      break;
  }
  out = is_tensor(state, object) ? tensor_value(state, object) : state.pack(object);
  return true;
}

PyRef other_to_python(State& state, const PythonCall* call, const Value& value) {
  const PyRef source =
      call && value.has_items() ? call->sequence_of(state, value.items()) : PyRef();
  // A tensor in a list goes back as the object that it came from, if the list came from Python.
  const auto convert = [&](const Value& item) {
    if (source) {
      const size_t position = &item - value.items().data();
      PyObject* original = tuple_items(source.get())[position];
      if (holds(state, original, item)) return PyRef::share(original);
    }
    return to_python(state, call, item);
  };
  switch (value.tag()) {
    case Tag::Tensor:
      return unusual_tensor_to_python(state, value.to_tensor());
    case Tag::List:
      return list_of(value.items(), convert);
    case Tag::Tuple:
      return tuple_of(value.items(), convert);
    default:
      return state.unpack(value);
  }
}

}  // namespace pyinterp::python
