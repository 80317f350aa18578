// The inner loop of attention, for prefill and decoding alike.
#pragma once

#include "kernels/nn_loops.h"

namespace pyinterp::nn {

/// Some queries of the heads that share one head of the key and value. Strides are in elements, and
/// the features of each operand are adjacent.
///
/// Each sum over features or keys is one chain, in their order, and the keys are cut into tiles at
/// fixed positions. So a query's result has the same bits whichever queries come with it, and
/// however many hidden keys follow those that it sees (law 6).
struct AttentionBlock {
  template <class Pointer>
  struct Rows {
    Pointer data;
    int64_t head_stride, stride;
  };

  /// Of the query, the output, `log_sums` and a mask of numbers: float32 or float64.
  DType dtype;
  /// Of the key and value: `dtype`, or bfloat16 beside float32.
  DType stored;
  int64_t heads, queries, keys, features;
  double scale;
  Rows<const void*> query, key, value;
  Rows<void*> output, log_sums;
  /// Its data may be null, and its keys are adjacent.
  Rows<const void*> mask;
  bool mask_is_bool;
  /// If not negative, the first query sees only this many keys, and each later one sees one more.
  int64_t causal_keys;
  /// Where else the first `common_keys` keys and values may be read, with the same strides.
  const void *common_key, *common_value;
  int64_t common_keys;
};
DECLARE_DISPATCH(void(const AttentionBlock&), attention_stub);

}  // namespace pyinterp::nn
