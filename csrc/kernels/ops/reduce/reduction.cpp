#include "kernels/ops/reduce/reduction.h"

#include <algorithm>
#include <cmath>

#include "kernels/copy.h"
#include "kernels/ops/shape/geometry.h"

namespace pyinterp {

DEFINE_DISPATCH(choose_fold_stub);

namespace {

/// An expanded input costs no memory, so a reduction can run for any length of time.
constexpr int64_t kElementsPerInterruptCheck = 1 << 24;

/// The iterator's operands are the accumulators, the input and the companions.
void fold_blocks(const TensorIterator& iter, const FoldLoop& loop, DType dtype, double power) {
  OperandBuffer buffer;
  buffer.set_dtypes(iter.dtype(1), dtype, loop.input);
  const int64_t size = item_size(loop.input);
  const bool direct = !buffer.converts() && iter.stride(1, 0) == size;
  int64_t unchecked = 0;
  iter.for_each_block([&](const TensorIterator::Block& block) {
    // Short runs also bound the rounding error that builds up inside one.
    const int64_t width = std::min(block.count, buffer.capacity());
    const int64_t height = buffer.capacity() / width;
    for (int64_t row = 0; row < block.rows; row += height) {
      for (int64_t at = 0; at < block.count; at += width) {
        const int64_t count = std::min(width, block.count - at);
        const int64_t rows = std::min(height, block.rows - row);
        const Grid input = grid_at(block, 1, row, at);
        loop.function({grid_at(block, 0, row, at), grid_at(block, 2, row, at).data,
                       direct ? input.data : buffer.load(input, count, rows),
                       direct ? input.row_stride : count * size, count, rows, power});
        if ((unchecked += count * rows) < kElementsPerInterruptCheck) continue;
        check_interrupt();
        unchecked = 0;
      }
    }
  });
}

Tensor filled(IntSpan shape, DType dtype, Device device, Scalar value) {
  Tensor tensor = Tensor::empty(shape, dtype, device);
  fill(tensor, value);
  return tensor;
}

bool has_keepdim(Args args) { return args.size() > 2 && args[2].tag() == Value::Tag::Bool; }

}  // namespace

Reduction::Reduction(const Tensor& self, const Value& dims, bool keepdim) : self_(self) {
  const Dims listed = dims.is_none()                  ? Dims()
                      : dims.tag() == Value::Tag::Int ? Dims{dims.to_int()}
                                                      : Dims(dims.to_ints());
  dims_given_ = !listed.empty();
  const uint64_t reduced = dims_given_ ? dim_bits(listed, self.dim()) : ~uint64_t{0};
  Dims folded;
  for (int64_t d = 0; d < self.dim(); ++d) {
    const bool goes = reduced >> d & 1;
    if (goes) folded.push_back(self.shape()[d]);
    kept_shape_.push_back(goes ? 1 : self.shape()[d]);
    if (keepdim || !goes) shape_.push_back(kept_shape_.back());
  }
  count_ = checked_numel(folded);
}

Reduction::Reduction(Args args)
    : Reduction(args[0].to_tensor(), has_keepdim(args) ? args[1].borrowed() : Value(),
                has_keepdim(args) && args[2].to_bool()) {}

Reduction::Reduction(const Tensor& self, const Reduction& like)
    : self_(self),
      shape_(like.shape_),
      kept_shape_(like.kept_shape_),
      count_(like.count_),
      dims_given_(like.dims_given_) {}

Reduction Reduction::of(const Tensor& other) const {
  PYINTERP_CHECK(same_shape(other.shape(), self_.shape()) && !is_complex(other.dtype()),
                 "expected real numbers of shape ", self_.shape(), ", got ", other.dtype(),
                 " of shape ", other.shape());
  return {other, *this};
}

void Reduction::check_not_empty() const {
  if (count_ != 0) return;
  fail(dims_given_ ? ErrorKind::Index : ErrorKind::Runtime, "cannot reduce shape ", self_.shape(),
       dims_given_ ? " over a dimension of size 0" : ", which is empty, without a dim",
       ": the operation has no identity");
}

Tensor Reduction::run(const FoldLoop& loop, DType dtype, Tensor companions, double power) const {
  Tensor totals = filled(shape_, loop.accumulator, self_.device(), loop.identity);
  if (self_.is_meta() || self_.numel() == 0) return totals;
  if (loop.compensated) companions = filled(shape_, DType::Float64, Device::CPU, 0);
  const Dims strides = contiguous_strides(kept_shape_);
  const Tensor spread = totals.as_strided(kept_shape_, strides, 0);
  const Tensor beside =
      companions.defined() ? companions.as_strided(kept_shape_, strides, 0) : spread;
  const Tensor* inputs[] = {&self_, &beside};
  fold_blocks(TensorIterator(&spread, inputs, Promotion::Reduce), loop, dtype, power);
  if (!loop.compensated) return totals;
  const double* error = companions.data<double>();
  return transformed(totals, [&](double sum) {
    const double lost = *error++;
    return std::isfinite(lost) ? sum + lost : sum;
  });
}

Tensor Reduction::fold(Fold fold, DType dtype, double power) const {
  return run(choose_fold_stub(Device::CPU, fold, dtype), dtype, {}, power);
}

Tensor Reduction::mean(DType dtype) const {
  return transformed(fold(Fold::Sum, dtype),
                     [count = double(count_)](double sum) { return sum / count; });
}

Tensor Reduction::squared_deviations(const Tensor& mean) const {
  const DType dtype = self_.dtype();
  return run(choose_fold_stub(Device::CPU, Fold::SquaredDeviations, dtype), dtype, mean, 0);
}

void check_out(const Tensor* out, const Tensor& like, DType dtype) {
  if (!out) return;
  PYINTERP_CHECK(out->dtype() == dtype, "expected out to be ", dtype, ", but it is ", out->dtype());
  PYINTERP_CHECK(out->device() == like.device(), "expected out to be on ", like.device(),
                 ", but it is on ", out->device());
  PYINTERP_CHECK(same_shape(out->shape(), like.shape()), "output with shape ", out->shape(),
                 " doesn't match the result's shape ", like.shape(), "; a tensor is never resized");
  out->mutable_data();
}

Tensor deliver(const Tensor* out, const Tensor& result, DType dtype) {
  if (!out) return contiguous(result, dtype);
  check_out(out, result, dtype);
  copy_into(*out, result);
  return *out;
}

DType summed_dtype(const Tensor* out, const Tensor& self, const Value& asked) {
  if (!asked.is_none()) return asked.to_dtype();
  if (out) return out->dtype();
  return can_cast(self.dtype(), DType::Int64) ? DType::Int64 : self.dtype();
}

}  // namespace pyinterp
