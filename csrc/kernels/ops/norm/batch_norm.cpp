// batch_norm, instance_norm and group_norm, which scale and shift each channel.
#include <cmath>

#include "kernels/aten.h"
#include "kernels/memory_format.h"
#include "kernels/ops/conv/window.h"
#include "kernels/ops/norm/norm.h"

namespace pyinterp::nn {
namespace {

using Values = std::vector<double>;

void check_channels(const Tensor& input) {
  check_floating(input);
  PYINTERP_CHECK(input.dim() >= 2, "expected (batch, channels, ...), got ", input.shape());
}

/// `(x - mean) * scale + shift`, for a contiguous x of (outer, channels, inner).
Tensor affine(const Tensor& x, int64_t inner, const Values& mean, const Values& scale,
              const Values& shift) {
  const DType dtype = x.dtype();
  const Tensor y = Tensor::empty(x.shape(), dtype);
  if (y.numel() == 0) return y;
  const auto channels = static_cast<int64_t>(mean.size());
  const Tensor m = tensor_of(mean, dtype), a = tensor_of(scale, dtype), b = tensor_of(shift, dtype);
  const ReleaseGil unlocked(x.numel());
  channel_affine_stub(Device::CPU, {dtype, x.numel() / channels / inner, channels, inner, x.data(),
                                    m.data(), a.data(), b.data(), output_address(y)});
  return y;
}

/// Moves a running statistic towards `values * factor`.
void update(OptionalTensor running, const Values& values, double factor, double momentum) {
  if (!running) return;
  Values next = values_of(running, running->numel(), 0);
  for (size_t c = 0; c < next.size(); ++c) next[c] += momentum * (values[c] * factor - next[c]);
  copy_into(*running, tensor_of(next, running->dtype()));
}

Normalised native_batch_norm(const Tensor& input, OptionalTensor weight, OptionalTensor bias,
                             OptionalTensor running_mean, OptionalTensor running_var, bool training,
                             double momentum, double eps) {
  check_channels(input);
  const int64_t channels = input.size(1), inner = product(input.shape().subspan(2));
  const DType saved = check_parameters(input, Dims{channels},
                                       {{"weight", weight},
                                        {"bias", bias},
                                        {"running_mean", running_mean},
                                        {"running_var", running_var}});
  PYINTERP_CHECK(training || (running_mean && running_var),
                 "running_mean and running_var are required outside training");
  PYINTERP_CHECK(!training || input.numel() > 0, "cannot take statistics of ", input.shape());
  const auto blank = [&] {
    return Tensor::empty(Dims{training * channels}, saved, input.device());
  };
  const bool last = !training && has_channels_last(input);
  if (input.is_meta()) {
    const Dims strides =
        format_strides(input.shape(), last ? suggested_format(input) : MemoryFormat::Contiguous);
    return {Tensor::empty_strided(input.shape(), strides, input.dtype(), Device::Meta), blank(),
            blank()};
  }

  const DType dtype = real_dtype(input.dtype());

  const Tensor x = last ? to_pixels(input, dtype) : contiguous(input, dtype);
  Values mean = values_of(running_mean, channels, 0),
         variance = values_of(running_var, channels, 1);
  if (training) {
    for (int64_t c = 0; c < channels; ++c) {
      const Moments moments = moments_stub(Device::CPU, dtype, address(x, c * inner), x.size(0),
                                           inner, channels * inner);
      mean[c] = moments.mean;
      variance[c] = moments.variance;
    }
    const auto count = static_cast<double>(x.size(0) * inner);
    update(running_mean, mean, 1, momentum);
    update(running_var, variance, count / (count - 1), momentum);
  }
  Values rstd = variance, scale = values_of(weight, channels, 1);
  for (int64_t c = 0; c < channels; ++c) scale[c] *= rstd[c] = 1 / std::sqrt(variance[c] + eps);
  const Tensor y = affine(x, last ? 1 : inner, mean, scale, values_of(bias, channels, 0));
  return {last ? from_pixels(y, input.dtype(), true) : cast(y, input.dtype()),
          training ? tensor_of(mean, saved) : blank(), training ? tensor_of(rstd, saved) : blank()};
}

/// What a batch norm in training decomposes to. It returns the new statistics and writes to none.
std::tuple<Tensor, Tensor, Tensor, Tensor, Tensor> functional_batch_norm(
    const Tensor& input, OptionalTensor weight, OptionalTensor bias, const Tensor& running_mean,
    const Tensor& running_var, bool training, double momentum, double eps) {
  const Tensor mean = aten::clone(running_mean), variance = aten::clone(running_var);
  return std::tuple_cat(
      native_batch_norm(input, weight, bias, mean, variance, training, momentum, eps),
      std::tuple(mean, variance));
}

Tensor batch_norm(const Tensor& input, OptionalTensor weight, OptionalTensor bias,
                  OptionalTensor mean, OptionalTensor variance, bool training, double momentum,
                  double eps, bool) {
  check_channels(input);
  if (input.numel() == 0) return aten::clone(input);
  return std::get<0>(aten::native_batch_norm.call<Normalised>(input, weight, bias, mean, variance,
                                                              training, momentum, eps));
}

/// Batch normalisation of one image that has the channels of all.
Tensor instance_norm(const Tensor& input, OptionalTensor weight, OptionalTensor bias,
                     OptionalTensor mean, OptionalTensor variance, bool use_input_stats,
                     double momentum, double eps, bool cudnn) {
  check_channels(input);
  const Dims sizes = input.shape().first(2);
  const auto repeated = [&](OptionalTensor t) {
    return t ? aten::repeat(*t, Dims{sizes[0]}) : Tensor();
  };
  const Tensor weights = repeated(weight), biases = repeated(bias);
  const Tensor means = repeated(mean), variances = repeated(variance);
  Dims shape = input.shape();
  shape[0] = 1;
  shape[1] = product(sizes);
  const Tensor result =
      aten::batch_norm(aten::view(aten::contiguous(input), shape), weights, biases, means,
                       variances, use_input_stats, momentum, eps, cudnn);
  if (use_input_stats && mean)
    aten::copy_(*mean, aten::mean_dim(aten::view(means, sizes), Dims{0}));
  if (use_input_stats && variance)
    aten::copy_(*variance, aten::mean_dim(aten::view(variances, sizes), Dims{0}));
  return aten::view(result, input.shape());
}

Normalised native_group_norm(const Tensor& input, OptionalTensor weight, OptionalTensor bias,
                             int64_t batch, int64_t channels, int64_t inner, int64_t groups,
                             double eps) {
  check_channels(input);
  PYINTERP_CHECK(batch == input.size(0) && channels == input.size(1) &&
                     inner == product(input.shape().subspan(2)),
                 "N, C and HxW are ", Dims{batch, channels, inner}, ", but the input is ",
                 input.shape());
  PYINTERP_CHECK(groups > 0 && channels % groups == 0, "cannot divide ", channels,
                 " channels into ", groups, " groups");
  const DType saved = check_parameters(input, Dims{channels}, {{"weight", weight}, {"bias", bias}});
  const Dims reduced{batch, groups};
  const Tensor means = Tensor::empty(reduced, DType::Float64, input.device());
  const Tensor rstds = Tensor::empty(reduced, DType::Float64, input.device());
  if (input.is_meta() || input.numel() == 0) {
    fill(means, 0), fill(rstds, NAN);
    return {Tensor::empty(input.shape(), input.dtype(), input.device()), cast(means, saved),
            cast(rstds, saved)};
  }

  const Tensor x = contiguous(input, real_dtype(input.dtype()));
  const Values weights = values_of(weight, channels, 1), biases = values_of(bias, channels, 0);
  Values mean, scale, shift;
  for (int64_t i = 0, width = channels / groups; i < means.numel(); ++i) {
    const Moments moments =
        moments_stub(Device::CPU, x.dtype(), address(x, i * width * inner), 1, width * inner, 0);
    const double rstd = 1 / std::sqrt(moments.variance + eps);
    means.mutable_data<double>()[i] = moments.mean;
    rstds.mutable_data<double>()[i] = rstd;
    for (int64_t c = i % groups * width, end = c + width; c < end; ++c) {
      mean.push_back(moments.mean);
      scale.push_back(rstd * weights[c]);
      shift.push_back(biases[c]);
    }
  }
  return {cast(affine(x, inner, mean, scale, shift), input.dtype()), cast(means, saved),
          cast(rstds, saved)};
}

Tensor group_norm(const Tensor& input, int64_t groups, OptionalTensor weight, OptionalTensor bias,
                  double eps, bool) {
  check_channels(input);
  return std::get<0>(aten::native_group_norm.call<Normalised>(
      aten::contiguous(input), weight, bias, input.size(0), input.size(1),
      product(input.shape().subspan(2)), groups, eps));
}

}  // namespace

std::vector<double> values_of(OptionalTensor tensor, int64_t count, double absent) {
  if (!tensor) return Values(count, absent);
  const Tensor wide = contiguous(*tensor, DType::Float64);
  return {wide.data<double>(), wide.data<double>() + count};
}

Tensor tensor_of(const std::vector<double>& values, DType dtype) {
  const Tensor wide = Tensor::empty(Dims{std::ssize(values)}, DType::Float64);
  std::copy(values.begin(), values.end(), wide.mutable_data<double>());
  return cast(wide, dtype);
}

PYINTERP_BUILTINS(m) {
  const auto schema = [](const char* name, const char* rest) {
    return concat(name, "(Tensor input, Tensor? weight, Tensor? bias, ", rest);
  };
  m.kernel(schema("native_batch_norm",
                  "Tensor? running_mean, Tensor? running_var, bool training, float momentum, float "
                  "eps) -> (Tensor, Tensor, Tensor)")
               .c_str(),
           native_batch_norm);
  m.kernel(schema("_native_batch_norm_legit",
                  "Tensor(a!) running_mean, Tensor(b!) running_var, bool training, float momentum, "
                  "float eps) -> (Tensor, Tensor, Tensor)")
               .c_str(),
           [](const Tensor& x, OptionalTensor weight, OptionalTensor bias, const Tensor& mean,
              const Tensor& variance, bool training, double momentum, double eps) {
             return native_batch_norm(x, weight, bias, mean, variance, training, momentum, eps);
           });
  m.kernel(schema("_native_batch_norm_legit.no_stats",
                  "bool training, float momentum, float eps) -> (Tensor, Tensor, Tensor)")
               .c_str(),
           [](const Tensor& x, OptionalTensor weight, OptionalTensor bias, bool training,
              double momentum, double eps) {
             return native_batch_norm(x, weight, bias, {}, {}, training, momentum, eps);
           });
  m.kernel(schema("_native_batch_norm_legit_functional",
                  "Tensor running_mean, Tensor running_var, bool training, float momentum, float "
                  "eps) -> (Tensor, Tensor, Tensor, Tensor running_mean_out, Tensor "
                  "running_var_out)")
               .c_str(),
           functional_batch_norm);
  m.kernel(schema("_native_batch_norm_legit_no_training",
                  "Tensor running_mean, Tensor running_var, float momentum, float eps) -> (Tensor, "
                  "Tensor, Tensor)")
               .c_str(),
           [](const Tensor& x, OptionalTensor weight, OptionalTensor bias, const Tensor& mean,
              const Tensor& variance, double momentum, double eps) {
             return native_batch_norm(x, weight, bias, mean, variance, false, momentum, eps);
           });
  m.composite(schema("batch_norm",
                     "Tensor? running_mean, Tensor? running_var, bool training, float momentum, "
                     "float eps, bool cudnn_enabled) -> Tensor")
                  .c_str(),
              batch_norm);
  m.composite(schema("instance_norm",
                     "Tensor? running_mean, Tensor? running_var, bool use_input_stats, float "
                     "momentum, float eps, bool cudnn_enabled) -> Tensor")
                  .c_str(),
              instance_norm);
  m.kernel(
      schema("native_group_norm",
             "SymInt N, SymInt C, SymInt HxW, int group, float eps) -> (Tensor, Tensor, Tensor)")
          .c_str(),
      native_group_norm);
  m.composite(
      "group_norm(Tensor input, int num_groups, Tensor? weight=None, Tensor? bias=None, float "
      "eps=1e-05, bool cudnn_enabled=True) -> Tensor",
      group_norm);
}

}  // namespace pyinterp::nn
