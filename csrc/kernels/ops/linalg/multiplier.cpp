#include "kernels/ops/linalg/multiplier.h"

#include <algorithm>

#include "kernels/ops/nn_common.h"

namespace pyinterp::nn {
namespace {

/// A narrow matrix would be mostly padding, and a small one is packed in no time.
bool is_worth_packing(const Gemm& gemm) {
  return gemm.n >= kPanelColumns && gemm.k >= ceil_div(1024, gemm.n);
}

/// Whether a tile would be mostly padding, and dot products can read both operands in place.
bool suits_dot_products(const Gemm& gemm) {
  const bool narrow = gemm.n == 1 || (gemm.n < kPanelColumns && gemm.k >= 128);
  const bool contiguous_rows = !gemm.a_source && gemm.a.column_stride == 1;
  const bool contiguous_columns = gemm.b.row_stride == 1 && gemm.b.run >= gemm.k;
  return narrow && contiguous_rows && contiguous_columns && gemm.b.dtype == gemm.dtype;
}

}  // namespace

Multiplier::Loop Multiplier::choose(const Gemm& gemm, const Tensor& weight, Precision precision,
                                    bool has_grid) {
  if (weight.dtype() == DType::Int8) return has_grid ? Loop::Int8 : Loop::Int8Weight;
  if (gemm.dtype != DType::Float32 || !is_worth_packing(gemm)) return Loop::Plain;
  // A shallow matrix, such as an adapter's second half, would gain nothing for what it lost.
  if (weight.storage().frozen() && gemm.k >= 16) {
    if (precision == Precision::Int8) return Loop::Int8;
    if (precision == Precision::BFloat16) return Loop::BFloat16;
  }
  return weight.dtype() == DType::BFloat16 ? Loop::BFloat16 : Loop::Plain;
}

PackedShape Multiplier::packed_shape(const Gemm& gemm) const {
  Packing packing = Packing::Int8;
  if (loop_ == Loop::Plain) packing = Packing::Plain;
  if (loop_ == Loop::BFloat16) packing = Packing::BFloat16;
  return {packing, gemm.dtype, gemm.k, gemm.n};
}

Multiplier::Multiplier(const Gemm& gemm, const Tensor& weight, Precision precision,
                       std::optional<Grid> grid)
    : loop_(choose(gemm, weight, precision, grid.has_value())), grid_(grid) {
  const PackedShape shape = packed_shape(gemm);
  Storage& storage = weight.storage();
  if (storage.frozen() && (loop_ != Loop::Plain || is_worth_packing(gemm))) {
    panels_ = kept_panels(gemm, storage, shape.packing);
  }
  if (panels_) return;
  storage.keep_elements();
  if (loop_ == Loop::Plain) return;  // That loop packs as it goes.
  void* panels = own_panels_.emplace(shape.nbytes()).data();
  pack_stub(Device::CPU, gemm, shape.packing, panels);
  panels_ = panels;
}

void Multiplier::operator()(Gemm gemm) const {
  if (loop_ == Loop::Plain && suits_dot_products(gemm)) return narrow_gemm_stub(Device::CPU, gemm);
  const PackedShape shape = packed_shape(gemm);
  gemm.packed_b = panels_;
  const int32_t* column_sums = nullptr;
  if (loop_ == Loop::Int8) {
    const char* panels = static_cast<const char*>(panels_);
    column_sums = reinterpret_cast<const int32_t*>(panels + shape.sums_offset());
    if (gemm.b.dtype != DType::Int8) gemm.scale = panels + shape.scales_offset();
  }
  run(gemm, 0, column_sums);
}

void Multiplier::run(const Gemm& gemm, int64_t first_column, const int32_t* column_sums) const {
  switch (loop_) {
    case Loop::Plain:
      return gemm_stub(Device::CPU, gemm);
    case Loop::BFloat16:
      return bfloat16_gemm_stub(Device::CPU, gemm);
    case Loop::Int8Weight:
      return int8_weight_gemm_stub(Device::CPU, gemm);
    case Loop::Int8:
      return int8_gemm_stub(Device::CPU, gemm, grid_, column_sums + first_column);
  }
}

}  // namespace pyinterp::nn
