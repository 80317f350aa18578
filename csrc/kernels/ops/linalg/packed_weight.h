// What is made once from a frozen weight, for every interpreter, and kept with its storage.
#pragma once

#include "kernels/matmul_loops.h"
#include "pyinterp/tensor.h"

namespace pyinterp::nn {

/// The matrix that starts `offset` elements into `weight`. Unlike Tensor::data(), this does not ask
/// for the elements, so a packed copy can still stand in for them. Pass it to a Multiplier.
RightMatrix right_matrix(const Tensor& weight, int64_t offset, int64_t row_stride,
                         int64_t column_stride);

/// The panels of `gemm.b`, which lies in the frozen `storage`. They are made on first use. For each
/// packing, a storage keeps one layout of all its elements, and parts that add up to no more than
/// that. Any other layout gets null.
const void* kept_panels(const Gemm& gemm, Storage& storage, Packing packing);
/// Whether kept_panels would make them now.
bool must_make_panels(const Gemm& gemm, const Storage& storage, Packing packing);

/// The rows of a matrix that start at `offsets`, in elements from its first. An embedding that is
/// tied to a product is read this way, so that it is held once. Gives an undefined tensor if the
/// caller should read the elements itself.
Tensor look_up_rows(const Tensor& table, const Tensor& offsets);

/// A frozen tensor in another dtype, as a frozen one. Gives an undefined tensor if it is only part
/// of its storage.
Tensor kept_conversion(const Tensor& tensor, DType dtype);

}  // namespace pyinterp::nn
