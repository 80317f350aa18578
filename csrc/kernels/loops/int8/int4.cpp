// The int4 matmul for a CPU that has no dot product of bytes.
#include "kernels/loops/int8/int4.h"

namespace pyinterp::nn {
namespace {

/// Sums are pairs of int16, in which the 16 products that each gets of a block fit.
struct ShortSums {
  static Words add(Words sums, Words codes, Words activations) {
    const Shorts added = reinterpret_cast<Shorts>(sums) + dot_byte_pairs(codes, activations);
    // Unless each sum is pinned down, the compiler regroups them and runs out of registers.
    return rounded(reinterpret_cast<Words>(added));
  }
  static Words total(Words sums) { return dot_pairs(reinterpret_cast<Shorts>(sums), Shorts{} + 1); }
};

}  // namespace

REGISTER_DISPATCH_IF(!usable_dot_products().int8, int4_dots_stub,
                     multiply_integers<Int4<ShortSums>::Form>);

}  // namespace pyinterp::nn
