#include "kernels/weight_formats.h"

#include <bit>

#include "pyinterp/half.h"

namespace pyinterp::nn {
namespace {

/// One column of a packed matrix.
class Column {
 public:
  Column(const PackedShape& shape, const char* packed, int64_t column)
      : words_(reinterpret_cast<const uint32_t*>(
                   packed + shape.offset_of(column / kPanelColumns * kPanelColumns)) +
               column % kPanelColumns),
        scale_(reinterpret_cast<const float*>(packed + shape.scales_offset()) + column) {}

  /// Field number `index` of a step's word.
  template <int Bits>
  uint32_t field(int64_t step, int64_t index) const {
    return words_[step * kPanelColumns] >> index * Bits & ((uint64_t{1} << Bits) - 1);
  }
  float scale() const { return *scale_; }

 private:
  const uint32_t* words_;
  const float* scale_;
};

template <class T>
void unpack_halves(const PackedShape& shape, const char* packed, int64_t column, float* to) {
  const Column from(shape, packed, column);
  for (int64_t p = 0; p < shape.k; ++p) {
    to[p] = std::bit_cast<T>(static_cast<uint16_t>(from.field<16>(p / 2, p % 2)));
  }
}

}  // namespace

DEFINE_DISPATCH(pack_plain_stub);
DEFINE_DISPATCH(pack_float16_stub);
DEFINE_DISPATCH(pack_bfloat16_stub);
DEFINE_DISPATCH(pack_int8_stub);
DEFINE_DISPATCH(pack_int4_stub);
DEFINE_DISPATCH(float16_gemm_stub);
DEFINE_DISPATCH(bfloat16_gemm_stub);
DEFINE_DISPATCH(bfloat16_dots_stub);
DEFINE_DISPATCH(int8_gemm_stub);
DEFINE_DISPATCH(int8_dots_stub);
DEFINE_DISPATCH(int4_dots_stub);

void unpack_plain(const PackedShape& shape, const char* packed, int64_t column, float* to) {
  const Column from(shape, packed, column);
  for (int64_t p = 0; p < shape.k; ++p) to[p] = std::bit_cast<float>(from.field<32>(p, 0));
}

void unpack_float16(const PackedShape& shape, const char* packed, int64_t column, float* to) {
  unpack_halves<Half>(shape, packed, column, to);
}

void unpack_bfloat16(const PackedShape& shape, const char* packed, int64_t column, float* to) {
  unpack_halves<BFloat16>(shape, packed, column, to);
}

void unpack_int8(const PackedShape& shape, const char* packed, int64_t column, float* to) {
  const Column from(shape, packed, column);
  const float scale = from.scale();
  for (int64_t p = 0; p < shape.k; ++p) to[p] = (from.field<8>(p / 4, p % 4) - 128.f) * scale;
}

void unpack_int4(const PackedShape& shape, const char* packed, int64_t column, float* to) {
  const Column from(shape, packed, column);
  const auto* input_scales = reinterpret_cast<const float*>(packed + shape.input_scales_offset());
  const float scale = from.scale();
  for (int64_t p = 0; p < shape.k; ++p) {
    const int64_t first = p / 64 * kInt4Steps, block = p / 32 % 2;
    const float root = from.field<8>(first, 2 * block), zero = from.field<8>(first, 2 * block + 1);
    const float code = from.field<4>(first + 1 + p % 64 / 8, p % 4 * 2 + p / 4 % 2);
    to[p] = (code - zero / 16) * root * root * scale * input_scales[p];
  }
}

}  // namespace pyinterp::nn
