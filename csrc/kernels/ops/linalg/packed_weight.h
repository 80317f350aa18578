// Frozen weights are packed for the matrix product once, for every interpreter.
#pragma once

#include "kernels/nn_loops.h"
#include "pyinterp/tensor.h"

namespace pyinterp::nn {

/// Whether a (k, n) view of this tensor is one to keep packed.
bool keeps_packed(const Tensor& weight, int64_t k, int64_t n);

/// Sets `gemm.packed_b` if `gemm.b`, which lies in `weight`, has a packed copy or can be given one.
/// A storage never has more packed elements than its own, so a second layout goes without.
void use_packed(Gemm& gemm, const Tensor& weight);

}  // namespace pyinterp::nn
