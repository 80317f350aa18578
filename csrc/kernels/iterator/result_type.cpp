#include "pyinterp/tensor_iterator.h"

namespace pyinterp {
namespace {

using MaybeDType = std::optional<DType>;

/// A lower rank counts only if it brings a higher category: integer over bool, float over both.
MaybeDType combine_ranks(MaybeDType higher, MaybeDType lower) {
  if (!higher || !lower) return higher ? higher : lower;
  if (is_floating(*higher) && is_complex(*lower)) return promote_types(*higher, *lower);
  return category_of(*lower) > category_of(*higher) ? lower : higher;
}

}  // namespace

DType result_type(std::span<const Tensor* const> tensors) {
  PYINTERP_CHECK(!tensors.empty(), "type promotion needs at least one tensor");
  MaybeDType dimensioned, zero_dim, number;
  for (const Tensor* tensor : tensors) {
    const bool wrapped = tensor->is_wrapped_number();
    const DType dtype = wrapped && is_floating(tensor->dtype()) ? DType::Float32 : tensor->dtype();
    MaybeDType& rank = wrapped ? number : tensor->dim() == 0 ? zero_dim : dimensioned;
    rank = rank ? promote_types(*rank, dtype) : dtype;
  }
  return combine_ranks(dimensioned, combine_ranks(zero_dim, number)).value_or(DType::Bool);
}

}  // namespace pyinterp
