// Affine quantisation, `x = (q - zero) * scale`, as PyTorch's quantisers spell it in a graph.
#pragma once

#include <functional>

#include "kernels/ops/nn_common.h"
#include "kernels/quantize_loops.h"

namespace pyinterp::nn {

/// Which scale and zero point each element has. In row-major order, `run` elements in a row share
/// one, and the lists repeat from their start when they end.
struct Affine {
  Tensor scales;
  Tensor zeros;  ///< Undefined for all 0.
  int64_t run;

  static Affine per_tensor(const Tensor& tensor, double scale, int64_t zero);
};

/// Throws unless `dtype` is uint8, int8, int16 or int32, and holds the limits that are given.
IntegerRange integer_range(DType dtype, std::optional<int64_t> lowest = {},
                           std::optional<int64_t> highest = {});

/// Whether the zero point is added before rounding to even, or after. Operators differ.
enum class AddZero : uint8_t { AfterRounding, BeforeRounding };

Tensor quantize(const Tensor& input, const Affine& affine, IntegerRange range, DType dtype,
                AddZero add_zero = AddZero::AfterRounding);
Tensor dequantize(const Tensor& input, const Affine& affine, DType dtype = DType::Float32);

/// How a scale and a zero point are chosen to cover an extent.
enum class Mapping : uint8_t {
  Asymmetric,           ///< The extent fills the range.
  Symmetric,            ///< Zero is in the middle, and the larger side fills half of the range.
  SymmetricNoClipping,  ///< Zero is in the middle, and both sides fit.
};
struct Choice {
  float scale, zero;
};
Choice choose_affine(Extent extent, Mapping mapping, IntegerRange range, float least_scale);

/// The scales and the zero points that `choose` gives for each `run` elements, both of `shape`.
std::tuple<Tensor, Tensor> choose_for_runs(const Tensor& input, int64_t run, IntSpan shape,
                                           DType scale_dtype, DType zero_dtype,
                                           const std::function<Choice(Extent)>& choose);

}  // namespace pyinterp::nn
