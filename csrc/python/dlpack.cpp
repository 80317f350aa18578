// DLPack, both ways and without a copy. The structs follow the layout of DLPack 1.0.
#include "python/buffer.h"
#include "python/constants.h"
#include "python/tensor.h"

namespace pyinterp::python {
namespace {

constexpr int32_t kCpu = 1, kExtensionDevice = 12;
constexpr uint64_t kReadOnly = 1, kCopied = 2;
// In the order of DType: 0 is signed, 1 unsigned, 2 float, 4 bfloat, 5 complex, 6 bool.
constexpr uint8_t kTypeCodes[] = {6, 1, 0, 0, 0, 0, 2, 4, 2, 2, 5};

struct Description {
  void* data;
  int32_t device_type, device_id, ndim;
  uint8_t type_code, bits;
  uint16_t lanes;
  const int64_t *shape, *strides;
  uint64_t byte_offset;
};

struct Legacy {
  static constexpr const char *kName = "dltensor", *kUsed = "used_dltensor";
  Description tensor;
  void* context;
  void (*deleter)(Legacy*);
};

struct Versioned {
  static constexpr const char *kName = "dltensor_versioned", *kUsed = "used_dltensor_versioned";
  uint32_t major, minor;
  void* context;
  void (*deleter)(Versioned*);
  uint64_t flags;
  Description tensor;
};

template <class Managed>
void run_deleter(void* pointer) {
  auto* managed = static_cast<Managed*>(pointer);
  if (managed->deleter) managed->deleter(managed);
}

// The deleter touches no Python object, so the consumer may run it anywhere.
template <class Managed>
PyRef to_capsule(const Tensor& source, Managed managed) {
  const auto* tensor = new Tensor(source);
  const DType dtype = tensor->dtype();
  managed.tensor = {.data = const_cast<void*>(tensor->data()),
                    .device_type = kCpu,
                    .device_id = 0,
                    .ndim = static_cast<int32_t>(tensor->dim()),
                    .type_code = kTypeCodes[static_cast<int>(dtype)],
                    .bits = static_cast<uint8_t>(8 * item_size(dtype)),
                    .lanes = 1,
                    .shape = tensor->shape().data(),
                    .strides = tensor->strides().data(),
                    .byte_offset = 0};
  managed.context = const_cast<Tensor*>(tensor);
  managed.deleter = [](Managed* self) {
    delete static_cast<Tensor*>(self->context);
    delete self;
  };
  return PyRef::take(PyCapsule_New(new Managed(managed), Managed::kName, [](PyObject* capsule) {
    if (PyCapsule_IsValid(capsule, Managed::kName)) {
      run_deleter<Managed>(PyCapsule_GetPointer(capsule, Managed::kName));
    }
  }));
}

PyRef dlpack_device(PyObject* self, PyArgs) {
  return py_tuple(py_int(tensor_in(self).device() == Device::CPU ? kCpu : kExtensionDevice),
                  py_int(0));
}

PyRef to_dlpack(PyObject* self, PyObject* args, PyObject* kwargs) {
  PyObject *stream = Py_None, *version = Py_None, *device = Py_None, *copy = Py_None;
  parse_args(args, kwargs, "|$OOOO:__dlpack__",
             {"stream", "max_version", "dl_device", "copy", nullptr}, &stream, &version, &device,
             &copy);
  const auto first_of = [](PyObject* pair) {
    return to_int64(PyRef::take(PySequence_GetItem(pair, 0)).get());
  };
  PYINTERP_CHECK_AS(Buffer, Py_IsNone(device) || first_of(device) == kCpu,
                    "a tensor exports to the CPU only");
  const bool protects = exports_a_copy(tensor_in(self));
  PYINTERP_CHECK_AS(Buffer, !protects || !Py_IsFalse(copy),
                    "the tensor is frozen and PyTorch could write to it, so it needs a copy");
  const bool copied = protects || is_true(copy);
  const Tensor tensor = copied ? readable_tensor_in(self).deep_copy() : readable_tensor_in(self);
  const bool writable = tensor.storage().mark_exported();
  if (!Py_IsNone(version) && first_of(version) >= 1) {
    Versioned managed{};
    managed.major = 1;
    if (!writable) managed.flags |= kReadOnly;
    if (copied) managed.flags |= kCopied;
    return to_capsule(tensor, managed);
  }
  PYINTERP_CHECK_AS(Buffer, writable,
                    "the tensor is frozen, and DLPack before 1.0 cannot say read-only");
  return to_capsule(tensor, Legacy{});
}

DType dtype_described(const Description& tensor) {
  for (int i = 0; i < kNumDTypes && tensor.lanes == 1; ++i) {
    const auto dtype = static_cast<DType>(i);
    if (kTypeCodes[i] == tensor.type_code && 8 * item_size(dtype) == tensor.bits) return dtype;
  }
  fail(ErrorKind::Type, "no tensor dtype matches DLPack's type code ", tensor.type_code, " with ",
       tensor.bits, " bits");
}

template <class Managed>
Tensor from_capsule(PyObject* capsule, bool must_copy) {
  auto* managed = static_cast<Managed*>(PyCapsule_GetPointer(capsule, Managed::kName));
  bool read_only = false;
  if constexpr (std::same_as<Managed, Versioned>) {
    PYINTERP_CHECK_AS(Buffer, managed->major == 1, "DLPack ", managed->major, " is not supported");
    read_only = managed->flags & kReadOnly;
    if (managed->flags & kCopied) must_copy = false;  // The producer has done it.
  }
  const Description& tensor = managed->tensor;
  PYINTERP_CHECK_AS(Buffer, tensor.device_type == kCpu,
                    "only CPU memory can be imported, and this is on DLPack's device type ",
                    tensor.device_type);
  const DType dtype = dtype_described(tensor);
  const IntSpan shape(tensor.shape, tensor.ndim);
  Dims strides =
      tensor.strides ? Dims(IntSpan(tensor.strides, tensor.ndim)) : contiguous_strides(shape);
  for (int64_t& stride : strides) stride *= item_size(dtype);
  ok(PyCapsule_SetName(capsule, Managed::kUsed));
  char* first = static_cast<char*>(tensor.data) + tensor.byte_offset;
  const Tensor view =
      borrow_tensor(first, dtype, shape, strides, read_only, run_deleter<Managed>, managed);
  return must_copy ? view.deep_copy() : view;
}

// `copy` is None or a bool. With `to_cpu`, a producer on another device is asked to transfer.
PyRef ask_for_capsule(PyObject* source, PyObject* copy, bool to_cpu) {
  PYINTERP_CHECK_AS(Type, ok(PyObject_HasAttrStringWithError(source, "__dlpack__")),
                    "from_dlpack needs an object with __dlpack__, not ", type_name(source));
  const PyRef method = PyRef::share(source).attr("__dlpack__");
  const PyRef kwargs = PyRef::take(Py_BuildValue("{s(ii)}", "max_version", 1, 0));
  if (!Py_IsNone(copy)) ok(PyDict_SetItemString(kwargs.get(), "copy", copy));
  if (to_cpu)
    ok(PyDict_SetItemString(kwargs.get(), "dl_device", py_tuple(py_int(kCpu), py_int(0)).get()));
  PyObject* capsule = PyObject_VectorcallDict(method.get(), nullptr, 0, kwargs.get());
  // The standard's way to meet a producer from before 1.0.
  if (capsule || !PyErr_ExceptionMatches(PyExc_TypeError)) return PyRef::take(capsule);
  PyErr_Clear();
  return method();
}

Tensor imported(PyObject* capsule, bool must_copy) {
  if (PyCapsule_IsValid(capsule, Versioned::kName))
    return from_capsule<Versioned>(capsule, must_copy);
  PYINTERP_CHECK(PyCapsule_IsValid(capsule, Legacy::kName),
                 "this is not a DLPack capsule, or it was already used");
  return from_capsule<Legacy>(capsule, must_copy);
}

PyRef from_dlpack(PyObject*, PyObject* args, PyObject* kwargs) {
  PyObject *source, *device = Py_None, *copy = Py_None;
  parse_args(args, kwargs, "O|$OO:from_dlpack", {"", "device", "copy", nullptr}, &source, &device,
             &copy);
  State& state = State::current();
  const bool to_cpu = !Py_IsNone(device);
  const Device target = to_cpu ? device_argument(state, device) : Device::CPU;
  PYINTERP_CHECK_AS(Buffer, target == Device::CPU,
                    "from_dlpack makes tensors on the CPU only, not on ", target);
  const bool must_copy = is_true(copy);
  if (is_tensor(state, source)) {
    const Tensor& tensor = readable_tensor_in(source);
    return new_tensor_object(state, must_copy ? tensor.deep_copy() : tensor.alias());
  }
  const PyRef capsule =
      PyCapsule_CheckExact(source) ? PyRef::share(source) : ask_for_capsule(source, copy, to_cpu);
  return new_tensor_object(state, imported(capsule.get(), must_copy));
}

}  // namespace

void add_dlpack(State& state, PyObject* module) {
  static PyMethodDef methods[] = {
      def_keywords<to_dlpack>("__dlpack__"), def<dlpack_device, 0>("__dlpack_device__"), {}};
  add_methods(state.objects.tensor_type, methods);
  static PyMethodDef functions[] = {
      def_keywords<from_dlpack>("from_dlpack",
                                "A tensor over the memory of an object that speaks DLPack."),
      {}};
  ok(PyModule_AddFunctions(module, functions));
}

}  // namespace pyinterp::python
