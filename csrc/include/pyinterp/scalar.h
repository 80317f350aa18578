// A Python number: a bool, an integer or a float.
#pragma once

#include <type_traits>

#include "pyinterp/dtype.h"

namespace pyinterp {

class Scalar {
 public:
  Scalar(bool value) : dtype_(DType::Bool), integer_(value) {}
  template <std::integral T>
  Scalar(T value) : dtype_(DType::Int64), integer_(static_cast<int64_t>(value)) {}
  Scalar(double value) : dtype_(DType::Float64), real_(value) {}

  /// Bool, Int64 or Float64.
  DType dtype() const { return dtype_; }
  bool is_floating() const { return dtype_ == DType::Float64; }

  /// Converts as a C cast does, without a range check.
  template <class T>
  T to() const {
    if constexpr (std::is_class_v<T>) {
      return T(to<float>());
    } else {
      return is_floating() ? static_cast<T>(real_) : static_cast<T>(integer_);
    }
  }
  /// Throws if `dtype` cannot hold the value, by ATen's rule.
  void check_fits(DType dtype) const;

 private:
  DType dtype_;
  union {
    int64_t integer_;
    double real_;
  };
};

void append(std::string& out, const Scalar& scalar);

}  // namespace pyinterp
