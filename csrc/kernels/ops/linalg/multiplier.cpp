#include "kernels/ops/linalg/multiplier.h"

#include <algorithm>

#include "kernels/ops/nn_common.h"
#include "kernels/parallel.h"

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

template <class Void>
void advance(Void*& pointer, int64_t bytes) {
  using Byte = std::conditional_t<std::is_const_v<Void>, const char, char>;
  if (pointer) pointer = static_cast<Byte*>(pointer) + bytes;
}

/// The product that gives some of the rows of `gemm`.
Gemm rows_of(Gemm gemm, int64_t first, int64_t count) {
  const int64_t item = item_size(gemm.dtype);
  gemm.m = std::min(count, gemm.m - first);
  gemm.first_row += first;
  advance(gemm.a.data, first * gemm.a.row_stride * item);
  advance(gemm.c, first * gemm.c_stride * item);
  advance(gemm.gate, first * gemm.c_stride * item);
  advance(gemm.addend, first * gemm.addend_stride * item);
  return gemm;
}

/// The same for columns. `first` is a multiple of kWidestTile.
Gemm columns_of(Gemm gemm, const PackedShape& packed, int64_t first, int64_t count) {
  gemm.n = std::min(count, gemm.n - first);
  advance(gemm.b.data, first * gemm.b.column_stride * item_size(gemm.b.dtype));
  advance(gemm.packed_b, packed.offset_of(first));
  advance(gemm.c, first * item_size(gemm.dtype));
  for (const void** vector : {&gemm.scale, &gemm.bias, &gemm.norm.mean, &gemm.norm.scale,
                              &gemm.norm.shift, &gemm.addend, &gemm.gate}) {
    advance(*vector, first * item_size(gemm.dtype));
  }
  return gemm;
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

Packing Multiplier::packing_of(Loop loop) {
  if (loop == Loop::Plain) return Packing::Plain;
  return loop == Loop::BFloat16 ? Packing::BFloat16 : Packing::Int8;
}

PackedShape Multiplier::packed_shape(const Gemm& gemm) const {
  return {packing_of(loop_), gemm.dtype, gemm.k, gemm.n};
}

bool Multiplier::is_ready(const Gemm& gemm, const Tensor& weight, Precision precision) {
  const Packing packing = packing_of(choose(gemm, weight, precision, false));
  return !is_worth_packing(gemm) || !must_make_panels(gemm, weight.storage(), packing);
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
  // Reading a byte of the weight takes as long as 8 multiply-adds, and the two overlap.
  const int64_t weight_bytes = product({shape.steps(), gemm.n, item_size(gemm.dtype)});
  const int64_t work = std::max(product({gemm.m, gemm.n, gemm.k}), product({weight_bytes, 8}));
  const int threads = threads_for(work);
  if (threads == 1) return run(gemm, 0, column_sums);
  run_on_threads(gemm, column_sums, work, threads);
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

// Every piece of rows reads the whole weight, and every piece of columns gathers or quantises all
// of its rows again. So rows are cut if there are many, or if they need such work.
void Multiplier::run_on_threads(const Gemm& gemm, const int32_t* column_sums, int64_t work,
                                int threads) const {
  constexpr int64_t kPieceWork = 4 << 20, kRowUnit = 4, kFewestRows = 48;
  const int64_t wanted = round_up(std::clamp<int64_t>(work / kPieceWork, 1, 16 * threads), threads);
  const bool prepares_rows = gemm.a_source || loop_ == Loop::Int8;

  // The most pieces of at least `least` units that the threads can share equally.
  const auto pieces_of = [&](int64_t units, int64_t least) {
    const int64_t equal_shares = std::min(wanted, units / least / threads * threads);
    return std::min(units, std::max<int64_t>(equal_shares, threads));
  };
  const bool cuts_rows = gemm.m > 2 * gemm.n || prepares_rows;
  const int64_t row_units = ceil_div(gemm.m, kRowUnit),
                column_units = ceil_div(gemm.n, kWidestTile);
  const int64_t down = cuts_rows && gemm.m >= kFewestRows * threads
                           ? pieces_of(row_units, kFewestRows / kRowUnit)
                           : 1;
  // Nothing fetches a piece's first columns ahead of it, so it should have more than those.
  int64_t across = down > 1 ? 1 : pieces_of(column_units, 3);
  if (prepares_rows && gemm.m > 4) across = std::min<int64_t>(across, threads);

  const PackedShape shape = packed_shape(gemm);
  parallel_for(down * across, work, [&](int64_t piece) {
    const auto row = [&](int64_t i) { return row_units * i / down * kRowUnit; };
    const auto column = [&](int64_t j) { return column_units * j / across * kWidestTile; };
    const int64_t i = piece / across, j = piece % across;
    const Gemm rows = rows_of(gemm, row(i), row(i + 1) - row(i));
    run(columns_of(rows, shape, column(j), column(j + 1) - column(j)), column(j), column_sums);
  });
}

}  // namespace pyinterp::nn
