// A product with a weight and what follows it, for one caller or for many at once.
#include "kernels/ops/fused.h"
#include "kernels/ops/linalg/multiplier.h"
#include "kernels/ops/nn_common.h"

namespace pyinterp::nn {
namespace {

/// Which dimensions of the weight are k and n.
struct WeightAxes {
  explicit WeightAxes(WeightOrder order)
      : in(order == WeightOrder::Linear ? 1 : 0), out(order == WeightOrder::Linear ? 0 : 1) {}
  int in, out;
};

Dims result_shape(const Tensor& input, int64_t n) {
  Dims shape = input.shape();
  shape.back() = n;
  return shape;
}

bool fits(const Tensor& input, const Tensor& weight, WeightOrder order, OptionalTensor bias,
          const Epilogue& epilogue) {
  const DType dtype = weight.dtype();
  if (dtype != DType::Float32 && dtype != DType::BFloat16) return false;
  for (const OptionalTensor t : std::initializer_list<OptionalTensor>{
           input, weight, bias, epilogue.residual, epilogue.gate}) {
    if (t && (t->dtype() != dtype || t->device() != Device::CPU || t->subclass())) return false;
  }
  const WeightAxes axes(order);
  if (input.dim() == 0 || input.numel() == 0 || weight.dim() != 2 || weight.numel() == 0 ||
      input.size(-1) != weight.size(axes.in)) {
    return false;
  }
  const Dims shape = result_shape(input, weight.size(axes.out));
  if (bias && !same_shape(bias->shape(), Dims{shape.back()})) return false;
  for (const OptionalTensor t : {epilogue.residual, epilogue.gate}) {
    if (t && !same_shape(t->shape(), shape)) return false;
  }
  // Here `linear` rounds the product before it adds the bias.
  const bool adds_bias_apart =
      bias && input.dim() != 2 && !(input.is_contiguous() && bias->is_contiguous());
  return dtype == DType::Float32 || !adds_bias_apart;
}

/// One caller's result, and the operands of what follows its sums.
class Output {
 public:
  Output(const Tensor& input, int64_t n, OptionalTensor bias, const Epilogue& epilogue)
      : result_(Tensor::empty(result_shape(input, n), input.dtype())),
        bias_(contiguous_or_none(bias, input.dtype())),
        residual_(contiguous_or_none(epilogue.residual, input.dtype())),
        gate_(contiguous_or_none(epilogue.gate, input.dtype())),
        activation_(epilogue.activation) {}

  const Tensor& result() const { return result_; }

  /// Makes `gemm` end in this output.
  void attach(Gemm& gemm) const {
    gemm.c = output_address(result_);
    gemm.c_stride = gemm.addend_stride = gemm.n;
    gemm.bias = address(bias_);
    gemm.addend = address(residual_);
    gemm.activation = activation_;
    gemm.gate = address(gate_);
  }

  /// Makes the result from plain sums, and returns the end of those that it used.
  float* finish(float* sums) const {
    const int64_t n = result_.size(-1);
    Gemm gemm{DType::Float32, result_.numel() / n, n, 0};
    attach(gemm);
    const auto& stub = result_.dtype() == DType::Float32 ? finish_stub : finish_bfloat16_stub;
    stub(Device::CPU, gemm, {sums, n, 0, gemm.m, 0, n});
    return sums + result_.numel();
  }

 private:
  Tensor result_, bias_, residual_, gate_;
  Activation activation_;
};

/// Runs one product over the contiguous float32 rows of all the outputs, in the same order.
void multiply_into(std::span<const Output> outputs, const Tensor& rows, const Tensor& weight,
                   WeightOrder order, Precision precision, User user) {
  Gemm gemm = matmul_by(weight, order);
  gemm.m = rows.numel() / gemm.k;
  gemm.a = {rows.data(), gemm.k, 1};
  const ReleaseGil unlocked(product({gemm.m, gemm.n, gemm.k}) / 8);
  const Multiplier multiplier(gemm, weight, precision, std::nullopt, user);
  if (outputs.size() == 1 && weight.dtype() == DType::Float32) {
    outputs[0].attach(gemm);
    return multiplier(gemm);
  }
  const Scratch scratch(product({gemm.m, gemm.n, sizeof(float)}));
  float* sums = scratch.data<float>();
  gemm.c = sums;
  gemm.c_stride = gemm.n;
  multiplier(gemm);
  for (const Output& output : outputs) sums = output.finish(sums);
}

}  // namespace

bool fits_linear(const LinearCall& call, const Tensor& weight, WeightOrder order) {
  return fits(call.input, weight, order, call.bias, call.epilogue);
}

bool is_packed(const Tensor& weight, WeightOrder order, Precision precision) {
  return Multiplier::is_ready(matmul_by(weight, order), weight, precision);
}

Tensor fused_linear(const Tensor& input, const Tensor& weight, WeightOrder order,
                    OptionalTensor bias, const Epilogue& epilogue, Precision precision) {
  if (!fits(input, weight, order, bias, epilogue)) return {};
  const WeightAxes axes(order);
  const Output output(input, weight.size(axes.out), bias, epilogue);
  multiply_into({&output, 1}, contiguous(input, DType::Float32), weight, order, precision,
                User::Caller);
  return output.result();
}

std::vector<Tensor> stacked_linear(std::span<const LinearCall> calls, const Tensor& weight,
                                   WeightOrder order, Precision precision) {
  const WeightAxes axes(order);
  std::vector<Tensor> results(calls.size());
  std::vector<Output> outputs;
  int64_t elements = 0;
  for (size_t i = 0; i < calls.size(); ++i) {
    const LinearCall& call = calls[i];
    if (!fits_linear(call, weight, order)) continue;
    results[i] =
        outputs.emplace_back(call.input, weight.size(axes.out), call.bias, call.epilogue).result();
    elements += call.input.numel();
  }
  if (outputs.empty()) return results;

  const Tensor rows = Tensor::empty(Dims{elements}, DType::Float32);
  int64_t filled = 0;
  for (size_t i = 0; i < calls.size(); ++i) {
    if (!results[i].defined()) continue;
    const Tensor& input = calls[i].input;
    copy_into(rows.as_strided(input.shape(), contiguous_strides(input.shape()), filled), input);
    filled += input.numel();
  }
  multiply_into(outputs, rows, weight, order, precision, User::Batch);
  return results;
}

}  // namespace pyinterp::nn
