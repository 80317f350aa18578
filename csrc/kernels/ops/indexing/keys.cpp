#include "kernels/ops/indexing/keys.h"

#include <algorithm>
#include <bit>
#include <numeric>

#include "kernels/copy.h"
#include "kernels/nn_loops.h"

namespace pyinterp {

DEFINE_DISPATCH(float_keys_stub);

namespace {

/// The key is the high half and the position the low one, so ties keep their order.
using Ranked = __int128_t;
Ranked ranked_at(int64_t key, int64_t position) { return Ranked{key} << 64 | position; }
int64_t key_in(Ranked entry) { return static_cast<int64_t>(entry >> 64); }

/// A radix sort, over only the bits in which the keys differ: 32 for float32, and 16 for bfloat16.
/// Returns the buffer that holds the result.
Ranked* sort_entries(Ranked* entries, Ranked* spare, int64_t size) {
  int64_t lowest = key_in(entries[0]), highest = lowest;
  uint64_t differing = 0;
  for (const Ranked entry : std::span(entries, size)) {
    lowest = std::min(lowest, key_in(entry));
    highest = std::max(highest, key_in(entry));
    differing |= key_in(entry) ^ key_in(entries[0]);
  }
  if (!differing) return entries;
  const auto above_lowest = [lowest](uint64_t key) { return key - lowest; };
  const int first = std::countr_zero(differing), end = std::bit_width(above_lowest(highest));
  constexpr int kWidestDigit = 11;
  const int widest = size < 1 << kWidestDigit ? 8 : kWidestDigit;
  const int passes = (end - first + widest - 1) / widest,
            width = (end - first + passes - 1) / passes;
  if (size < 32 * passes + 16) {
    std::sort(entries, entries + size);
    return entries;
  }
  int64_t buckets[1 << kWidestDigit];
  const std::span next(buckets, size_t{1} << width);
  for (int shift = first; shift < end; shift += width) {
    const auto bucket = [&](Ranked entry) -> int64_t& {
      return next[above_lowest(key_in(entry)) >> shift & (next.size() - 1)];
    };
    std::ranges::fill(next, 0);
    for (const Ranked entry : std::span(entries, size)) ++bucket(entry);
    std::exclusive_scan(next.begin(), next.end(), next.begin(), int64_t{0});
    for (const Ranked entry : std::span(entries, size)) spare[bucket(entry)++] = entry;
    std::swap(entries, spare);
  }
  return entries;
}

/// `heap` starts as the first entries of a row, and ends as its lowest, in order.
void select_lowest(std::span<Ranked> heap, const int64_t* keys, int64_t size, int64_t flip) {
  std::make_heap(heap.begin(), heap.end());
  int64_t worst = key_in(heap.front());
  for (int64_t i = std::ssize(heap); i < size; ++i) {
    if ((keys[i] ^ flip) >= worst) [[likely]]
      continue;
    std::pop_heap(heap.begin(), heap.end());
    heap.back() = ranked_at(keys[i] ^ flip, i);
    std::push_heap(heap.begin(), heap.end());
    worst = key_in(heap.front());
  }
  std::sort(heap.begin(), heap.end());
}

}  // namespace

Tensor keys_of(const Tensor& self) {
  if (!is_floating(self.dtype())) return fresh_copy(self, DType::Int64);
  const DType dtype = self.dtype() == DType::Float64 ? DType::Float64 : DType::Float32;
  const Tensor values = contiguous(self, dtype);
  Tensor keys = Tensor::empty(self.shape(), DType::Int64);
  float_keys_stub(Device::CPU, keys.mutable_data<int64_t>(), values.data(), dtype, keys.numel());
  return keys;
}

void rank_keys(int64_t* ranks, const Tensor& keys, int64_t size, int64_t kept, bool descending) {
  if (kept == 0) return;
  const bool few = kept <= size / 32;
  const int64_t held = few ? kept : size, flip = descending ? -1 : 0;
  const nn::Scratch scratch(2 * held * sizeof(Ranked));
  const int64_t* row = keys.data<int64_t>();
  for (int64_t rows = keys.numel() / size; rows > 0; --rows, row += size) {
    Ranked* entries = scratch.data<Ranked>();
    for (int64_t i = 0; i < held; ++i) entries[i] = ranked_at(row[i] ^ flip, i);
    if (few) {
      select_lowest(std::span(entries, kept), row, size, flip);
    } else {
      entries = sort_entries(entries, entries + size, size);
    }
    for (int64_t i = 0; i < kept; ++i) *ranks++ = static_cast<int64_t>(entries[i]);
  }
}

}  // namespace pyinterp
