#include "kernels/adapters/lora_hook.h"

#include "dispatch/dispatcher.h"
#include "kernels/aten.h"
#include "kernels/inner_calls.h"
#include "kernels/lora_loops.h"
#include "kernels/ops/linalg/precision.h"
#include "kernels/ops/nn_common.h"
#include "kernels/parallel.h"

namespace pyinterp::nn {

DEFINE_DISPATCH(lora_stub);
DEFINE_DISPATCH(quantize_factor_stub);

namespace {

/// Whether the caller has a handler, mode or trace on any call that `by_operators` makes (law 4).
bool is_observed() {
  static const auto& skipped = *[] {
    auto* operators = new std::vector<const Op*>;
    for (const char* name : {"aten::linear", "aten::add.Tensor", "aten::mul.Tensor"}) {
      add_reach(name, *operators);
    }
    return operators;
  }();
  return std::ranges::any_of(skipped, [](const Op* op) { return op->observation().observed; });
}

/// Unlike an Observation, this looks past handlers and modes, whose calls reach the precision too.
Precision callers_precision() {
  static const Operator& mm = **new auto(find_operator("aten::mm"));
  for (const Table::Candidate& candidate : table_for(calling_thread(), mm).candidates) {
    const uint8_t variant = candidate.registration->variant;
    if (variant) return precision_of_variant(variant);
  }
  return Precision::Full;
}

/// The dtype in which the caller's precision lets a factor of `stored` be read.
DType dtype_to_read(DType stored) {
  const Precision precision = callers_precision();
  if (precision == Precision::Full || stored == DType::Float64) return stored;
  if (precision != Precision::BFloat16) return DType::Int8;
  return stored == DType::Float32 ? DType::BFloat16 : stored;
}

/// `steps` gets what one unit of each row is worth.
Tensor quantized_rows(const Tensor& factor, std::vector<float>& steps) {
  steps.resize(factor.size(0));
  const Tensor from = contiguous(factor, DType::Float32);
  const Tensor to = Tensor::empty(factor.shape(), DType::Int8);
  const int64_t count = factor.size(1);
  for (int64_t r = 0; r < factor.size(0); ++r) {
    steps[r] = quantize_factor_stub(Device::CPU, from.data<float>() + r * count, count,
                                    to.mutable_data<int8_t>() + r * count);
  }
  return to;
}

/// A copy that is not frozen, so that the caller's precision does not round it a second time.
Tensor widened_copy(const Tensor& factor, const std::vector<float>& steps, DType dtype) {
  const Tensor copy = Tensor::empty(factor.shape(), dtype);
  copy_into(copy, factor);
  float* element = copy.mutable_data<float>();
  for (const float step : steps) {
    for (int64_t j = copy.size(1); j > 0; --j) *element++ *= step;
  }
  return copy;
}

const float* floats_or_null(const Tensor& vector) {
  return static_cast<const float*>(address(vector));
}

}  // namespace

LoraHook::LoraHook(size_t input, LoraUpdate update) : input_(input), update_(std::move(update)) {
  const auto& [down, up, scale, gain, shift] = update_;
  const auto is_dense = [](const Tensor& tensor, int64_t dims, DType dtype) {
    return tensor.dim() == dims && tensor.dtype() == dtype && tensor.device() == Device::CPU &&
           tensor.is_contiguous() && tensor.numel() > 0;
  };
  const DType dtype = down.dtype();
  bool fits = is_floating(dtype) && is_dense(down, 2, dtype) && is_dense(up, 2, dtype) &&
              down.size(0) == up.size(0);
  for (const Tensor& vector : {gain, shift}) {
    if (!fits || !vector.defined()) continue;
    fits = is_dense(vector, 1, real_dtype(dtype)) && vector.numel() == up.size(1);
  }
  PYINTERP_CHECK_AS(Value, fits, "the parts of a LoRA update do not fit each other");
}

const LoraHook::Factors& LoraHook::factors_in(DType dtype) const {
  const bool is_given = dtype == update_.down.dtype();
  Factors& factors = is_given ? as_given_ : dtype == DType::Int8 ? int8_ : bfloat16_;
  std::call_once(factors.made, [&] {
    factors.scales.assign(update_.down.size(0), static_cast<float>(update_.scale));
    if (dtype != DType::Int8) {
      factors.down = cast(update_.down, dtype);
      factors.up = cast(update_.up, dtype);
      return;
    }
    factors.down = quantized_rows(update_.down, factors.down_steps);
    factors.up = quantized_rows(update_.up, factors.up_steps);
    for (size_t r = 0; r < factors.scales.size(); ++r) {
      factors.scales[r] *= factors.down_steps[r] * factors.up_steps[r];
    }
  });
  return factors;
}

void LoraHook::run(const Operator&, Args args, Value& result) const {
  calls.fetch_add(1, std::memory_order_relaxed);
  const Tensor& x = args[input_].to_tensor();
  const Tensor& y = result.to_tensor();
  const Factors& factors = factors_in(dtype_to_read(update_.down.dtype()));
  const Tensor total =
      suits_loop(x, y) && !is_observed() ? fused(x, y, factors) : by_operators(x, y, factors);
  result = cast(total, y.dtype());
}

bool LoraHook::suits_loop(const Tensor& x, const Tensor& result) const {
  for (const Tensor* tensor : {&x, &result, &update_.down}) {
    const bool is_plain = tensor->device() == Device::CPU && !tensor->subclass();
    if (!is_plain || tensor->dim() == 0 || real_dtype(tensor->dtype()) != DType::Float32) {
      return false;
    }
  }
  return x.size(-1) == update_.down.size(1) && result.size(-1) == update_.up.size(1) &&
         same_shape(x.shape().first(x.dim() - 1), result.shape().first(result.dim() - 1));
}

Tensor LoraHook::fused(const Tensor& x, const Tensor& result, const Factors& factors) const {
  const Tensor input = contiguous(x, DType::Float32), sums = contiguous(result, DType::Float32);
  const Tensor total = Tensor::empty(result.shape(), DType::Float32);
  const int64_t rank = factors.down.size(0), inputs = x.size(-1), outputs = result.size(-1);
  const int64_t rows = x.numel() / inputs;
  constexpr int64_t kPieceRows = 32;
  const auto update_piece = [&](int64_t piece) {
    const int64_t first = piece * kPieceRows;
    lora_stub(Device::CPU, {.dtype = factors.down.dtype(),
                            .rows = std::min(kPieceRows, rows - first),
                            .inputs = inputs,
                            .rank = rank,
                            .outputs = outputs,
                            .down = factors.down.data(),
                            .up = factors.up.data(),
                            .scales = factors.scales.data(),
                            .gain = floats_or_null(update_.gain),
                            .shift = floats_or_null(update_.shift),
                            .x = input.data<float>() + first * inputs,
                            .result = sums.data<float>() + first * outputs,
                            .y = total.mutable_data<float>() + first * outputs});
  };
  const int64_t work = product({rows, rank, inputs + outputs});
  const ReleaseGil unlocked(work / 8);
  parallel_for(ceil_div(rows, kPieceRows), work, update_piece);
  return total;
}

Tensor LoraHook::by_operators(const Tensor& x, const Tensor& result, const Factors& factors) const {
  const DType dtype = real_dtype(update_.down.dtype());
  const Tensor down = widened_copy(factors.down, factors.down_steps, dtype);
  const Tensor up = moved_dim(widened_copy(factors.up, factors.up_steps, dtype), 0, 1);
  const Tensor change = aten::linear(aten::linear(cast(x, dtype), down), up);
  Tensor total = aten::add(result, change, Scalar(update_.scale));
  if (update_.gain.defined()) total = aten::mul(total, update_.gain);
  return update_.shift.defined() ? aten::add(total, update_.shift) : total;
}

}  // namespace pyinterp::nn
