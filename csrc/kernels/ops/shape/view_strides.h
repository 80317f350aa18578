// Which reshapes need no copy.
#pragma once

#include <optional>

#include "pyinterp/tensor.h"

namespace pyinterp {

/// `shape` with its one -1, if any, filled in. Throws unless it then has `numel` elements.
Dims infer_shape(IntSpan shape, int64_t numel);

/// The strides with which `self` can be viewed as `shape`, if any. `shape` is from infer_shape.
std::optional<Dims> view_strides(const Tensor& self, IntSpan shape);

}  // namespace pyinterp
