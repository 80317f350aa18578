// For operators that go through one dimension in order: scans, and the search for an extreme.
#pragma once

#include "kernels/copy.h"
#include "kernels/iterator/layout.h"
#include "pyinterp/caller.h"

namespace pyinterp {

/// A tensor as lines along one dimension, made dense and widened to float32, float64 or int64.
class Lines {
 public:
  /// With no `dim`, all the elements are one line.
  Lines(const Tensor& self, std::optional<int64_t> dim) : length_(self.numel()) {
    const DType dtype = self.dtype() == DType::Float64 ? DType::Float64
                        : is_floating(self.dtype())    ? DType::Float32
                                                       : DType::Int64;
    const int64_t along = dim ? wrap_dim(*dim, self.dim()) : 0;
    if (dim && self.dim() > 0) {
      length_ = self.size(along);
      step_ = checked_numel(self.shape().subspan(along + 1));
    }
    // Long steps would use one element of each cache line, so such lines are transposed first.
    transposed_ = step_ >= 64 && length_ >= 16;
    if (!transposed_) {
      values_ = contiguous(self, dtype);
      return;
    }
    Dims order{along};
    for (int64_t d = self.dim(); d-- > 0;) {
      if (d != along) order.push_back(d);
    }
    values_ = Tensor::empty_strided(self.shape(), dense_strides(self.shape(), order), dtype,
                                    self.device());
    copy_into(values_, self);
    step_ = 1;
  }

  DType dtype() const { return values_.dtype(); }
  int64_t length() const { return length_; }
  /// The distance between a line's elements, here and in a `blank`.
  int64_t step() const { return step_; }
  /// A new tensor of the same shape and layout.
  Tensor blank(DType dtype) const {
    if (!transposed_) return Tensor::empty(values_.shape(), dtype, values_.device());
    return Tensor::empty_strided(values_.shape(), values_.strides(), dtype, values_.device());
  }

  /// Calls `fn(values, first, index)` for the line that has that index and starts at
  /// `values[first]`.
  template <class Fn>
  void for_each(Fn fn) const {
    if (values_.is_meta()) return;
    const ReleaseGil unlocked(values_.numel());
    const auto run = [&](const auto* values) {
      for (int64_t slab = 0, index = 0; slab < values_.numel(); slab += length_ * step_) {
        for (int64_t i = 0; i < step_; ++i) fn(values, slab + i, index++);
      }
    };
    if (dtype() == DType::Float32) return run(values_.data<float>());
    if (dtype() == DType::Float64) return run(values_.data<double>());
    run(values_.data<int64_t>());
  }

 private:
  Tensor values_;
  int64_t length_;
  int64_t step_ = 1;
  bool transposed_;
};

}  // namespace pyinterp
