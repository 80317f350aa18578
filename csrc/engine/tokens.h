// The two ends of a decoder's run: from a request's tokens to inputs, and from logits to a token.
#pragma once

#include "dispatch/request.h"

namespace pyinterp::engine {

/// Computes some of a request's tokens. If they reach its last, it may sample the next.
struct TokenRange {
  int64_t begin, end;
  bool samples = false;
  /// How many alternatives to report beside a token's log-probability. Negative reports neither.
  int64_t prompt_logprobs = -1, logprobs = -1;
  /// If defined, an int32 bitmask of the tokens that may be sampled.
  Tensor allowed = {};
  /// Whether to leave the logits in the request's `result`.
  bool keeps_logits = false;
};

struct TokenLogprobs {
  float logprob;
  std::vector<std::pair<int64_t, float>> top;
};

/// `input_ids` and `cache_position`.
std::vector<Value> decoder_inputs(const Request& request, const TokenRange& range);

/// Adds the sampled token to the request's. Gives an entry for each token that follows one of the
/// range's and that it asked about.
std::vector<TokenLogprobs> read_logits(Request& request, const TokenRange& range,
                                       const Value& output);

}  // namespace pyinterp::engine
