// Rounding to the values that a quantised tensor could hold, without leaving floating point.
#include <algorithm>
#include <cmath>

#include "kernels/aten.h"
#include "kernels/builtin.h"
#include "kernels/copy.h"
#include "kernels/iterator/chunks.h"

namespace pyinterp {
namespace {

/// The result, and which of its elements were inside the range.
using Masked = std::tuple<Tensor, Tensor>;

struct Range {
  int64_t min, max;
  /// Whether the zero point, which then is a float, is added before the rounding.
  bool shifts_first = false;
};

template <class T>
T level_of(T x, T scale, T zero_point, const Range& range) {
  const T scaled = x * (1.0f / static_cast<float>(scale));
  return range.shifts_first ? std::nearbyint(scaled + zero_point)
                            : std::nearbyint(scaled) + zero_point;
}

template <class T, bool kMask>
void loop(char* const* data, int64_t count, const void* context) {
  const auto& range = *static_cast<const Range*>(context);
  const auto low = static_cast<T>(range.min), high = static_cast<T>(range.max);
  const auto* x = reinterpret_cast<const T*>(data[1]);
  const auto* scale = reinterpret_cast<const T*>(data[2]);
  const auto* zero_point = reinterpret_cast<const T*>(data[3]);
  for (int64_t i = 0; i < count; ++i) {
    const T level = level_of(x[i], scale[i], zero_point[i], range);
    if constexpr (kMask) {
      data[0][i] = level >= low && level <= high;
    } else {
      // The comparisons send NaN to the bottom of the range, as PyTorch does.
      const T clamped = level > high ? high : level >= low ? level : low;
      reinterpret_cast<T*>(data[0])[i] = (clamped - zero_point[i]) * scale[i];
    }
  }
}

/// `scale` and `zero_point` broadcast to the shape of `self`.
Masked round_to_levels(const Tensor& self, const Tensor& scale, const Tensor& zero_point,
                       const Range& range) {
  PYINTERP_CHECK_AS(NotImplemented, is_floating(self.dtype()), "not implemented for ",
                    self.dtype());
  PYINTERP_CHECK(range.min <= range.max, "quant_min ", range.min, " exceeds quant_max ", range.max);
  const bool wide = self.dtype() == DType::Float64;
  const DType real = wide ? DType::Float64 : DType::Float32;
  const Tensor x = cast(self, real), step = cast(cast(scale, DType::Float32), real),
               zero = cast(zero_point, real);
  const Tensor* inputs[] = {&x, &step, &zero};
  TensorIterator values(nullptr, inputs, Promotion::Common),
      mask(nullptr, inputs, Promotion::Predicate);
  if (!self.is_meta()) {
    run_loop(values,
             {wide ? loop<double, false> : loop<float, false>, &range, {real, real, real, real}});
    run_loop(
        mask,
        {wide ? loop<double, true> : loop<float, true>, &range, {DType::Bool, real, real, real}});
  }
  return {cast(values.take_output(), self.dtype()), mask.take_output()};
}

void check_zero_point(int64_t zero_point, const Range& range) {
  PYINTERP_CHECK(zero_point >= range.min && zero_point <= range.max, "zero_point ", zero_point,
                 " is outside [", range.min, ", ", range.max, "]");
}

Masked per_tensor(const Tensor& self, double scale, int64_t zero_point, int64_t min, int64_t max) {
  if (min <= max) check_zero_point(zero_point, {min, max});
  return round_to_levels(self, Tensor::wrap_number(scale), Tensor::wrap_number(zero_point),
                         {min, max});
}

Tensor only_element(const Tensor& tensor, const char* name) {
  PYINTERP_CHECK(tensor.numel() == 1, name, " must have one element, got shape ", tensor.shape());
  return tensor.as_strided({}, {}, tensor.storage_offset());
}

Masked per_tensor_from_tensors(const Tensor& self, const Tensor& scale, const Tensor& zero_point,
                               const Tensor& enabled, int64_t min, int64_t max) {
  const Masked result = round_to_levels(self, only_element(scale, "scale"),
                                        only_element(zero_point, "zero_point"), {min, max});
  if (self.is_meta() || only_element(enabled, "fake_quant_enabled").item().to<bool>())
    return result;
  copy_into(std::get<0>(result), self);
  fill(std::get<1>(result), true);
  return result;
}

Masked per_channel(const Tensor& self, const Tensor& scale, const Tensor& zero_point, int64_t axis,
                   int64_t min, int64_t max) {
  PYINTERP_CHECK(axis >= 0 && axis < self.dim(), "axis ", axis, " is out of range for shape ",
                 self.shape());
  PYINTERP_CHECK(is_floating(scale.dtype()) && scale.dtype() != DType::Float64,
                 "expected scale to be float32, got ", scale.dtype());
  const DType zero_dtype = zero_point.dtype();
  PYINTERP_CHECK(
      zero_dtype == DType::Int32 || zero_dtype == DType::Float32 || zero_dtype == DType::Float16,
      "expected zero_point to be int32, float32 or float16, got ", zero_dtype);
  const Range range{min, max, is_floating(zero_dtype)};
  const auto spread = [&](const Tensor& tensor, const char* name) {
    PYINTERP_CHECK(same_shape(tensor.shape(), Dims{self.size(axis)}), "expected ", name,
                   " to have ", self.size(axis), " elements, one for each channel, got shape ",
                   tensor.shape());
    Dims shape(self.dim() - axis, 1);
    shape[0] = tensor.numel();
    return tensor.as_strided(shape, Dims(shape.size(), tensor.stride(0)), tensor.storage_offset());
  };
  const Tensor steps = spread(scale, "scale"), zeros = spread(zero_point, "zero_point");
  if (!range.shifts_first && !zeros.is_meta()) {
    const Tensor points = contiguous(zero_point, DType::Int64);
    for (const int64_t point : IntSpan(points.data<int64_t>(), points.numel()))
      check_zero_point(point, range);
  }
  return round_to_levels(self, steps, zeros, range);
}

template <class... Ts>
Tensor without_mask(const Op& op, const Ts&... args) {
  return std::get<0>(op.call<Masked>(args...));
}

}  // namespace

#define RANGE "int quant_min, int quant_max)"
#define MASKED " -> (Tensor output, Tensor mask)"
#define NUMBERS "(Tensor self, float scale, int zero_point, "
#define TENSORS "(Tensor self, Tensor scale, Tensor zero_point, "

PYINTERP_BUILTINS(m) {
  m.kernel("fake_quantize_per_tensor_affine_cachemask" NUMBERS RANGE MASKED, per_tensor);
  m.kernel("_fake_quantize_per_tensor_affine_cachemask_tensor_qparams" TENSORS
           "Tensor fake_quant_enabled, " RANGE MASKED,
           per_tensor_from_tensors);
  m.kernel("fake_quantize_per_channel_affine_cachemask" TENSORS "int axis, " RANGE MASKED,
           per_channel);

  m.composite("fake_quantize_per_tensor_affine" NUMBERS RANGE " -> Tensor",
              [](const Tensor& self, double scale, int64_t zero_point, int64_t min, int64_t max) {
                return without_mask(aten::fake_quantize_per_tensor_affine_cachemask, self, scale,
                                    zero_point, min, max);
              });
  m.composite("fake_quantize_per_tensor_affine.tensor_qparams" TENSORS RANGE " -> Tensor",
              [](const Tensor& self, const Tensor& scale, const Tensor& zero_point, int64_t min,
                 int64_t max) {
                const Tensor enabled = aten::new_ones(self, Dims{1}, DType::Int64);
                return without_mask(aten::_fake_quantize_per_tensor_affine_cachemask_tensor_qparams,
                                    self, scale, zero_point, enabled, min, max);
              });
  m.composite("fake_quantize_per_channel_affine" TENSORS "int axis, " RANGE " -> Tensor",
              [](const Tensor& self, const Tensor& scale, const Tensor& zero_point, int64_t axis,
                 int64_t min, int64_t max) {
                return without_mask(aten::fake_quantize_per_channel_affine_cachemask, self, scale,
                                    zero_point, axis, min, max);
              });
}

}  // namespace pyinterp
