// What crosses between interpreters, and calls from one into another.
#include "python/crossing.h"

#include "python/constants.h"
#include "python/handler.h"
#include "runtime/entry.h"

namespace pyinterp::python {
namespace {

using Tag = Value::Tag;

// Containers nested deeper than this, which includes those that contain themselves, are pickled.
constexpr int kMaxDepth = 48;
struct TooDeep {};

Value pack_at(State& state, PyObject* object, int depth);

Value pack_items(State& state, Tag tag, PyArgs items, int depth) {
  if (depth > kMaxDepth) throw TooDeep();
  std::vector<Value> values;
  values.reserve(items.size());
  for (PyObject* item : items) values.push_back(pack_at(state, item, depth + 1));
  return Value::sequence(tag, std::move(values));
}

Value pack_dict(State& state, PyObject* dict, int depth) {
  const PyRef pairs = PyRef::take(PyDict_Items(dict));
  std::vector<PyObject*> items;
  for (Py_ssize_t i = 0; i < PyList_GET_SIZE(pairs.get()); ++i) {
    for (PyObject* half : tuple_items(PyList_GET_ITEM(pairs.get(), i))) items.push_back(half);
  }
  return pack_items(state, Tag::Dict, items, depth);
}

// The helper gives a tensor or number for NumPy's objects, and else the parts of a pickle.
Value pack_other(State& state, PyObject* object) {
  const PyRef simple = state.helper(Helper::Simplify)(object);
  if (!PyTuple_CheckExact(simple.get())) return pack_at(state, simple.get(), 0);
  return pack_items(state, Tag::Pickled, tuple_items(simple.get()), 0);
}

Value pack_at(State& state, PyObject* object, int depth) {
  if (Py_IS_TYPE(object, state.objects.tensor_type)) {
    const Tensor& tensor = tensor_in(object);
    if (tensor.storage().outlives_lender()) return tensor;
    return tensor.storage().read_only() ? tensor.freeze() : tensor.deep_copy();
  }
  if (Py_IsNone(object)) return {};
  if (PyBool_Check(object) || PyFloat_CheckExact(object)) return plain_number(object);
  if (PyLong_CheckExact(object)) {
    int overflow;
    const int64_t value = PyLong_AsLongLongAndOverflow(object, &overflow);
    if (!overflow) return value;
  } else if (PyUnicode_CheckExact(object)) {
    if (PyUnicode_AsUTF8AndSize(object, nullptr)) return utf8(object);
    PyErr_Clear();  // A lone surrogate, which pickle can carry.
  } else if (PyBytes_CheckExact(object)) {
    return Value::bytes({PyBytes_AS_STRING(object), static_cast<size_t>(PyBytes_GET_SIZE(object))});
  } else if (PyTuple_CheckExact(object)) {
    return pack_items(state, Tag::Tuple, tuple_items(object), depth);
  } else if (PyList_CheckExact(object)) {
    return pack_items(state, Tag::List, tuple_items(PyRef::take(PyList_AsTuple(object)).get()),
                      depth);
  } else if (PyDict_CheckExact(object)) {
    return pack_dict(state, object, depth);
  } else if (PyObject_TypeCheck(object, state.objects.object_type)) {
    return cast<SharedObject>(object).object;
  } else if (Value constant = constant_value(state, object); !constant.is_none()) {
    return constant;
  }
  return pack_other(state, object);
}

PyRef unpack_object(State& state, Object& object) {
  const PyRef type = state.helper(Helper::Resolve)(py_str(object.python_class()).get());
  PYINTERP_CHECK_AS(Type,
                    PyType_Check(type.get()) && PyType_IsSubtype(&cast<PyTypeObject>(type.get()),
                                                                 state.objects.object_type),
                    object.python_class(), " is not a subclass of pyinterp._C.Object");
  PyRef self = allocate(&cast<PyTypeObject>(type.get()));
  new (&cast<SharedObject>(self.get()).object) auto(Ref<Object>::share(&object));
  return self;
}

// Runs a step of a crossing, and names both interpreters on whatever it raises.
template <class Step>
auto crossing(Interpreter& from, Interpreter& to, Step step) {
  try {
    return step();
  } catch (const PythonError& error) {
    add_note(error.exception(),
             concat("this object could not cross from ", from.context(), " to ", to.context()));
    throw;
  }
}

// call_in(interpreter, target, args, kwargs), where target is "module:function" or a callable.
PyRef call_in(PyObject*, PyArgs args) {
  State& here = State::current();
  here.interpreter.run_releases();
  auto* pointer = static_cast<Interpreter*>(PyCapsule_GetPointer(args[0], kInterpreterCapsule));
  if (!pointer) throw_python_error();
  PYINTERP_CHECK_AS(Type, PyTuple_CheckExact(args[2]) && PyDict_CheckExact(args[3]),
                    "expected a tuple and a dict");
  const auto going = [&](auto step) { return crossing(here.interpreter, *pointer, step); };
  const auto returning = [&](auto step) { return crossing(*pointer, here.interpreter, step); };
  const auto send = [&](PyObject* object) { return going([&] { return here.pack(object); }); };
  const Value target = send(args[1]), positional = send(args[2]);
  const Value keywords = PyDict_GET_SIZE(args[3]) ? send(args[3]) : Value();
  Value result;
  {
    const Entry entry(*pointer);
    const CallingScope scope(pointer->context());
    try {
      State& there = State::current();
      const auto receive = [&](const Value& value) {
        return going([&] { return there.unpack(value); });
      };
      PyRef function = receive(target);
      if (target.tag() == Tag::String) {
        const auto resolve = [&] { return there.helper(Helper::Resolve)(function.get()); };
        // An operator crosses as its name.
        function = target.to_string().starts_with("pyinterp:ops.") ? going(resolve) : resolve();
      }
      const PyRef returned =
          PyRef::take(PyObject_Call(function.get(), receive(positional).get(),
                                    keywords.is_none() ? nullptr : receive(keywords).get()));
      result = returning([&] { return there.pack(returned.get()); });
    } catch (const PythonError& error) {
      throw error.to_data();
    }
  }
  return returning([&] { return here.unpack(result); });
}

}  // namespace

Value State::pack(PyObject* object) {
  check_alive();
  try {
    return pack_at(*this, object, 0);
  } catch (TooDeep) {
    return pack_other(*this, object);
  }
}

PyRef State::unpack(const Value& value) {
  check_alive();
  const auto convert = [&](const Value& item) { return unpack(item); };
  switch (value.tag()) {
    case Tag::None:
      return py_none();
    case Tag::Bool:
    case Tag::Int:
    case Tag::Double:
      return number_object(value.to_scalar());
    case Tag::DType:
    case Tag::Device:
    case Tag::Layout:
    case Tag::MemoryFormat:
      return constant_object(*this, value);
    case Tag::Tensor:
      return new_tensor_object(*this, value.to_tensor().alias());
    case Tag::Object:
      return unpack_object(*this, value.to_object());
    case Tag::String:
      return py_str(value.to_string());
    case Tag::Bytes:
      return PyRef::take(
          PyBytes_FromStringAndSize(value.to_string().data(), std::ssize(value.to_string())));
    case Tag::IntList:
      return list_of(value.to_ints(), py_int);
    case Tag::List:
      return list_of(value.items(), convert);
    case Tag::Tuple:
      return tuple_of(value.items(), convert);
    case Tag::Pickled:
      return helper(Helper::Unpickle)(tuple_of(value.items(), convert).get());
    case Tag::Dict:
      break;
  }
  PyRef dict = PyRef::take(PyDict_New());
  const Args items = value.items();
  for (size_t i = 0; i + 1 < items.size(); i += 2) {
    ok(PyDict_SetItem(dict.get(), unpack(items[i]).get(), unpack(items[i + 1]).get()));
  }
  return dict;
}

void add_crossing(State& state, PyObject* module) {
  state.objects.object_type = add_type(
      module, "pyinterp._C.Object", sizeof(SharedObject),
      Py_TPFLAGS_BASETYPE | Py_TPFLAGS_DISALLOW_INSTANTIATION,
      {slot(Py_tp_dealloc, deallocate<SharedObject>), slot(Py_tp_traverse, traverse_type)});
  static PyMethodDef functions[] = {def<call_in, 4>("call_in"), {}};
  ok(PyModule_AddFunctions(module, functions));
}

}  // namespace pyinterp::python
