#include "kernels/adapters/lora_hook.h"

#include "dispatch/dispatcher.h"
#include "dispatch/table_changes.h"
#include "kernels/aten.h"
#include "kernels/inner_calls.h"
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

/// The dtype in which a precision lets a factor of `stored` be read.
DType dtype_to_read(DType stored, Precision precision) {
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

bool suits_loop(const LoraRows& loop, const Tensor& x, const Tensor& result) {
  for (const Tensor* tensor : {&x, &result}) {
    const bool is_plain = tensor->device() == Device::CPU && !tensor->subclass();
    if (!is_plain || tensor->dim() == 0 || real_dtype(tensor->dtype()) != DType::Float32) {
      return false;
    }
  }
  return loop.dtype != DType::Float64 && x.size(-1) == loop.inputs &&
         result.size(-1) == loop.outputs &&
         same_shape(x.shape().first(x.dim() - 1), result.shape().first(result.dim() - 1));
}

Tensor by_loop(const LoraRows& loop, const Tensor& x, const Tensor& result) {
  const Tensor input = contiguous(x, DType::Float32), sums = contiguous(result, DType::Float32);
  const Tensor total = Tensor::empty(result.shape(), DType::Float32);
  const int64_t rows = x.numel() / loop.inputs;
  const int64_t work = product({rows, loop.rank, loop.inputs + loop.outputs});
  const ReleaseGil unlocked(work / 8);
  constexpr int64_t kPieceRows = 32;
  parallel_for(ceil_div(rows, kPieceRows), work, [&](int64_t index) {
    const int64_t first = index * kPieceRows;
    LoraRows piece = loop;
    piece.rows = std::min(kPieceRows, rows - first);
    piece.x = input.data<float>() + first * loop.inputs;
    piece.result = sums.data<float>() + first * loop.outputs;
    piece.y = total.mutable_data<float>() + first * loop.outputs;
    lora_stub(Device::CPU, piece);
  });
  return total;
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

void LoraHook::run(const Operator&, Args args, Value& result) const {
  calls.fetch_add(1, std::memory_order_relaxed);
  const Tensor& x = args[input_].to_tensor();
  const Tensor& y = result.to_tensor();
  const Choice choice = choose();
  const Factors& factors = factors_[choice.factors];
  const bool takes_loop = !choice.is_observed && suits_loop(factors.loop, x, y);
  result = cast(takes_loop ? by_loop(factors.loop, x, y) : by_operators(x, y, factors), y.dtype());
}

LoraHook::Choice LoraHook::choose() const {
  const uint64_t changes = table_changes.load();
  const Module* module = calling_thread().module_scope.module;
  const Module* first = module_.load();
  if (!first && module_.compare_exchange_strong(first, module)) first = module;
  // A mode, autocast or a trace shows on any operator, and changes no table.
  const bool can_keep = first == module && !aten::add.observation().observed;
  if (const Choice kept = choice_.load(); can_keep && kept.table_changes == changes) return kept;

  const DType stored = update_.down.dtype(), dtype = dtype_to_read(stored, callers_precision());
  const Choice choice{changes,
                      dtype == stored        ? 0u
                      : dtype == DType::Int8 ? 1u
                                             : 2u,
                      is_observed()};
  Factors& factors = factors_[choice.factors];
  std::call_once(factors.made, [&] { make(factors, dtype); });
  if (can_keep) choice_ = choice;
  return choice;
}

void LoraHook::make(Factors& factors, DType dtype) const {
  factors.scales.assign(update_.down.size(0), static_cast<float>(update_.scale));
  if (dtype == DType::Int8) {
    factors.down = quantized_rows(update_.down, factors.down_steps);
    factors.up = quantized_rows(update_.up, factors.up_steps);
    for (size_t r = 0; r < factors.scales.size(); ++r) {
      factors.scales[r] *= factors.down_steps[r] * factors.up_steps[r];
    }
  } else {
    factors.down = cast(update_.down, dtype);
    factors.up = cast(update_.up, dtype);
  }
  factors.loop = {.dtype = dtype,
                  .inputs = factors.down.size(1),
                  .rank = factors.down.size(0),
                  .outputs = factors.up.size(1),
                  .down = factors.down.data(),
                  .up = factors.up.data(),
                  .scales = factors.scales.data(),
                  .gain = static_cast<const float*>(address(update_.gain)),
                  .shift = static_cast<const float*>(address(update_.shift))};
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
