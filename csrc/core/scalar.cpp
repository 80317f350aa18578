#include "pyinterp/scalar.h"

#include <cmath>
#include <limits>

namespace pyinterp {

void Scalar::check_fits(DType dtype) const {
  const DType part = is_complex(dtype) ? DType::Float32 : dtype;
  const bool fits = visit_dtype(part, [&]<class T>() {
    using Limits = std::numeric_limits<T>;
    const double real = to<double>();
    if constexpr (std::same_as<T, bool>) {
      return true;
    } else if constexpr (std::same_as<T, Half>) {
      return !std::isfinite(real) || std::abs(real) <= 65504;
    } else if constexpr (std::same_as<T, BFloat16>) {
      return !std::isfinite(real) || std::abs(real) <= 0x1.fep127;
    } else if constexpr (std::floating_point<T>) {
      return !std::isfinite(real) || std::abs(real) <= Limits::max();
    } else if (is_floating()) {
      return real >= Limits::min() && real <= static_cast<double>(Limits::max()) && real < 0x1p63;
    } else {
      // A negative number wraps around in an unsigned type.
      const int64_t lowest = Limits::is_signed ? Limits::min() : -int64_t{Limits::max()};
      return integer_ >= lowest && integer_ <= Limits::max();
    }
  });
  PYINTERP_CHECK(fits, "value ", *this, " cannot be converted to ", dtype, " without overflow");
}

void append(std::string& out, const Scalar& scalar) {
  if (scalar.is_floating()) {
    append(out, scalar.to<double>());
  } else if (scalar.dtype() == DType::Bool) {
    out += scalar.to<bool>() ? "True" : "False";
  } else {
    append(out, scalar.to<int64_t>());
  }
}

}  // namespace pyinterp
