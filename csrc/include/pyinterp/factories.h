// Making CPU tensors in C++. None of these goes through the dispatcher.
//
//   zeros({2, 3})    full({4}, 0.5)    tensor<int64_t>({5, 6, 7}, {1, 3})    tensor(samples, {n,
//   80})
#pragma once

#include <algorithm>
#include <functional>
#include <ranges>

#include "pyinterp/tensor.h"

namespace pyinterp {

/// Its elements are not initialised.
inline Tensor empty(const Dims& shape, DType dtype = DType::Float32) {
  return Tensor::empty(shape, dtype);
}
Tensor full(const Dims& shape, Scalar value, DType dtype = DType::Float32);
inline Tensor zeros(const Dims& shape, DType dtype = DType::Float32) {
  return full(shape, 0, dtype);
}
inline Tensor ones(const Dims& shape, DType dtype = DType::Float32) {
  return full(shape, 1, dtype);
}

/// A contiguous view of the caller's memory. `release` runs, on any thread, once nothing uses it.
Tensor from_blob(void* data, const Dims& shape, DType dtype, std::function<void()> release = {});

/// A copy of `values`, whose type gives the dtype. With no `shape` it has one dimension.
template <std::ranges::sized_range Values>
Tensor tensor(const Values& values, const std::optional<Dims>& shape = {}) {
  using T = std::ranges::range_value_t<Values>;
  const auto count = static_cast<int64_t>(std::ranges::size(values));
  const Tensor result = Tensor::empty(shape.value_or(Dims{count}), dtype_of<T>);
  PYINTERP_CHECK_AS(Value, result.numel() == count, "a tensor of shape ", result.shape(), " has ",
                    result.numel(), " elements, not ", count);
  std::ranges::copy(values, result.mutable_data<T>());
  return result;
}
template <std::ranges::sized_range Values>
Tensor tensor(const Values& values, std::initializer_list<int64_t> shape) {
  return tensor(values, Dims(shape));
}
template <class T>
Tensor tensor(std::initializer_list<T> values, std::initializer_list<int64_t> shape) {
  return tensor(std::span(values), Dims(shape));
}
template <class T>
Tensor tensor(std::initializer_list<T> values) {
  return tensor(std::span(values));
}

}  // namespace pyinterp
