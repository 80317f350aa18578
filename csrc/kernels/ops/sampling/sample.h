// Picking tokens from logits.
#pragma once

#include <span>
#include <vector>

namespace pyinterp {

/// The indices of the `count` largest logits, from the largest down. Of equal ones the first comes
/// first, and a NaN is larger than any number.
std::vector<int64_t> top_tokens(std::span<const float> logits, int64_t count);

}  // namespace pyinterp
