// The operators that torchao's quantised tensors leave in a graph. Each block of the input has a
// scale of its own.
#include "kernels/ops/quantized/affine.h"

namespace pyinterp::nn {
namespace {

using Limit = std::optional<Scalar>;

/// A view of a tensor in which each block is a run: (counts of blocks..., sizes of a block...).
class Blocks {
 public:
  Blocks(const Tensor& input, IntSpan size) : size_(size) {
    PYINTERP_CHECK(std::ssize(size) == input.dim(), "block_size ", size, " does not match ",
                   input.shape());
    for (int64_t d = 0; d < input.dim(); ++d) {
      PYINTERP_CHECK(size[d] > 0 && input.size(d) % size[d] == 0, "cannot divide ", input.shape(),
                     " into blocks of ", size);
      counts_.push_back(input.size(d) / size[d]);
    }
  }

  IntSpan counts() const { return counts_; }
  int64_t run() const { return product(size_); }

  Tensor view(const Tensor& tensor) const {
    Dims shape = counts_, strides;
    for (int64_t d = 0; d < tensor.dim(); ++d) strides.push_back(tensor.stride(d) * size_[d]);
    for (int64_t d = 0; d < tensor.dim(); ++d) {
      shape.push_back(size_[d]);
      strides.push_back(tensor.stride(d));
    }
    return tensor.as_strided(shape, strides, tensor.storage_offset());
  }

  /// The reverse of `view`, as a contiguous tensor of `shape`.
  Tensor join(const Tensor& runs, IntSpan shape) const {
    if (runs.is_contiguous() && view(viewed(runs, shape)).is_contiguous())
      return viewed(runs, shape);
    const Tensor joined = Tensor::empty(shape, runs.dtype(), runs.device());
    copy_into(view(joined), runs);
    return joined;
  }

  Affine affine(const Tensor& scales, OptionalTensor zeros) const {
    PYINTERP_CHECK(scales.numel() == product(counts_), "expected a scale for each of ", counts(),
                   " blocks, got ", scales.shape());
    return {scales, zeros && zeros->numel() > 0 ? *zeros : Tensor(), run()};
  }

 private:
  Dims size_, counts_;
};

IntegerRange range_of(DType dtype, Limit lowest, Limit highest) {
  const IntegerRange all = integer_range(dtype);
  return integer_range(dtype, lowest ? lowest->to<int64_t>() : all.lowest,
                       highest ? highest->to<int64_t>() : all.highest);
}

Mapping mapping_named(std::string_view name) {
  if (name == "ASYMMETRIC") return Mapping::Asymmetric;
  if (name == "SYMMETRIC") return Mapping::Symmetric;
  PYINTERP_CHECK_AS(Value, name == "SYMMETRIC_NO_CLIPPING_ERR", "unknown mapping_type \"", name,
                    "\"");
  return Mapping::SymmetricNoClipping;
}

std::tuple<Tensor, Tensor> choose_qparams_affine(OptionalTensor input,
                                                 std::string_view mapping_type, IntSpan block_size,
                                                 DType dtype, Limit lowest, Limit highest,
                                                 std::optional<double> eps,
                                                 std::optional<DType> scale_dtype,
                                                 std::optional<DType> zero_dtype, bool keepdim) {
  PYINTERP_CHECK(input, "the input must be given");
  const Blocks blocks(*input, block_size);
  const Mapping mapping = mapping_named(mapping_type);
  const IntegerRange range = range_of(dtype, lowest, highest);
  const double least_normal = input->dtype() == DType::Float16 ? 0x1p-14 : 0x1p-126;
  const auto least_scale = static_cast<float>(eps.value_or(least_normal));

  Dims shape;
  for (size_t d = 0; d < block_size.size(); ++d) {
    const bool reduced_whole = blocks.counts()[d] == 1 && block_size[d] > 1;
    if (keepdim || !reduced_whole) shape.push_back(blocks.counts()[d]);
  }
  const DType usual_zero_dtype = mapping == Mapping::Asymmetric ? DType::Int32 : input->dtype();
  return choose_for_runs(
      blocks.view(*input), blocks.run(), shape, scale_dtype.value_or(input->dtype()),
      zero_dtype.value_or(usual_zero_dtype),
      [&](Extent extent) { return choose_affine(extent, mapping, range, least_scale); });
}

Tensor quantize_affine(const Tensor& input, IntSpan block_size, const Tensor& scale,
                       OptionalTensor zero, DType dtype, Limit lowest, Limit highest) {
  const Blocks blocks(input, block_size);
  const IntegerRange range = range_of(dtype, lowest, highest);
  return blocks.join(quantize(blocks.view(input), blocks.affine(scale, zero), range, dtype),
                     input.shape());
}

Tensor dequantize_affine(const Tensor& input, IntSpan block_size, const Tensor& scale,
                         OptionalTensor zero, DType dtype, Limit, Limit, DType output_dtype) {
  PYINTERP_CHECK(input.dtype() == dtype, "expected an input of ", dtype, ", got ", input.dtype());
  const Blocks blocks(input, block_size);
  return blocks.join(dequantize(blocks.view(input), blocks.affine(scale, zero), output_dtype),
                     input.shape());
}

}  // namespace

PYINTERP_BUILTINS(m) {
  m.kernel(
      "torchao::choose_qparams_affine(Tensor? input, str mapping_type, SymInt[] block_size, "
      "ScalarType target_dtype, Scalar? quant_min=None, Scalar? quant_max=None, float? eps=None, "
      "ScalarType? scale_dtype=None, ScalarType? zero_point_dtype=None, bool keepdim=False) -> "
      "(Tensor, Tensor)",
      choose_qparams_affine);
  m.kernel(
      "torchao::quantize_affine(Tensor input, SymInt[] block_size, Tensor scale, Tensor? "
      "zero_point, "
      "ScalarType output_dtype, Scalar? quant_min=None, Scalar? quant_max=None) -> Tensor",
      quantize_affine);
  m.kernel(
      "torchao::dequantize_affine(Tensor input, SymInt[] block_size, Tensor scale, Tensor? "
      "zero_point, ScalarType input_dtype, Scalar? quant_min=None, Scalar? quant_max=None, "
      "ScalarType output_dtype=6) -> Tensor",
      dequantize_affine);
}

}  // namespace pyinterp::nn
