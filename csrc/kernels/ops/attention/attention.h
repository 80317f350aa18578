// The attention kernel, and the cases that it takes.
#pragma once

#include "kernels/ops/nn_common.h"

namespace pyinterp::nn {

/// Why the kernel cannot take these shapes, or null if it can. `grouped` lets several heads of the
/// query share one of the key and value.
const char* attention_obstacle(const Tensor& query, const Tensor& key, const Tensor& value,
                               OptionalTensor mask, bool grouped);

/// Tensors with the dtype and strides of a key and a value, and the same bits in their first
/// `positions`. Requests that all read those from one place find them in the processor's cache.
struct CommonKeys {
  Tensor key, value;
  int64_t positions = 0;
};

struct Attended {
  Tensor output, log_sums;
};
/// For operands with no obstacle. The mask may be bool. Keys after the last that a query may see
/// are not read, and a query's result has the same bits beside any other queries and hidden keys.
Attended attend(const Tensor& query, const Tensor& key, const Tensor& value, OptionalTensor mask,
                bool causal, double scale, const CommonKeys& common = {});

/// `scale`, or the default for this query.
double attention_scale(const Tensor& query, std::optional<double> scale);

/// Throws unless the three share a floating dtype and a device, and the mask suits them.
void check_attention_dtypes(const Tensor& query, const Tensor& key, const Tensor& value,
                            OptionalTensor mask);

}  // namespace pyinterp::nn
