#include "engine/tokens.h"

#include <algorithm>
#include <cmath>

#include "kernels/aten.h"
#include "kernels/copy.h"
#include "kernels/nn_loops.h"
#include "kernels/ops/sampling/sample.h"
#include "kernels/parallel.h"

namespace pyinterp::engine {
namespace {

using Row = std::span<const float>;

TokenLogprobs logprobs_of(Row logits, int64_t token, int64_t alternatives) {
  PYINTERP_CHECK_AS(Index, token < std::ssize(logits), "token ", token, " is not among the ",
                    logits.size(), " that the model has logits for");
  const int64_t count = std::ssize(logits);
  const nn::Scratch memory(count * sizeof(float));
  float* const logprobs = memory.data<float>();
  nn::softmax_stub(Device::CPU, {DType::Float32, nn::Softmax::Kind::Log, 1, count, count,
                                 logits.data(), logprobs});
  TokenLogprobs found{logprobs[token], {}};
  for (int64_t each : top_tokens(logits, alternatives))
    found.top.emplace_back(each, logprobs[each]);
  return found;
}

/// The repetition penalty covers the prompt too, as in transformers. OpenAI's two do not.
void penalise(const Request& request, std::span<float> logits) {
  const Sampling& sampling = request.sampling;
  const auto for_each_new = [&](size_t first, const auto& change) {
    std::vector<bool> seen(logits.size());
    for (size_t token : std::span(request.tokens).subspan(first)) {
      if (token >= logits.size()) continue;
      change(logits[token], !seen[token]);
      seen[token] = true;
    }
  };
  if (const auto penalty = static_cast<float>(sampling.repetition_penalty); penalty != 1) {
    for_each_new(0, [&](float& logit, bool is_first) {
      if (is_first) logit = logit < 0 ? logit * penalty : logit / penalty;
    });
  }
  if (sampling.presence_penalty != 0 || sampling.frequency_penalty != 0) {
    for_each_new(request.prompt_tokens, [&](float& logit, bool is_first) {
      logit -= sampling.frequency_penalty + (is_first ? sampling.presence_penalty : 0);
    });
  }
  for (const auto& [token, bias] : sampling.logit_bias) {
    if (token >= 0 && token < std::ssize(logits)) logits[token] += bias;
  }
}

void hide_all_but(const Tensor& allowed, std::span<float> logits) {
  const Tensor words = contiguous(allowed, DType::Int32);
  const int64_t size = std::ssize(logits);
  for (int64_t first = 0; first < size; first += 32) {
    const int32_t word = first / 32 < words.numel() ? words.data<int32_t>()[first / 32] : 0;
    if (word == -1) continue;
    for (int64_t bit = 0; bit < std::min<int64_t>(32, size - first); ++bit) {
      if (!(word >> bit & 1)) logits[first + bit] = -INFINITY;
    }
  }
}

int64_t sample_token(const Request& request, Row row, const Tensor& allowed) {
  const Tensor tensor = Tensor::empty(Dims{std::ssize(row)}, DType::Float32);
  const std::span logits(tensor.mutable_data<float>(), row.size());
  std::ranges::copy(row, logits.begin());
  penalise(request, logits);
  if (allowed.defined()) hide_all_but(allowed, logits);
  const auto token = aten::sample.call<int64_t>(tensor);
  if (token >= 0 && token < std::ssize(row)) return token;
  Error error(ErrorKind::Runtime,
              concat("the handler of pyinterp::sample in ", request.home, " picked ", token,
                     ", which is no token id from 0 to ", row.size() - 1));
  error.blame(ErrorOrigin::Override);
  throw error;
}

const Tensor& logits_in(const Value& output) {
  const Value& value =
      output.has_items() && !output.items().empty() ? output.items().back() : output;
  const Tensor& logits = value.to_tensor();
  PYINTERP_CHECK_AS(Type,
                    logits.device() == Device::CPU && !logits.subclass() && logits.dim() > 0 &&
                        logits.numel() > 0,
                    "the logits must be a plain tensor on the CPU, and not empty");
  return logits;
}

}  // namespace

std::vector<Value> decoder_inputs(const Request& request, const TokenRange& range) {
  PYINTERP_CHECK(
      0 <= range.begin && range.begin < range.end && range.end <= std::ssize(request.tokens),
      "the request has no tokens ", range.begin, " to ", range.end);
  const int64_t count = range.end - range.begin;
  const Tensor ids = Tensor::empty(Dims{1, count}, DType::Int64);
  const Tensor positions = Tensor::empty(Dims{count}, DType::Int64);
  std::copy_n(&request.tokens[range.begin], count, ids.mutable_data<int64_t>());
  std::iota(positions.mutable_data<int64_t>(), positions.mutable_data<int64_t>() + count,
            range.begin);
  return {ids, positions};
}

std::vector<TokenLogprobs> read_logits(Request& request, const TokenRange& range,
                                       const Value& output) {
  const Tensor logits = contiguous(logits_in(output), DType::Float32);
  const int64_t width = logits.size(-1), rows = logits.numel() / width;
  const auto row = [&](int64_t i) { return Row(logits.data<float>() + i * width, width); };
  if (range.keeps_logits) request.result = logits.deep_copy();

  std::vector<TokenLogprobs> found;
  if (range.prompt_logprobs >= 0) {
    PYINTERP_CHECK(rows == range.end - range.begin, "scoring ", range.end - range.begin,
                   " tokens needs logits for each, and the model gave ", logits.shape());
    found.resize(std::min(rows, std::ssize(request.tokens) - 1 - range.begin));
    parallel_for(std::ssize(found), 32 * logits.numel(), [&](int64_t i) {
      found[i] = logprobs_of(row(i), request.tokens[range.begin + i + 1], range.prompt_logprobs);
    });
  }
  if (!range.samples) return found;
  request.tokens.push_back(sample_token(request, row(rows - 1), range.allowed));
  if (range.logprobs >= 0) {
    found.push_back(logprobs_of(row(rows - 1), request.tokens.back(), range.logprobs));
  }
  return found;
}

}  // namespace pyinterp::engine
