// gelu, silu and relu.
#include "kernels/loops/nn/vector_activations.h"

namespace pyinterp::nn {
namespace {

void activate_row(DType dtype, Activation activation, const void* from, void* to, int64_t count) {
  visit_real(dtype, [&]<class T>() {
    activate(activation, static_cast<const T*>(from), static_cast<T*>(to), 1, count, 0);
  });
}

}  // namespace

REGISTER_DISPATCH(activate_stub, activate_row);

}  // namespace pyinterp::nn
