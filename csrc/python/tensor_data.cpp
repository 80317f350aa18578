// Between tensors and Python numbers: tensor(), tolist() and item().
#include "kernels/aten.h"
#include "pyinterp/caller.h"
#include "python/constants.h"
#include "python/convert.h"

namespace pyinterp::python {
namespace {

// Flattens nested sequences. The first element at each depth sets that dimension's size.
class Flattener {
 public:
  explicit Flattener(State& state) : state_(state) {}

  void read(PyObject* data, size_t depth) {
    if (PyFloat_Check(data) || PyLong_Check(data) || PyComplex_Check(data)) return add(data, depth);
    if (is_tensor(state_, data)) {
      promote(tensor_in(data).dtype());
      from_tensor_ = numbers.size() + tensor_in(data).numel();
    }
    if (!PyList_Check(data) && !PyTuple_Check(data) && !PyRange_Check(data)) {
      PYINTERP_CHECK_AS(Type, ok(PyObject_HasAttrStringWithError(data, "tolist")),
                        "a tensor holds numbers, not ", type_name(data));
      const PyRef plain = PyRef::share(data).attr("tolist")();
      return PyList_Check(plain.get()) ? read(plain.get(), depth) : add(plain.get(), depth);
    }
    PYINTERP_CHECK_AS(Value, depth < kMaxDims, "a tensor is limited to ", kMaxDims, " dimensions");
    const PyRef items = PyRef::take(PySequence_Tuple(data));
    const int64_t size = PyTuple_GET_SIZE(items.get());
    if (depth == shape.size() && numbers.empty()) shape.push_back(size);
    PYINTERP_CHECK_AS(Value, depth < shape.size(), "expected a number at dimension ", depth,
                      ", got a sequence");
    PYINTERP_CHECK_AS(Value, shape[depth] == size, "expected a sequence of length ", shape[depth],
                      " at dimension ", depth, ", got ", size);
    for (PyObject* item : tuple_items(items.get())) read(item, depth + 1);
  }

  Dims shape;
  std::vector<Scalar> numbers;
  /// It ends at the last complex number, whose real part is in `numbers`.
  std::vector<float> imaginary;
  std::optional<DType> inferred;

 private:
  void add(PyObject* object, size_t depth) {
    PYINTERP_CHECK_AS(Value, depth == shape.size(), "expected a sequence at dimension ", depth,
                      ", got a number");
    if (PyComplex_Check(object)) {
      imaginary.resize(numbers.size());
      imaginary.push_back(static_cast<float>(PyComplex_ImagAsDouble(object)));
      numbers.emplace_back(PyComplex_RealAsDouble(object));
      return promote(DType::Complex64);
    }
    const Value number = plain_number(object);
    PYINTERP_CHECK_AS(Type, number.is_number(), "a tensor holds numbers, not ", type_name(object));
    numbers.push_back(number.to_scalar());
    if (from_tensor_ < numbers.size()) {
      promote(numbers.back().is_floating() ? DType::Float32 : numbers.back().dtype());
    }
  }
  void promote(DType dtype) { inferred = promote_types(inferred.value_or(dtype), dtype); }

  State& state_;
  /// Numbers up to this one came from a tensor, whose dtype counts instead of their own.
  size_t from_tensor_ = 0;
};

PyRef tensor(PyObject*, PyObject* args, PyObject* kwargs) {
  PyObject *data, *requested = Py_None;
  parse_args(args, kwargs, "O|O:tensor", {"data", "dtype", nullptr}, &data, &requested);
  State& state = State::current();
  Flattener flat(state);
  flat.read(data, 0);
  const DType dtype = Py_IsNone(requested) ? flat.inferred.value_or(DType::Float32)
                                           : dtype_argument(state, requested);
  Tensor result = Tensor::empty(flat.shape, dtype);
  PYINTERP_CHECK_AS(Value, result.numel() == std::ssize(flat.numbers), "the data is ragged");
  if (is_complex(dtype)) {
    flat.imaginary.resize(flat.numbers.size());
    for (size_t i = 0; i < flat.numbers.size(); ++i)
      result.mutable_data<Complex64>()[i] = {flat.numbers[i].to<float>(), flat.imaginary[i]};
    return new_tensor_object(state, std::move(result));
  }
  PYINTERP_CHECK_AS(Type, flat.imaginary.empty(), dtype, " cannot hold a complex number");
  visit_dtype(dtype, [&]<class T>() {
    T* out = result.mutable_data<T>();
    for (const Scalar& number : flat.numbers) {
      if (is_integer(dtype)) number.check_fits(dtype);
      *out++ = number.to<T>();
    }
  });
  return new_tensor_object(state, std::move(result));
}

template <class T>
PyRef nested_list(const T* data, IntSpan shape, IntSpan strides) {
  if (shape.empty()) {
    if constexpr (std::same_as<T, bool>) {
      return py_bool(*reinterpret_cast<const uint8_t*>(data));
    } else if constexpr (std::integral<T>) {
      return py_int(*data);
    } else if constexpr (std::same_as<T, Complex64>) {
      return PyRef::take(PyComplex_FromDoubles(data->real, data->imag));
    } else {
      return number_object(static_cast<double>(*data));
    }
  }
  PyRef list = PyRef::take(PyList_New(shape[0]));
  for (int64_t i = 0; i < shape[0]; ++i) {
    PyList_SET_ITEM(
        list.get(), i,
        nested_list(data + i * strides[0], shape.subspan(1), strides.subspan(1)).release());
  }
  return list;
}

PyRef tolist(PyObject* self, PyArgs) {
  const Tensor cpu = tensor_in(self).device() == Device::PrivateUse1
                         ? aten::_to_copy(tensor_in(self), std::nullopt, std::nullopt, Device::CPU)
                         : readable_tensor_in(self);
  PYINTERP_CHECK(cpu.device() == Device::CPU, "aten::_to_copy did not return a CPU tensor");
  // An empty tensor's strides may point anywhere.
  const Dims strides = cpu.numel() ? Dims(cpu.strides()) : Dims(cpu.dim());
  if (is_complex(cpu.dtype())) return nested_list(cpu.data<Complex64>(), cpu.shape(), strides);
  return visit_dtype(cpu.dtype(),
                     [&]<class T>() { return nested_list(cpu.data<T>(), cpu.shape(), strides); });
}

PyRef item(PyObject* self, PyArgs) {
  const Value tensor = tensor_value(State::current(), self);
  const int64_t count = tensor.to_tensor().numel();
  PYINTERP_CHECK(count == 1, "a tensor with ", count, " elements is not a single number");
  const Value number = aten::_local_scalar_dense.call<Value>(tensor);
  return number.is_tensor() ? number_object(number.to_tensor()) : number_object(number.to_scalar());
}

// For the constants of a program. A Python complex would cross as a pickle.
PyRef complex_constant(PyObject*, PyArgs args) {
  return new_tensor_object(State::current(), wrap_complex(args[0]).freeze());
}

void seed(PyObject*, PyArgs args) {
  const uint64_t value = PyLong_AsUnsignedLongLongMask(args[0]);
  if (PyErr_Occurred()) throw_python_error();
  manual_seed(value);
}

}  // namespace

void add_tensor_data(State& state, PyObject* module) {
  static PyMethodDef methods[] = {def<tolist, 0>("tolist"), def<item, 0>("item"), {}};
  add_methods(state.objects.tensor_type, methods);
  static PyMethodDef functions[] = {
      def_keywords<tensor>("tensor"),
      def<complex_constant, 1>("complex_constant"),
      def<seed, 1>("manual_seed", "Seed this interpreter's random generator."),
      {}};
  ok(PyModule_AddFunctions(module, functions));
}

}  // namespace pyinterp::python
