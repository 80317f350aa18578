// Floating-point products. Narrow weights are widened in registers, so they lose nothing more.
#include "kernels/loops/nn/gemm_blocks.h"

namespace pyinterp::nn {
namespace {

struct BFloat16Form : PlainForm<float> {
  static constexpr Packing kPacking = Packing::BFloat16;
  static constexpr int kDepth = 2, kParts = 2;
  static Vec<float> part(Vec<float> words, int index) { return bfloat16_in(words, index); }
};

struct Float16Form : PlainForm<float> {
  static constexpr Packing kPacking = Packing::Float16;
  static constexpr int kDepth = 2, kParts = 2;
  static Vec<float> part(Vec<float> words, int index) { return float16_in(words, index); }
};

struct Int8WeightForm : PlainForm<float> {
  static constexpr Packing kPacking = Packing::Int8;
  static constexpr int kDepth = 4, kParts = 4;
  static Vec<float> part(Vec<float> words, int index) {
    return to_floats((reinterpret_cast<Words>(words) >> 8 * index & 255) - 128);
  }
};

void gemm(const Gemm& g) {
  visit_real(g.dtype, [&]<class T>() { multiply_in_form<PlainForm<T>>(g); });
}

}  // namespace

REGISTER_DISPATCH(gemm_stub, gemm);
REGISTER_DISPATCH(float16_gemm_stub, multiply_in_form<Float16Form>);
REGISTER_DISPATCH(bfloat16_gemm_stub, multiply_in_form<BFloat16Form>);
REGISTER_DISPATCH(int8_gemm_stub, multiply_in_form<Int8WeightForm>);
REGISTER_DISPATCH_IF(!usable_dot_products().bfloat16, bfloat16_dots_stub,
                     multiply_in_form<BFloat16Form>);

}  // namespace pyinterp::nn
