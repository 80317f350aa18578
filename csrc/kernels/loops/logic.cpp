// Loops for comparisons, tests, and logical and bitwise operators.
#include "kernels/ops/pointwise/loops.h"

namespace pyinterp {
namespace {

PYINTERP_BINARY(eq, kOrdered, x == y)
PYINTERP_BINARY(ne, kOrdered, x != y)
PYINTERP_BINARY(lt, kOrdered, x < y)
PYINTERP_BINARY(le, kOrdered, x <= y)
PYINTERP_BINARY(gt, kOrdered, x > y)
PYINTERP_BINARY(ge, kOrdered, x >= y)

PYINTERP_UNARY(isnan, kOrdered, x != x)
PYINTERP_UNARY(isinf, kOrdered, kIsFloat<T>&& std::abs(x) == INFINITY)
PYINTERP_UNARY(isposinf, kOrdered, kIsFloat<T>&& x == INFINITY)
PYINTERP_UNARY(isneginf, kOrdered, kIsFloat<T>&& x == -INFINITY)

PYINTERP_UNARY(logical_not, kTruth, x == 0)
PYINTERP_BINARY(logical_and, kTruth, bool((x != 0) & (y != 0)))
PYINTERP_BINARY(logical_or, kTruth, (x | y) != 0)
PYINTERP_BINARY(logical_xor, kTruth, (x != 0) != (y != 0))

constexpr unsigned kBits = kWrapping | kBytes;
PYINTERP_BINARY(bitwise_and, kBits, x& y)
PYINTERP_BINARY(bitwise_or, kBits, x | y)
PYINTERP_BINARY(bitwise_xor, kBits, x ^ y)

PYINTERP_KERNEL(bitwise_not) {
  if (iter.common_dtype() == DType::Bool) return logical_not_kernel(iter);
  map_elements<1, kWrapping>(iter, [](auto x) { return ~x; });
}

}  // namespace
}  // namespace pyinterp
