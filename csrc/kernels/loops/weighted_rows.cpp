#include "kernels/ops/weighted_rows.h"

#include "kernels/nn_loops.h"

namespace pyinterp::nn {
namespace {

void weighted_row(DType dtype, void* to, const void* from, double weight, int64_t count,
                  bool adds) {
  visit_real(dtype, [&]<class T>() {
    T* out = static_cast<T*>(to);
    const T *in = static_cast<const T*>(from), factor = static_cast<T>(weight);
    if (adds) {
      for (int64_t i = 0; i < count; ++i) out[i] += in[i] * factor;
    } else {
      for (int64_t i = 0; i < count; ++i) out[i] = in[i] * factor;
    }
  });
}

REGISTER_DISPATCH(weighted_row_stub, weighted_row);

}  // namespace
}  // namespace pyinterp::nn
