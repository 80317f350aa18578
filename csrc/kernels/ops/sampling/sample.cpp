// pyinterp::sample: the calling request's own way to pick a token.
#include "kernels/ops/sampling/sample.h"

#include <algorithm>
#include <cmath>
#include <random>

#include "dispatch/request.h"
#include "kernels/builtin.h"
#include "kernels/copy.h"
#include "kernels/nn_loops.h"

namespace pyinterp {
namespace {

/// The least of the fewest probabilities that add up to `share`.
float nucleus_floor(const std::vector<float>& probabilities, double share) {
  // Those below this bound add up to less than is left out, so the sort can do without them.
  const double bound = (1 - share) / static_cast<double>(probabilities.size()) / 2;
  std::vector<float> candidates;
  std::ranges::copy_if(probabilities, std::back_inserter(candidates),
                       [&](float each) { return each >= bound; });
  std::ranges::sort(candidates, std::greater());
  double total = 0;
  for (float each : candidates) {
    if ((total += each) >= share) return each;
  }
  return candidates.back();
}

/// Above 0 and at most 1, so that it cannot fall on a probability of 0.
double draw(RandomStream& stream) {
  std::mt19937_64 generator(stream.seed + 0x9e3779b97f4a7c15 * stream.position++);
  return static_cast<double>((generator() >> 11) + 1) * 0x1p-53;
}

int64_t draw_token(std::span<const float> logits, int64_t best, Sampling& sampling) {
  const int64_t count = std::ssize(logits);
  const bool has_top_k = sampling.top_k > 0 && sampling.top_k < count;
  const float least = has_top_k ? logits[top_tokens(logits, sampling.top_k).back()] : -INFINITY;
  const auto coldness = static_cast<float>(1 / std::clamp(sampling.temperature, 1e-30, 1e30));
  std::vector<float> probabilities(count);
  std::ranges::transform(logits, probabilities.begin(), [&](float logit) {
    return logit >= least ? (logit - logits[best]) * coldness : -INFINITY;
  });
  nn::softmax_stub(Device::CPU, {DType::Float32, nn::Softmax::Kind::Plain, 1, count, count,
                                 probabilities.data(), probabilities.data()});

  auto floor = static_cast<float>(sampling.min_p) * probabilities[best];
  if (sampling.top_p < 1) floor = std::max(floor, nucleus_floor(probabilities, sampling.top_p));
  const auto kept = [&](float each) { return each >= floor ? double{each} : 0; };
  double total = 0;
  for (float each : probabilities) total += kept(each);
  const double point = draw(sampling.random) * total;
  double running = 0;
  for (int64_t token = 0; token < count; ++token) {
    if ((running += kept(probabilities[token])) >= point) return token;
  }
  return best;
}

int64_t sample(const Tensor& given) {
  PYINTERP_CHECK_AS(Value, given.dim() == 1 && given.numel() > 0 && is_floating(given.dtype()),
                    "expected floating-point logits of shape (vocabulary), got ", given.dtype(),
                    " of shape ", given.shape());
  const Tensor row = contiguous(given, DType::Float32);
  const std::span logits(row.data<float>(), row.numel());
  const int64_t best = top_tokens(logits, 1)[0];
  PYINTERP_CHECK(logits[best] > -INFINITY, "no token can be picked: the logits are ",
                 std::isnan(logits[best]) ? "nan" : "-inf");
  Request* request = Request::current();
  if (request) request->was_inspected = true;
  if (!request || request->sampling.temperature == 0 || logits[best] == INFINITY) return best;
  return draw_token(logits, best, request->sampling);
}

}  // namespace

std::vector<int64_t> top_tokens(std::span<const float> logits, int64_t count) {
  const auto before = [&](int64_t a, int64_t b) {
    if (std::isnan(logits[a]) != std::isnan(logits[b])) return std::isnan(logits[a]);
    return logits[a] > logits[b] || (!(logits[a] < logits[b]) && a < b);
  };
  const int64_t size = std::ssize(logits);
  std::vector<int64_t> heap(std::min(count, size));
  if (heap.empty()) return heap;
  std::iota(heap.begin(), heap.end(), 0);
  std::ranges::make_heap(heap, before);
  // Few runs hold a newcomer, and a run of fixed length is looked through with vectors.
  constexpr int64_t kRun = 32;
  for (int64_t first = std::ssize(heap); first < size; first += kRun) {
    if (first + kRun <= size) {
      const float least = logits[heap.front()];
      int32_t smaller = 0;
      for (int64_t i = 0; i < kRun; ++i) smaller += logits[first + i] <= least;
      if (smaller == kRun) continue;
    }
    for (int64_t token = first; token < std::min(first + kRun, size); ++token) {
      if (!before(token, heap.front())) continue;
      std::ranges::pop_heap(heap, before);
      heap.back() = token;
      std::ranges::push_heap(heap, before);
    }
  }
  std::ranges::sort_heap(heap, before);
  return heap;
}

PYINTERP_BUILTINS(m) {
  m.add("pyinterp::sample(Tensor logits) -> int", {DispatchKey::CPU}, make_kernel(sample));
}

}  // namespace pyinterp
