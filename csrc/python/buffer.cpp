// The buffer protocol, both ways and without a copy.
#include "python/buffer.h"

#include "python/tensor.h"

namespace pyinterp::python {
namespace {

static_assert(sizeof(Py_ssize_t) == sizeof(int64_t) && sizeof(long) == sizeof(int64_t));

// In the order of DType. The struct module has no letter for bfloat16.
constexpr const char* kFormats[] = {"?", "B", "b", "h", "i", "l", "e", nullptr, "f", "d", "Zf"};

DType dtype_of_buffer(const Py_buffer& view) {
  const std::string_view whole = view.format ? view.format : "B";
  std::string_view format = whole;
  const char native = std::endian::native == std::endian::little ? '<' : '>';
  if (format.size() > 1 && (format[0] == '@' || format[0] == '=' || format[0] == native)) {
    format.remove_prefix(1);
  }
  // These letters all name an integer whose size depends on the platform and on the prefix.
  if (format == "l" || format == "q" || format == "n") format = view.itemsize == 4 ? "i" : "l";
  for (int i = 0; i < kNumDTypes; ++i) {
    const auto dtype = static_cast<DType>(i);
    if (kFormats[i] && format == kFormats[i] && item_size(dtype) == view.itemsize) return dtype;
  }
  fail(ErrorKind::Type, "no tensor dtype matches the buffer format \"", whole, '"');
}

void release_view(void* view) {
  PyBuffer_Release(static_cast<Py_buffer*>(view));
  delete static_cast<Py_buffer*>(view);
}

PyRef from_buffer(PyObject*, PyArgs args) {
  std::unique_ptr<Py_buffer, void (*)(void*)> view(new Py_buffer{}, release_view);
  ok(PyObject_GetBuffer(args[0], view.get(), PyBUF_RECORDS_RO));
  const DType dtype = dtype_of_buffer(*view);
  const Dims shape(IntSpan(view->shape, view->ndim));
  Dims strides =
      view->strides ? Dims(IntSpan(view->strides, view->ndim)) : contiguous_strides(shape);
  if (!view->strides) {
    for (int64_t& stride : strides) stride *= view->itemsize;
  }
  Py_buffer* loan = view.release();
  return new_tensor_object(State::current(), borrow_tensor(loan->buf, dtype, shape, strides,
                                                           loan->readonly, release_view, loan));
}

bool asks(int flags, int what) { return (flags & what) == what; }

bool is_column_major(const Tensor& tensor) {
  int64_t expected = 1;
  for (int64_t d = 0; d < tensor.dim(); ++d) {
    if (tensor.size(d) != 1 && tensor.stride(d) != expected) return tensor.numel() == 0;
    expected *= tensor.size(d);
  }
  return true;
}

void check_order(const Tensor& tensor, int flags) {
  // A consumer that takes no strides assumes C's order.
  if (!asks(flags, PyBUF_STRIDES) || asks(flags, PyBUF_C_CONTIGUOUS))
    PYINTERP_CHECK_AS(Buffer, tensor.is_contiguous(), "the tensor is not contiguous");
  if (asks(flags, PyBUF_F_CONTIGUOUS))
    PYINTERP_CHECK_AS(Buffer, is_column_major(tensor), "the tensor is not in Fortran order");
  if (asks(flags, PyBUF_ANY_CONTIGUOUS)) {
    PYINTERP_CHECK_AS(Buffer, tensor.is_contiguous() || is_column_major(tensor),
                      "the tensor is not contiguous, in C's order or in Fortran's");
  }
}

struct Loan {
  std::shared_ptr<Interpreter> lender;
  void (*give_back)(void*);
  void* data;
  ~Loan() { lender->release(give_back, data); }
};

}  // namespace

Tensor borrow_tensor(void* data, DType dtype, IntSpan shape, IntSpan byte_strides, bool read_only,
                     void (*give_back)(void*), void* loan_data) {
  Interpreter& lender = Interpreter::current();
  std::unique_ptr<Loan> loan(new Loan{lender.shared_from_this(), give_back, loan_data});
  const int64_t item = item_size(dtype);
  const bool empty = checked_numel(shape) == 0;
  Dims strides = contiguous_strides(shape);
  int64_t nbytes = empty ? 0 : item;
  for (size_t i = 0; i < shape.size() && !empty; ++i) {
    const bool usable = byte_strides[i] >= 0 && byte_strides[i] % item == 0;
    PYINTERP_CHECK_AS(Value, usable || shape[i] == 1,
                      "a tensor cannot view memory with byte strides ", byte_strides,
                      ", which are negative or split an element; copy it first");
    if (usable) strides[i] = byte_strides[i] / item;
    nbytes += (shape[i] - 1) * byte_strides[i];
  }
  PYINTERP_CHECK_AS(Value, empty || reinterpret_cast<uintptr_t>(data) % item == 0,
                    "the memory is not aligned for ", dtype, "; copy it first");
  if (empty) return Tensor::empty(shape, dtype);
  const auto end_loan = [](void* ended) { delete static_cast<Loan*>(ended); };
  const bool outlives_lender = &lender == &Interpreter::main();
  Ref<Storage> storage =
      Storage::borrow(data, nbytes, Device::CPU, end_loan, loan.release(), outlives_lender);
  if (read_only) storage->forbid_writes();
  return Tensor::from_storage(std::move(storage), dtype, shape, strides);
}

bool exports_a_copy(const Tensor& tensor) {
  return tensor.storage().read_only() && PyRef::adopt(PyImport_GetModule(py_str("torch._C").get()));
}

int get_buffer(PyObject* self, Py_buffer* view, int flags) {
  view->obj = nullptr;
  return guarded([&] {
    PyRef owner = exports_a_copy(readable_tensor_in(self))
                      ? new_tensor_object(State::current(), tensor_in(self).deep_copy().freeze())
                      : PyRef::share(self);
    const Tensor& tensor = tensor_in(owner.get());
    const char* format = kFormats[static_cast<int>(tensor.dtype())];
    PYINTERP_CHECK_AS(Buffer, format, "the buffer protocol has no ", tensor.dtype(),
                      "; use DLPack, or convert the tensor");
    check_order(tensor, flags);
    const bool writable = tensor.storage().mark_exported();
    PYINTERP_CHECK_AS(Buffer, writable || !asks(flags, PyBUF_WRITABLE),
                      "the tensor is frozen (read-only)");

    const int64_t item = item_size(tensor.dtype());
    auto* strides = new Dims(tensor.strides());
    for (int64_t& stride : *strides)
      stride = static_cast<int64_t>(static_cast<uint64_t>(stride) * item);
    const bool shaped = asks(flags, PyBUF_ND);
    *view = {.buf = const_cast<void*>(tensor.data()),
             .obj = owner.release(),
             .len = tensor.numel() * item,
             .itemsize = item,
             .readonly = !writable,
             .ndim = shaped ? static_cast<int>(tensor.dim()) : 1,
             .format = asks(flags, PyBUF_FORMAT) ? const_cast<char*>(format) : nullptr,
             .shape = shaped ? const_cast<Py_ssize_t*>(tensor.shape().data()) : nullptr,
             .strides = asks(flags, PyBUF_STRIDES) ? strides->data() : nullptr,
             .suboffsets = nullptr,
             .internal = strides};
    return 0;
  });
}

void release_buffer(PyObject*, Py_buffer* view) { delete static_cast<Dims*>(view->internal); }

void add_buffers(State&, PyObject* module) {
  static PyMethodDef functions[] = {def<from_buffer, 1>("from_buffer"), {}};
  ok(PyModule_AddFunctions(module, functions));
}

}  // namespace pyinterp::python
