#include "kernels/ops/linalg/multiplier.h"

#include <algorithm>

#include "kernels/ops/linalg/stored_weight.h"
#include "kernels/ops/nn_common.h"
#include "kernels/parallel.h"

namespace pyinterp::nn {
namespace {

/// Whether a tile would be mostly padding, and dot products can read both operands in place.
bool suits_dot_products(const Gemm& gemm) {
  // Attention that is spelled out has a column for each key, and must keep its bits as they grow.
  constexpr int64_t kLargestHead = 256;
  const bool narrow = gemm.n == 1 || (gemm.n < kPanelColumns && gemm.k > kLargestHead);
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
  advance(gemm.column_sums, first * sizeof(int32_t));
  for (const void** vector : {&gemm.scale, &gemm.bias, &gemm.norm.mean, &gemm.norm.scale,
                              &gemm.norm.shift, &gemm.addend, &gemm.gate}) {
    advance(*vector, first * item_size(gemm.dtype));
  }
  return gemm;
}

}  // namespace

Gemm matmul_by(const Tensor& weight, WeightOrder order) {
  const int in = order == WeightOrder::Linear ? 1 : 0, out = 1 - in;
  return {.dtype = DType::Float32,
          .m = 0,
          .n = weight.size(out),
          .k = weight.size(in),
          .b = right_matrix(weight, 0, weight.stride(in), weight.stride(out))};
}

Multiplier::Choice Multiplier::choose(const Gemm& gemm, const Tensor& weight, Precision precision,
                                      bool has_grid) {
  if (weight.dtype() == DType::Int8) return {Packing::Int8, has_grid};
  if (gemm.dtype != DType::Float32 || !is_worth_packing(gemm.k, gemm.n)) return {};
  const bool is_bfloat16 = weight.dtype() == DType::BFloat16;
  if (!weight.storage().frozen()) return is_bfloat16 ? Choice{Packing::BFloat16, true} : Choice{};
  const StoredWeight* stored = StoredWeight::of(weight.storage(), weight.dtype());
  // Another precision could only lose more of a weight that is stored quantised.
  if (const auto packing = stored ? stored->packing_of(gemm) : std::nullopt)
    return {*packing, true};
  if (const auto packing = lowered_packing(precision, gemm.k, gemm.n)) return {*packing, true};
  return {exact_packing(stored ? stored->layout.dtype : weight.dtype()), is_bfloat16};
}

bool Multiplier::is_ready(const Gemm& gemm, const Tensor& weight, Precision precision) {
  const Packing packing = choose(gemm, weight, precision, false).packing;
  return !is_worth_packing(gemm.k, gemm.n) || !must_make_panels(gemm, weight.storage(), packing);
}

Multiplier::Multiplier(const Gemm& gemm, const Tensor& weight, Precision precision,
                       std::optional<Grid> grid, User user)
    : choice_(choose(gemm, weight, precision, grid.has_value())), grid_(grid) {
  const PackedShape shape{choice_.packing, gemm.dtype, gemm.k, gemm.n};
  const bool is_plain = shape.packing == Packing::Plain;
  Storage& storage = weight.storage();
  if (storage.frozen() && (!is_plain || is_worth_packing(gemm.k, gemm.n))) {
    kept_panels_ = kept_panels(gemm, storage, shape.packing, user);
  }
  if (kept_panels_) return;
  storage.keep_elements();
  if (is_plain) return;  // That loop packs as it goes.
  (*shape.format().pack)(Device::CPU, gemm, own_panels_.emplace(shape.nbytes()).data());
}

void Multiplier::operator()(Gemm gemm) const {
  const PackedShape shape{choice_.packing, gemm.dtype, gemm.k, gemm.n};
  if (shape.packing == Packing::Plain && suits_dot_products(gemm)) {
    return narrow_gemm_stub(Device::CPU, gemm);
  }
  const WeightFormat& format = shape.format();
  const char* const panels = own_panels_ ? own_panels_->data() : kept_panels_.get();
  gemm.packed_b = panels;
  gemm.grid = grid_ ? &*grid_ : nullptr;
  if (format.column_scales && gemm.b.dtype != DType::Int8)
    gemm.scale = panels + shape.scales_offset();
  if (format.column_sums) gemm.column_sums = panels + shape.sums_offset();
  if (format.input_scales) {
    gemm.input_scales = reinterpret_cast<const float*>(panels + shape.input_scales_offset());
  }
  const MatmulLoop& loop = choice_.rounds ? *format.rounding : *format.exact;
  // Reading a byte of the weight takes as long as 8 multiply-adds, and the two overlap.
  const int64_t weight_bytes = product({shape.steps(), gemm.n, item_size(gemm.dtype)});
  const int64_t work = std::max(product({gemm.m, gemm.n, gemm.k}), product({weight_bytes, 8}));
  const int threads = threads_for(work);
  if (threads == 1) return loop(Device::CPU, gemm);
  run_on_threads(gemm, shape, loop, work, threads);
}

// Every piece of rows reads the whole weight, and every piece of columns gathers or quantises all
// of its rows again. So rows are cut if there are many, or if they need such work.
void Multiplier::run_on_threads(const Gemm& gemm, const PackedShape& shape, const MatmulLoop& loop,
                                int64_t work, int threads) const {
  constexpr int64_t kPieceWork = 4 << 20, kRowUnit = 4, kFewestRows = 48;
  const int64_t wanted = round_up(std::clamp<int64_t>(work / kPieceWork, 1, 16 * threads), threads);
  const bool prepares_rows = gemm.a_source || (choice_.rounds && shape.format().column_scales);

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
  if (prepares_rows) across = std::min<int64_t>(across, threads);

  parallel_for(down * across, work, [&](int64_t piece) {
    const auto row = [&](int64_t i) { return row_units * i / down * kRowUnit; };
    const auto column = [&](int64_t j) { return column_units * j / across * kWidestTile; };
    const int64_t i = piece / across, j = piece % across;
    const Gemm rows = rows_of(gemm, row(i), row(i + 1) - row(i));
    loop(Device::CPU, columns_of(rows, shape, column(j), column(j + 1) - column(j)));
  });
}

}  // namespace pyinterp::nn
