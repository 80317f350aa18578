// The AutocastCPU layer: the matmul family runs in the thread's lower precision.
#include <algorithm>

#include "kernels/aten.h"
#include "kernels/builtin.h"
#include "kernels/ops/linalg/packed_weight.h"
#include "pyinterp/caller.h"

namespace pyinterp {
namespace {

bool is_eligible(const Tensor& tensor) {
  return tensor.device() == Device::CPU && is_floating(tensor.dtype()) &&
         tensor.dtype() != DType::Float64;
}

/// A frozen weight is converted once for the process, unless the caller would see the conversion.
Tensor lowered(const Tensor& tensor, DType dtype) {
  const auto is_unobserved = [](const Op* op) { return op->unobserved(); };
  const Op* const converters[] = {&aten::to,         &aten::_to_copy, &aten::copy_,
                                  &aten::empty_like, &aten::empty,    &aten::empty_strided};
  if (tensor.storage().frozen() && !tensor.subclass() &&
      std::ranges::all_of(converters, is_unobserved)) {
    if (Tensor kept = nn::kept_conversion(tensor, dtype); kept.defined()) return kept;
  }
  return aten::to(tensor, dtype);
}

Value in_lower_precision(const Operator& op, DispatchKeySet, Args args) {
  const ExcludeKeys inner_calls({DispatchKey::AutocastCPU});
  const DType lower = local_keys().autocast_dtype;
  std::vector<Value> cast;
  cast.reserve(args.size());
  for (const Value& arg : args) {
    const bool convert =
        arg.is_tensor() && is_eligible(arg.to_tensor()) && arg.to_tensor().dtype() != lower;
    cast.push_back(convert ? Value(lowered(arg.to_tensor(), lower)) : arg.borrowed());
  }
  return op.call(cast);
}

}  // namespace

PYINTERP_BUILTINS(m) {
  const auto kernel = make_kernel(in_lower_precision);
  for (const char* name :
       {"mm", "bmm", "addmm", "baddbmm", "matmul", "linear", "scaled_dot_product_attention",
        "conv1d", "conv1d.padding", "conv2d", "conv2d.padding", "conv3d", "conv3d.padding",
        "conv_transpose1d", "conv_transpose2d.input", "conv_transpose3d.input", "prelu"}) {
    m.impl(concat("aten::", name), DispatchKey::AutocastCPU, kernel);
  }
}

}  // namespace pyinterp
