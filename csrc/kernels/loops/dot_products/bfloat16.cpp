// The bfloat16 product for a CPU that multiplies pairs of that type.
#include "kernels/loops/nn/gemm_blocks.h"

namespace pyinterp::nn {
namespace {

struct BFloat16DotForm : PlainForm<float> {
  static constexpr Packing kPacking = Packing::BFloat16;
  static constexpr int kDepth = 2;
  static constexpr bool kRoundsLeft = true;

  static void add(Vec<float>& sum, Vec<float> a, Vec<float> b) {
    sum = add_bfloat16_dots(sum, a, b);
  }

  static void round_row(const float* from, int64_t count, float* words) {
    using Half [[gnu::may_alias]] = uint16_t;
    auto* to = reinterpret_cast<Half*>(words);
    int64_t i = 0;
    for (; i + 2 * kLanes<float> <= count; i += 2 * kLanes<float>) {
      store(words + i / 2, round_to_bfloat16(load(from + i), load(from + i + kLanes<float>)));
    }
    for (; i < count; ++i) to[i] = BFloat16(from[i]).bits;
    if (count % 2 != 0) to[count] = 0;
  }
};

}  // namespace

REGISTER_DISPATCH_IF(usable_dot_products().bfloat16, bfloat16_dots_stub,
                     multiply_in_form<BFloat16DotForm>);

}  // namespace pyinterp::nn
