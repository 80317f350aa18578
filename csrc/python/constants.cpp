#include "python/constants.h"

namespace pyinterp::python {
namespace {

using Tag = Value::Tag;

struct Constant {
  PyObject ob_base;
  Value value;
};

constexpr std::string_view kMemoryFormats[] = {"contiguous_format", "preserve_format",
                                               "channels_last", "channels_last_3d"};

/// Dtypes, devices, layouts and memory formats are families 0 to 3, in the order of their tags.
int family_of(const Value& value) {
  return static_cast<int>(value.tag()) - static_cast<int>(Tag::DType);
}

PyObject*& slot_of(State& state, const Value& value) {
  PyObject** family = state.objects.constants[family_of(value)];
  if (value.tag() == Tag::DType) return family[static_cast<int>(value.to_dtype())];
  if (value.tag() == Tag::Device) return family[static_cast<int>(value.to_device())];
  if (value.tag() == Tag::Layout) return family[0];
  return family[static_cast<int>(value.to_memory_format())];
}

std::string_view name_of(const Value& value) {
  if (value.tag() == Tag::DType) return pyinterp::name_of(value.to_dtype());
  if (value.tag() == Tag::Device) return pyinterp::name_of(value.to_device());
  if (value.tag() == Tag::Layout) return "strided";
  return kMemoryFormats[static_cast<int>(value.to_memory_format())];
}

PyRef name(PyObject* self) { return py_str(name_of(cast<Constant>(self).value)); }

PyObject* new_device(PyTypeObject*, PyObject* args, PyObject* kwargs) {
  return guarded([&] {
    PyObject *type, *index = Py_None;
    parse_args(args, kwargs, "O|O:device", {"type", "index", nullptr}, &type, &index);
    State& state = State::current();
    PYINTERP_CHECK(Py_IsNone(index) || to_int64(index) == 0, "there is one device of each type");
    return constant_object(state, device_argument(state, type));
  });
}

}  // namespace

PyRef constant_object(State& state, const Value& value) {
  return PyRef::share(slot_of(state, value));
}

Value constant_value(State& state, PyObject* object) {
  for (PyTypeObject* type : state.objects.constant_types) {
    if (Py_IS_TYPE(object, type)) return cast<Constant>(object).value;
  }
  return {};
}

DType dtype_argument(State& state, PyObject* object) {
  const Value value = constant_value(state, object);
  PYINTERP_CHECK_AS(Type, value.tag() == Tag::DType, "expected a pyinterp.dtype, got ",
                    type_name(object));
  return value.to_dtype();
}

Device device_argument(State& state, PyObject* object) {
  const Value value = constant_value(state, object);
  if (value.tag() == Tag::Device) return value.to_device();
  PYINTERP_CHECK_AS(Type, PyUnicode_Check(object), "a device is named by a str, not ",
                    type_name(object));
  return parse_device(utf8(object));
}

void add_constants(State& state, PyObject* module) {
  static PyGetSetDef properties[] = {property<name>("_name"), {}};
  const char* const names[] = {"pyinterp.dtype", "pyinterp.device", "pyinterp.layout",
                               "pyinterp.memory_format"};
  for (int i = 0; i < 4; ++i) {
    const bool callable = i == family_of(Device::CPU);
    state.objects.constant_types[i] = add_type(
        module, names[i], sizeof(Constant), callable ? 0 : Py_TPFLAGS_DISALLOW_INSTANTIATION,
        {slot(Py_tp_dealloc, deallocate<Constant>), slot(Py_tp_traverse, traverse_type),
         slot(Py_tp_getset, properties), slot(Py_tp_new, new_device)});
  }
  const auto add = [&](const Value& value) {
    PyObject* object = allocate(state.objects.constant_types[family_of(value)]).release();
    new (&cast<Constant>(object).value) Value(value);
    slot_of(state, value) = object;
    if (value.tag() != Tag::Device)
      ok(PyModule_AddObjectRef(module, name_of(value).data(), object));
  };
  for (int i = 0; i < kNumDTypes; ++i) add(static_cast<DType>(i));
  for (int i = 0; i < kNumDevices; ++i) add(static_cast<Device>(i));
  for (int i = 0; i < std::ssize(kMemoryFormats); ++i) add(static_cast<MemoryFormat>(i));
  add(Layout::Strided);
}

}  // namespace pyinterp::python
