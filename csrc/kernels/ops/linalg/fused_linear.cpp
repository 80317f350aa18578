// A matmul with a weight and what follows it, for one caller or for many at once.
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
  // Here `linear` rounds the sums before it adds the bias.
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

  /// Makes the result from plain sums.
  void finish(float* sums) const {
    const int64_t n = result_.size(-1);
    Gemm gemm{DType::Float32, result_.numel() / n, n, 0};
    attach(gemm);
    const auto& stub = result_.dtype() == DType::Float32 ? finish_stub : finish_bfloat16_stub;
    stub(Device::CPU, gemm, {sums, n, 0, gemm.m, 0, n});
  }

 private:
  Tensor result_, bias_, residual_, gate_;
  Activation activation_;
};

/// Multiplies contiguous float32 rows. It ends in `output`, or else gives the plain sums.
Tensor multiply(const Tensor& rows, const Tensor& weight, WeightOrder order, Precision precision,
                User user, const Output* output = nullptr) {
  Gemm gemm = matmul_by(weight, order);
  gemm.m = rows.numel() / gemm.k;
  gemm.a = {rows.data(), gemm.k, 1};
  const ReleaseGil unlocked(product({gemm.m, gemm.n, gemm.k}) / 8);
  const Multiplier multiplier(gemm, weight, precision, std::nullopt, user);
  if (output && weight.dtype() == DType::Float32) {
    output->attach(gemm);
    multiplier(gemm);
    return output->result();
  }
  const Tensor sums = Tensor::empty(Dims{gemm.m, gemm.n}, DType::Float32);
  gemm.c = output_address(sums);
  gemm.c_stride = gemm.n;
  multiplier(gemm);
  if (output) output->finish(static_cast<float*>(gemm.c));
  return output ? output->result() : sums;
}

Tensor linear_for(User user, const Tensor& input, const Tensor& weight, WeightOrder order,
                  OptionalTensor bias, const Epilogue& epilogue, Precision precision) {
  if (!fits(input, weight, order, bias, epilogue)) return {};
  const Output output(input, weight.size(WeightAxes(order).out), bias, epilogue);
  return multiply(contiguous(input, DType::Float32), weight, order, precision, user, &output);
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
  return linear_for(User::Caller, input, weight, order, bias, epilogue, precision);
}

Tensor LinearPart::finish(const LinearCall& call) const {
  if (!sums) return tensor;
  const Output output(call.input, columns, call.bias, call.epilogue);
  output.finish(sums);
  return output.result();
}

std::vector<LinearPart> stacked_linear(std::span<const LinearCall* const> calls,
                                       const Tensor& weight, WeightOrder order,
                                       Precision precision) {
  if (calls.size() == 1) {
    const auto& [input, bias, epilogue] = *calls[0];
    return {{linear_for(User::Batch, input, weight, order, bias, epilogue, precision)}};
  }
  const WeightAxes axes(order);
  std::vector<LinearPart> parts(calls.size());
  int64_t elements = 0;
  for (size_t i = 0; i < calls.size(); ++i) {
    if (!fits_linear(*calls[i], weight, order)) continue;
    parts[i].columns = weight.size(axes.out);
    elements += calls[i]->input.numel();
  }
  if (elements == 0) return parts;

  const Tensor rows = Tensor::empty(Dims{elements}, DType::Float32);
  float* row = rows.mutable_data<float>();
  for (size_t i = 0; i < calls.size(); ++i) {
    if (parts[i].columns == 0) continue;
    const Tensor input = contiguous(calls[i]->input, DType::Float32);
    row = std::copy_n(input.data<float>(), input.numel(), row);
  }
  const Tensor sums = multiply(rows, weight, order, precision, User::Batch);
  float* first = sums.mutable_data<float>();
  for (size_t i = 0; i < calls.size(); ++i) {
    if (parts[i].columns == 0) continue;
    parts[i].tensor = sums;
    parts[i].sums = first;
    first += calls[i]->input.numel() / weight.size(axes.in) * parts[i].columns;
  }
  return parts;
}

}  // namespace pyinterp::nn
