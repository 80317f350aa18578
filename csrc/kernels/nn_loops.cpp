#include "kernels/nn_loops.h"

#include "kernels/matmul_loops.h"
#include "pyinterp/storage.h"

namespace pyinterp::nn {

DEFINE_DISPATCH(gemm_stub);
DEFINE_DISPATCH(pack_columns_stub);
DEFINE_DISPATCH(copy_block_stub);
DEFINE_DISPATCH(narrow_gemm_stub);
DEFINE_DISPATCH(finish_stub);
DEFINE_DISPATCH(finish_bfloat16_stub);
DEFINE_DISPATCH(copy_matrix_stub);
DEFINE_DISPATCH(activate_stub);
DEFINE_DISPATCH(softmax_stub);
DEFINE_DISPATCH(layer_norm_stub);
DEFINE_DISPATCH(moments_stub);
DEFINE_DISPATCH(channel_affine_stub);
DEFINE_DISPATCH(reduce_window_stub);

// These two are not inline, so that no instruction set's build of them reaches the others.
Scratch::Scratch(int64_t nbytes) {
  if (nbytes == 0) return;
  storage_ = Storage::allocate(nbytes, Device::CPU).release();
  data_ = storage_->data();
}

Scratch::~Scratch() { Ref<Storage>::adopt(storage_); }

}  // namespace pyinterp::nn
