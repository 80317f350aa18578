// How a C++ kernel that one interpreter has loaded for itself calls the kernel that it covers.
#pragma once

#include "pyinterp/operator.h"

namespace pyinterp {

/// Runs what would have run without the calling kernel, as `base` does in a Python override. It
/// takes one value for every argument of the schema. Call it on the thread that the kernel was
/// called on.
Value call_underneath_boxed(Args args);

/// `Tensor twice_relu(const Tensor& x) { return mul(call_underneath(x), 2); }`
template <class Result = Tensor, class... Ts>
Result call_underneath(const Ts&... args) {
  const std::array<Value, sizeof...(Ts)> boxed{box(args)...};
  return detail::unbox_result<Result>(call_underneath_boxed(boxed));
}

}  // namespace pyinterp
