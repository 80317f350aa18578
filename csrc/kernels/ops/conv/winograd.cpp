#include "kernels/ops/conv/winograd.h"

#include <algorithm>

#include "core/locked_elements.h"
#include "kernels/parallel.h"
#include "kernels/winograd_loops.h"

namespace pyinterp::nn {

DEFINE_DISPATCH(winograd_input_stub);
DEFINE_DISPATCH(winograd_output_stub);

namespace {

std::array<double, 4> spread_taps(double a, double b, double c) {
  return {a, (a + b + c) / 2, (a - b + c) / 2, c};
}

/// The filters as (terms, outputs, inputs). `first` is the weight's first element.
Tensor transform_filters(const Tensor& weight, const float* first) {
  const int64_t inputs = weight.size(1), count = weight.size(0) * inputs;
  const Tensor terms = Tensor::empty(Dims{kWinogradTerms, weight.size(0), inputs}, DType::Float32);
  float* const to = terms.mutable_data<float>();
  const IntSpan strides = weight.strides();
  for (int64_t f = 0; f < count; ++f) {
    const float* filter = first + f / inputs * strides[0] + f % inputs * strides[1];
    std::array<double, 4> columns[3];
    for (int j = 0; j < 3; ++j) {
      const float* column = filter + j * strides[3];
      columns[j] = spread_taps(column[0], column[strides[2]], column[2 * strides[2]]);
    }
    for (int i = 0; i < 4; ++i) {
      const std::array row = spread_taps(columns[0][i], columns[1][i], columns[2][i]);
      for (int j = 0; j < 4; ++j) to[(4 * i + j) * count + f] = static_cast<float>(row[j]);
    }
  }
  return terms;
}

struct KeptFilters final : Derived {
  Dims shape, strides;
  int64_t offset;
  Tensor terms;
};

/// The same, made once if the weight is frozen. The result is frozen if the weight is.
Tensor filter_terms(const Tensor& weight) {
  Storage& storage = weight.storage();
  if (!storage.frozen()) return transform_filters(weight, weight.data<float>());
  // As with packed copies, the whole and its parts have separate room.
  const int64_t whole = storage.nbytes() / item_size(weight.dtype());
  int64_t room = 0;
  const auto find = [&] {
    room = whole;
    return find_derived<KeptFilters>(storage, [&](const KeptFilters& kept) {
      const int64_t taken = product(kept.shape);
      if ((taken == whole) == (weight.numel() == whole)) room -= taken;
      return kept.offset == weight.storage_offset() && same_shape(kept.shape, weight.shape()) &&
             same_shape(kept.strides, weight.strides());
    });
  };
  if (const KeptFilters* kept = find()) return kept->terms.alias();
  const LockedElements elements(storage, {0, storage.nbytes()});
  if (const KeptFilters* kept = find()) return kept->terms.alias();

  auto made = std::make_unique<KeptFilters>();
  made->shape = weight.shape();
  made->strides = weight.strides();
  made->offset = weight.storage_offset();
  made->terms =
      transform_filters(weight, static_cast<const float*>(storage.address()) + made->offset);
  made->terms.storage().freeze_unread();
  const Tensor terms = made->terms.alias();
  if (weight.numel() <= room) storage.add_derived(std::move(made));
  return terms;
}

/// The output is cut into tiles of 2 x 2 pixels, numbered row by row through the batch.
class Winograd {
 public:
  explicit Winograd(const Convolution& conv)
      : conv_(conv),
        height_(conv.window.axes[1]),
        width_(conv.window.axes[2]),
        inputs_(conv.input.size(-1)),
        outputs_(conv.out.size(-1)),
        down_(ceil_div(height_.output, 2)),
        across_(ceil_div(width_.output, 2)),
        filters_(filter_terms(conv.weight)),
        padding_(inputs_) {
    for (int term = 0; term < kWinogradTerms; ++term) {
      multipliers_[term].emplace(product_of(term), filters_, conv.precision);
    }
  }

  int64_t tiles() const { return conv_.out.size(0) * down_ * across_; }

  /// False if a sum is not finite.
  bool run(int64_t first, int64_t count) const {
    // An odd number of cache lines keeps the terms of one tile in different sets of the cache.
    const int64_t term_stride = count * inputs_ | 16, product_stride = count * outputs_ | 16;
    const Scratch scratch((kWinogradTerms * (term_stride + product_stride) + 4 * outputs_) *
                          sizeof(float));
    float* const terms = scratch.data<float>();
    float* const products = terms + kWinogradTerms * term_stride;
    float* const pixels = products + kWinogradTerms * product_stride;

    for (int64_t i = 0; i < count; ++i) {
      winograd_input_stub(Device::CPU, patch_of(first + i).data(), inputs_, terms + i * inputs_,
                          term_stride);
    }
    for (int term = 0; term < kWinogradTerms; ++term) {
      Gemm gemm = product_of(term);
      gemm.m = count;
      gemm.a = {terms + term * term_stride, inputs_, 1};
      gemm.c = products + term * product_stride;
      (*multipliers_[term])(gemm);
    }
    const Gemm ending = ending_of_convolution();
    for (int64_t i = 0; i < count; ++i) {
      const float* sums = products + i * outputs_;
      if (!winograd_output_stub(Device::CPU, sums, product_stride, outputs_, pixels)) return false;
      finish_tile(ending, first + i, pixels);
    }
    return true;
  }

 private:
  struct Corner {
    int64_t image, y, x;
  };
  Corner corner_of(int64_t tile) const {
    return {tile / across_ / down_, tile / across_ % down_ * 2, tile % across_ * 2};
  }

  Gemm product_of(int term) const {
    return {.dtype = DType::Float32,
            .m = 0,
            .n = outputs_,
            .k = inputs_,
            .b = right_matrix(filters_, term * outputs_ * inputs_, 1, inputs_),
            .c_stride = outputs_};
  }

  std::array<const float*, kWinogradTerms> patch_of(int64_t tile) const {
    const Corner corner = corner_of(tile);
    const float* image =
        conv_.input.data<float>() + corner.image * height_.input * width_.input * inputs_;
    std::array<const float*, kWinogradTerms> pixels;
    for (int i = 0; i < kWinogradTerms; ++i) {
      const int64_t y = height_.start(corner.y) + i / 4, x = width_.start(corner.x) + i % 4;
      const bool inside = y >= 0 && y < height_.input && x >= 0 && x < width_.input;
      pixels[i] = inside ? image + (y * width_.input + x) * inputs_ : padding_.data();
    }
    return pixels;
  }

  /// What follows the sums, with a row for each pixel of the output.
  Gemm ending_of_convolution() const {
    return {
        .dtype = DType::Float32,
        .m = conv_.out.numel() / outputs_,
        .n = outputs_,
        .k = 0,
        .c = output_address(conv_.out),
        .c_stride = outputs_,
        .bias = address(conv_.bias),
        .norm = {address(conv_.norm.mean), address(conv_.norm.scale), address(conv_.norm.shift)},
        .addend = address(conv_.residual),
        .addend_stride = outputs_,
        .activation = conv_.activation};
  }

  /// Stores those of a tile's pixels that lie inside the output.
  void finish_tile(const Gemm& ending, int64_t tile, float* pixels) const {
    const Corner corner = corner_of(tile);
    const int64_t wide = std::min<int64_t>(2, width_.output - corner.x);
    for (int64_t i = 0; i < 2 && corner.y + i < height_.output; ++i) {
      const int64_t pixel =
          (corner.image * height_.output + corner.y + i) * width_.output + corner.x;
      finish_stub(Device::CPU, ending,
                  {pixels + 2 * i * outputs_, outputs_, pixel, wide, 0, outputs_});
    }
  }

  const Convolution& conv_;
  const Axis &height_, &width_;
  const int64_t inputs_, outputs_, down_, across_;
  const Tensor filters_;
  const std::vector<float> padding_;
  std::optional<Multiplier> multipliers_[kWinogradTerms];
};

}  // namespace

bool suits_winograd(const Convolution& conv) {
  // The terms of a filter are sums of its taps, which a narrower type would not hold exactly.
  if (conv.weight.dtype() != DType::Float32 || is_integer(conv.precision)) return false;
  // With few channels the transforms cost more than they save, and with few pixels the larger
  // filters do.
  const auto has_enough = [](int64_t channels) { return channels >= 64 && channels % 16 == 0; };
  const auto suits = [](const Axis& axis) {
    return axis.kernel == 3 && axis.stride == 1 && axis.dilation == 1 && axis.output >= 12;
  };
  return conv.window.rank == 2 && conv.groups == 1 && suits(conv.window.axes[1]) &&
         suits(conv.window.axes[2]) && has_enough(conv.input.size(-1)) &&
         has_enough(conv.out.size(-1));
}

bool convolve_by_winograd(const Convolution& conv) {
  constexpr int64_t kMostTiles = 54;  // Their terms and products stay near the core.
  const Winograd winograd(conv);
  const int64_t tiles = winograd.tiles();
  if (tiles <= kMostTiles) return winograd.run(0, tiles);  // Its products may use the other cores.
  const int64_t block = round_up(ceil_div(tiles, ceil_div(tiles, kMostTiles)), 6);
  const int64_t work = product({tiles, kWinogradTerms, conv.input.size(-1), conv.out.size(-1)});
  std::atomic<bool> is_finite{true};
  parallel_for(ceil_div(tiles, block), work, [&](int64_t piece) {
    if (!winograd.run(piece * block, std::min(block, tiles - piece * block))) is_finite = false;
  });
  return is_finite;
}

}  // namespace pyinterp::nn
