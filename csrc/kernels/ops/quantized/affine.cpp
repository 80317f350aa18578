#include "kernels/ops/quantized/affine.h"

#include <algorithm>
#include <cmath>

#include "kernels/iterator/layout.h"

namespace pyinterp::nn {

DEFINE_DISPATCH(quantize_stub);
DEFINE_DISPATCH(dequantize_stub);
DEFINE_DISPATCH(extent_stub);

namespace {

void check_parameters(const Tensor& input, const Affine& affine) {
  PYINTERP_CHECK(!affine.zeros.defined() || affine.zeros.numel() == affine.scales.numel(), "got ",
                 affine.scales.numel(), " scales and ", affine.zeros.numel(), " zero points");
  PYINTERP_CHECK(input.is_meta() || affine.scales.device() == Device::CPU,
                 "expected the scales on the CPU, got ", affine.scales.device());
  PYINTERP_CHECK(input.is_meta() || !affine.zeros.defined() || affine.zeros.device() == Device::CPU,
                 "expected the zero points on the CPU, got ", affine.zeros.device());
}

/// The input without gaps. With one scale the order of its elements is free, and so is kept.
Tensor packed_input(const Tensor& input, const Affine& affine, DType dtype) {
  if (affine.scales.numel() > 1) return contiguous(input, dtype);
  const Dims strides = preserved_strides(input);
  if (input.dtype() == dtype && same_shape(strides, input.strides())) return input;
  const Tensor copy = Tensor::empty_strided(input.shape(), strides, dtype, input.device());
  copy_into(copy, input);
  return copy;
}

/// Calls `body(first, scale, zero)` for each run of the input.
template <class Body>
void for_each_run(const Tensor& input, const Affine& affine, Body body) {
  if (input.is_meta() || input.numel() == 0) return;
  const Tensor scales = contiguous(affine.scales, DType::Float64);
  const Tensor zeros = contiguous_or_none(affine.zeros, DType::Float32);
  const ReleaseGil unlocked(input.numel());
  for (int64_t first = 0, i = 0; first < input.numel(); first += affine.run) {
    body(first, scales.data<double>()[i], zeros.defined() ? zeros.data<float>()[i] : 0);
    if (++i == scales.numel()) i = 0;
  }
}

}  // namespace

Affine Affine::per_tensor(const Tensor& tensor, double scale, int64_t zero) {
  return {Tensor::wrap_number(scale), Tensor::wrap_number(zero), tensor.numel()};
}

IntegerRange integer_range(DType dtype, std::optional<int64_t> lowest,
                           std::optional<int64_t> highest) {
  PYINTERP_CHECK_AS(NotImplemented, is_integer(dtype) && dtype != DType::Int64,
                    "quantised tensors are uint8, int8, int16 or int32, got ", dtype);
  const int64_t values = int64_t{1} << 8 * item_size(dtype);
  const int64_t least = dtype == DType::UInt8 ? 0 : -values / 2, most = least + values - 1;
  const IntegerRange range{lowest.value_or(least), highest.value_or(most)};
  PYINTERP_CHECK(least <= range.lowest && range.lowest <= range.highest && range.highest <= most,
                 "quant_min ", range.lowest, " and quant_max ", range.highest,
                 " must be in order, and fit in ", dtype);
  return range;
}

Tensor quantize(const Tensor& input, const Affine& affine, IntegerRange range, DType dtype,
                AddZero add_zero) {
  check_floating(input);
  check_parameters(input, affine);
  const Tensor x = packed_input(input, affine, DType::Float32);
  const Tensor out = Tensor::empty_strided(x.shape(), x.strides(), dtype, x.device());
  for_each_run(x, affine, [&](int64_t first, double scale, float zero) {
    const bool before = add_zero == AddZero::BeforeRounding;
    quantize_stub(Device::CPU, x.data<float>() + first, output_address(out, first), dtype,
                  affine.run,
                  {static_cast<float>(1 / scale), before ? zero : 0, before ? 0 : zero, range});
  });
  return out;
}

Tensor dequantize(const Tensor& input, const Affine& affine, DType dtype) {
  integer_range(input.dtype());
  PYINTERP_CHECK(is_floating(dtype), "cannot dequantise to ", dtype);
  check_parameters(input, affine);
  const Tensor x = packed_input(input, affine, input.dtype());
  const Tensor out = Tensor::empty_strided(x.shape(), x.strides(), DType::Float32, x.device());
  for_each_run(x, affine, [&](int64_t first, double scale, float zero) {
    dequantize_stub(Device::CPU, address(x, first), x.dtype(), out.mutable_data<float>() + first,
                    affine.run, static_cast<float>(scale), zero);
  });
  return cast(out, dtype);
}

Choice choose_affine(Extent extent, Mapping mapping, IntegerRange range, float least_scale) {
  const auto lowest = static_cast<float>(range.lowest), highest = static_cast<float>(range.highest);
  if (mapping == Mapping::Asymmetric) {
    const float scale =
        std::max((extent.greatest - extent.least) / (highest - lowest), least_scale);
    return {scale, std::clamp(lowest - std::nearbyint(extent.least / scale), lowest, highest)};
  }
  const float scale = mapping == Mapping::Symmetric
                          ? std::max(-extent.least, extent.greatest) / ((highest - lowest) / 2)
                          : std::max(extent.greatest / highest, extent.least / lowest);
  return {std::max(scale, least_scale), static_cast<float>((range.highest + range.lowest + 1) / 2)};
}

std::tuple<Tensor, Tensor> choose_for_runs(const Tensor& input, int64_t run, IntSpan shape,
                                           DType scale_dtype, DType zero_dtype,
                                           const std::function<Choice(Extent)>& choose) {
  check_floating(input);
  PYINTERP_CHECK(run > 0, "cannot choose a scale for no elements, in a tensor of ", input.shape());
  const Tensor x = contiguous(input, DType::Float32);
  const Tensor scales = Tensor::empty(shape, DType::Float32, x.device());
  const Tensor zeros = Tensor::empty(shape, DType::Float32, x.device());
  const ReleaseGil unlocked(x.numel());
  for (int64_t i = 0; !x.is_meta() && i < scales.numel(); ++i) {
    const Choice choice = choose(extent_stub(Device::CPU, x.data<float>() + i * run, run));
    scales.mutable_data<float>()[i] = choice.scale;
    zeros.mutable_data<float>()[i] = choice.zero;
  }
  return {cast(scales, scale_dtype), cast(zeros, zero_dtype)};
}

}  // namespace pyinterp::nn
