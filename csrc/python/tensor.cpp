// The Tensor type and its metadata. Operators and indexing are added to it from Python.
#include "python/tensor.h"

#include "python/modes.h"

#include "dispatch/thread_state.h"
#include "python/buffer.h"
#include "python/constants.h"
#include "runtime/cpython.h"

namespace pyinterp::python {
namespace {

PyRef instantiate(State& state, PyTypeObject* type, Tensor tensor) {
  PyRef object = allocate(type);
  new (&cast<TensorObject>(object.get()).tensor) Tensor(std::move(tensor));
  cast<TensorObject>(object.get()).state = &state;
  return object;
}

const Tensor& with_data(PyObject* object) {
  PYINTERP_CHECK(!cast<TensorObject>(object).is_wrapper, type_name(object),
                 " is a wrapper subclass, and has no data of its own");
  return tensor_in(object);
}

bool has_torch_dispatch(State& state, PyTypeObject* type) {
  PyTypeObject* plain = state.objects.tensor_type;
  PyObject* name = state.objects.torch_dispatch_name;
  return type != plain && cpython::find_in_type(type, name) != cpython::find_in_type(plain, name);
}

// The data of `object` as a `type`. It is a view, so that calls can tell the two objects apart.
PyRef retype(State& state, PyTypeObject* type, PyObject* object, bool as_wrapper) {
  // A type without __torch_dispatch__ would let kernels read a wrapper's shell as if it were data.
  const Tensor& source = has_torch_dispatch(state, type) ? tensor_in(object) : with_data(object);
  PyRef result = instantiate(
      state, type, source.as_strided(source.shape(), source.strides(), source.storage_offset()));
  cast<TensorObject>(result.get()).is_wrapper = as_wrapper || cast<TensorObject>(object).is_wrapper;
  return result;
}

int traverse(PyObject* self, visitproc visit, void* arg) {
  Py_VISIT(cast<TensorObject>(self).dict);
  return traverse_type(self, visit, arg);
}

int clear(PyObject* self) {
  Py_CLEAR(cast<TensorObject>(self).dict);
  return 0;
}

void deallocate_tensor(PyObject* self) {
  auto& object = cast<TensorObject>(self);
  PyTypeObject* type = Py_TYPE(self);
  PyObject_GC_UnTrack(self);
  if (!State::kRecyclesTensors || object.weak_references) PyObject_ClearWeakRefs(self);
  clear(self);
  object.tensor = Tensor();
  State& state = *object.state;
  const bool is_plain = type == state.objects.tensor_type;
  const bool has_room = state.spare_count < std::size(state.spare_tensors);
  if (State::kRecyclesTensors && is_plain && has_room) {
    // new_tensor_object takes it from there, which is faster than allocating.
    object.is_wrapper = false;
    state.spare_tensors[state.spare_count++] = self;
  } else {
    type->tp_free(self);
  }
  Py_DECREF(type);
}

// Subclasses call Tensor.__new__(cls, data), and their own arguments may follow.
PyObject* new_tensor(PyTypeObject* type, PyObject* args, PyObject* kwargs) {
  return guarded([&] {
    State& state = State::current();
    const bool has_keywords = kwargs && PyDict_GET_SIZE(kwargs) > 0;
    const bool has_more_than_data =
        PyTuple_GET_SIZE(args) > 1 && !PyLong_Check(PyTuple_GET_ITEM(args, 0));
    const bool has_own_constructor =
        type->tp_new != new_tensor || type->tp_init != PyBaseObject_Type.tp_init;
    PYINTERP_CHECK_AS(Type, has_own_constructor || !(has_keywords || has_more_than_data),
                      type->tp_name,
                      " takes only data or sizes, by position; use pyinterp.tensor for the rest");
    if (PyTuple_GET_SIZE(args) == 0)
      return instantiate(state, type, Tensor::empty(Dims{0}, DType::Float32));
    PyRef data = PyRef::share(PyTuple_GET_ITEM(args, 0));
    if (PyLong_Check(data.get())) {
      Dims shape;
      for (PyObject* size : tuple_items(args)) shape.push_back(to_int64(size));
      return instantiate(state, type, Tensor::empty(shape, DType::Float32));
    }
    if (!is_tensor(state, data.get())) {
      data = import_module("pyinterp._C")
                 .attr("tensor")(data.get(), constant_object(state, DType::Float32).get());
    }
    return retype(state, type, data.get(), false);
  });
}

PyRef make_subclass(PyObject*, PyArgs args) {
  State& state = State::current();
  PYINTERP_CHECK_AS(Type,
                    PyType_Check(args[0]) &&
                        PyType_IsSubtype(&cast<PyTypeObject>(args[0]), state.objects.tensor_type),
                    "expected a subclass of Tensor");
  PYINTERP_CHECK_AS(Type, is_tensor(state, args[1]), "expected a Tensor, got ", type_name(args[1]));
  return retype(state, &cast<PyTypeObject>(args[0]), args[1], is_true(args[2]));
}

// make_shell(shape, strides, offset, dtype, device): the tensor of a wrapper subclass. Its memory
// is real, so that a kernel that reaches it cannot crash, but is never touched and so costs
// nothing.
PyRef make_shell(PyObject*, PyArgs args) {
  State& state = State::current();
  const auto ints = [](PyObject* sequence) {
    const PyRef items = PyRef::take(PySequence_Tuple(sequence));
    Dims dims;
    for (PyObject* item : tuple_items(items.get())) dims.push_back(to_int64(item));
    return dims;
  };
  Dims shape = ints(args[0]);
  Dims strides = Py_IsNone(args[1]) ? contiguous_strides(shape) : ints(args[1]);
  const int64_t offset = to_int64(args[2]);
  const DType dtype = Py_IsNone(args[3]) ? DType::Float32 : dtype_argument(state, args[3]);
  const Device device = Py_IsNone(args[4]) ? Device::CPU : device_argument(state, args[4]);
  // A leading dimension that steps over the offset makes the storage large enough for it.
  shape.insert_at(0, 2);
  strides.insert_at(0, offset);
  const Tensor whole = Tensor::empty_strided(shape, strides, dtype, device);
  return new_tensor_object(
      state, whole.as_strided(whole.shape().subspan(1), whole.strides().subspan(1), offset));
}

State& state_of(PyObject* self) {
  cast<TensorObject>(self).state->check_alive();
  return *cast<TensorObject>(self).state;
}

PyRef shape(PyObject* self) { return new_size(state_of(self), tensor_in(self).shape()); }
PyRef dtype(PyObject* self) { return constant_object(state_of(self), tensor_in(self).dtype()); }
PyRef device(PyObject* self) { return constant_object(state_of(self), tensor_in(self).device()); }
PyRef ndim(PyObject* self) { return py_int(tensor_in(self).dim()); }
PyRef is_frozen(PyObject* self) { return py_bool(tensor_in(self).storage().read_only()); }
PyRef identity(PyObject* self) { return PyRef::take(PyLong_FromVoidPtr(tensor_in(self).impl())); }
PyRef is_wrapper(PyObject* self) { return py_bool(cast<TensorObject>(self).is_wrapper); }

template <int64_t (Tensor::*get)() const>
PyRef integer(PyObject* self, PyArgs) {
  return py_int((tensor_in(self).*get)());
}

PyRef strides(PyObject* self) { return tuple_of(tensor_in(self).strides(), py_int); }

template <PyRef (*all)(PyObject*), int64_t (Tensor::*one)(int64_t) const>
PyRef per_dimension(PyObject* self, PyObject* args, PyObject* kwargs) {
  PyObject* dim = Py_None;
  parse_args(args, kwargs, "|O", {"dim", nullptr}, &dim);
  const Tensor& tensor = tensor_in(self);
  return Py_IsNone(dim) ? all(self) : py_int((tensor.*one)(to_int64(dim)));
}

PyRef element_size(PyObject* self, PyArgs) { return py_int(item_size(tensor_in(self).dtype())); }
PyRef is_contiguous(PyObject* self, PyArgs) { return py_bool(tensor_in(self).is_contiguous()); }

PyRef data_ptr(PyObject* self, PyArgs) {
  return PyRef::take(PyLong_FromVoidPtr(const_cast<void*>(tensor_in(self).data())));
}

// All the bytes of the storage as a tensor, and a number that no other live storage has.
PyRef storage_bytes(PyObject* self, PyArgs) {
  const Tensor& tensor = tensor_in(self);
  Tensor bytes = tensor.as_strided(Dims{tensor.storage().nbytes()}, Dims{1}, 0, DType::UInt8);
  return py_tuple(new_tensor_object(state_of(self), std::move(bytes)),
                  PyRef::take(PyLong_FromVoidPtr(&tensor.storage())));
}

PyRef freeze(PyObject* self, PyArgs) {
  Tensor frozen = tensor_in(self).freeze();
  if (frozen.is_same(tensor_in(self))) return PyRef::share(self);
  return new_tensor_object(state_of(self), std::move(frozen));
}

Py_ssize_t length(PyObject* self) {
  if (tensor_in(self).dim() > 0) return tensor_in(self).size(0);
  PyErr_SetString(PyExc_TypeError, "len() of a 0-d tensor");
  return -1;
}

}  // namespace

PyRef new_tensor_object(State& state, Tensor tensor) {
  if (state.spare_count == 0)
    return instantiate(state, state.objects.tensor_type, std::move(tensor));
  PyObject* self =
      PyObject_Init(state.spare_tensors[--state.spare_count], state.objects.tensor_type);
  cast<TensorObject>(self).tensor = std::move(tensor);
  PyObject_GC_Track(self);
  return PyRef::adopt(self);
}

PyRef number_object(const Scalar& number) {
  if (number.is_floating()) return PyRef::take(PyFloat_FromDouble(number.to<double>()));
  return number.dtype() == DType::Bool ? py_bool(number.to<bool>()) : py_int(number.to<int64_t>());
}

PyRef number_object(const Tensor& tensor) {
  if (!is_complex(tensor.dtype())) return number_object(tensor.item());
  const Complex64 number = *tensor.data<Complex64>();
  return PyRef::take(PyComplex_FromDoubles(number.real, number.imag));
}

Tensor wrap_complex(PyObject* number) {
  const Py_complex value = PyComplex_AsCComplex(number);
  if (PyErr_Occurred()) throw_python_error();
  return Tensor::wrap_complex({static_cast<float>(value.real), static_cast<float>(value.imag)});
}

const Tensor& readable_tensor_in(PyObject* object) {
  const Tensor& tensor = with_data(object);
  announce_read(object);
  PYINTERP_CHECK(tensor.device() == Device::CPU, "cannot read the data of a tensor on the device ",
                 tensor.device());
  return tensor;
}

Value tensor_value(State& state, PyObject* object) {
  if (!has_torch_dispatch(state, Py_TYPE(object))) return Value::borrow(tensor_in(object));
  // Without the Python key, a kernel would read the tensor itself.
  const bool is_read = calling_thread().keys.excluded.has(DispatchKey::Python);
  const Tensor& tensor = is_read ? with_data(object) : tensor_in(object);
  return tensor.with_subclass(std::make_unique<PythonSubclass>(object));
}

Tensor State::tensor_of(PyObject* object) {
  check_alive();
  return is_tensor(*this, object) ? tensor_value(*this, object).to_tensor() : Tensor();
}

void add_tensor(State& state, PyObject* module) {
  static PyGetSetDef properties[] = {
      property<shape>("shape"),
      property<dtype>("dtype"),
      property<device>("device"),
      property<ndim>("ndim"),
      property<is_frozen>("is_frozen", "Whether its storage is read-only."),
      property<identity>("_cdata"),
      property<is_wrapper>("_is_wrapper"),
      {"__dict__", PyObject_GenericGetDict, PyObject_GenericSetDict, nullptr, nullptr},
      {}};
  static PyMethodDef methods[] = {
      def<integer<&Tensor::dim>, 0>("dim"),
      def<integer<&Tensor::numel>, 0>("numel"),
      def<integer<&Tensor::storage_offset>, 0>("storage_offset"),
      def_keywords<per_dimension<shape, &Tensor::size>>("size"),
      def_keywords<per_dimension<strides, &Tensor::stride>>("stride"),
      def<element_size, 0>("element_size"),
      def<is_contiguous, 0>("is_contiguous"),
      def<data_ptr, 0>("data_ptr"),
      def<storage_bytes, 0>("_storage_bytes"),
      def<freeze, 0>(
          "freeze",
          "Make the storage read-only for good, and return this tensor. If the storage is "
          "borrowed or was exported, return a frozen copy instead."),
      {}};
  static PyMemberDef members[] = {
      {"__dictoffset__", Py_T_PYSSIZET, offsetof(TensorObject, dict), Py_READONLY, nullptr},
      {"__weaklistoffset__", Py_T_PYSSIZET, offsetof(TensorObject, weak_references), Py_READONLY,
       nullptr},
      {}};
  state.objects.tensor_type = add_type(
      module, "pyinterp.Tensor", sizeof(TensorObject), Py_TPFLAGS_BASETYPE,
      {slot(Py_tp_members, members),
       slot(Py_tp_doc, "A strided view of storage that interpreters can share."),
       slot(Py_tp_new, new_tensor), slot(Py_tp_dealloc, deallocate_tensor),
       slot(Py_tp_traverse, traverse), slot(Py_tp_clear, clear), slot(Py_tp_getset, properties),
       slot(Py_tp_methods, methods), slot(Py_mp_length, length), slot(Py_bf_getbuffer, get_buffer),
       slot(Py_bf_releasebuffer, release_buffer)});
  static PyMethodDef functions[] = {
      def<make_subclass, 3>("make_subclass"), def<make_shell, 5>("make_shell"), {}};
  ok(PyModule_AddFunctions(module, functions));
}

}  // namespace pyinterp::python
