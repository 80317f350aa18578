// Looking values up in a table.
#include <algorithm>

#include "kernels/builtin.h"
#include "kernels/copy.h"
#include "kernels/ops/indexing/keys.h"
#include "pyinterp/caller.h"
#include "pyinterp/tensor_iterator.h"

namespace pyinterp {
namespace {

const Tensor& as_tensor(const Tensor& tensor) { return tensor; }
Tensor as_tensor(Scalar number) { return Tensor::wrap_number(number); }

/// Values to look up in a table, both as keys of the dtype that they promote to.
struct Lookup {
  Lookup(const Tensor& values, const Tensor& table, DType result) {
    const Tensor* both[] = {&values, &table};
    const DType dtype = result_type(both);
    const Tensor& leader = values.is_wrapped_number() ? table : values;
    check_device(leader, table, "both tensors");
    out = Tensor::empty(values.shape(), result, leader.device());
    if (out.is_meta() || out.numel() == 0) return;
    floating = is_floating(dtype);
    value_keys = keys_of(cast(values, dtype));
    table_keys = keys_of(cast(table, dtype));
  }
  bool has_work() const { return value_keys.defined(); }
  bool is_nan(int64_t key) const { return floating & (key == kNaNKey); }

  Tensor out, value_keys, table_keys;
  bool floating = false;
};

/// For each key, the partition point of `before(entry, key)` in a table. The probes are those of a
/// plain binary search, which decide the answer if the table is not sorted. Several searches take
/// each step together, without branches, so that none waits for its own last load.
template <class Before>
void search_table(int64_t* found, const int64_t* keys, int64_t count, const int64_t* table,
                  int64_t size, Before before) {
  constexpr int64_t kTogether = 16;
  if (size == 0) return void(std::fill_n(found, count, 0));
  for (int64_t done = 0; done < count; done += kTogether) {
    const int64_t width = std::min(kTogether, count - done);
    uint64_t first[kTogether] = {}, left[kTogether];
    std::fill_n(left, kTogether, size);
    for (int64_t steps = size; steps > 1; steps /= 2) {
      for (int64_t i = 0; i < width; ++i) {
        const uint64_t half = left[i] / 2, passed = before(table[first[i] + half], keys[done + i]);
        first[i] += (half + 1) & -passed;
        left[i] = (left[i] - passed) / 2;
      }
    }
    // Each search has one entry left by now, or none.
    for (int64_t i = 0; i < width; ++i)
      found[done + i] = first[i] + (left[i] & before(table[first[i] & -left[i]], keys[done + i]));
  }
}

template <class Values>
Tensor searchsorted(const Tensor& sequence, const Values& wanted, bool out_int32, bool right,
                    std::optional<std::string_view> side, OptionalTensor sorter) {
  const Tensor values = as_tensor(wanted);
  PYINTERP_CHECK(!side || side == "right" || (side == "left" && !right),
                 "side must be 'left' or 'right', and agree with right; got '", *side, "'");
  right = right || side == "right";
  const int64_t rank = sequence.dim();
  PYINTERP_CHECK(
      rank == 1 || (rank > 1 && values.dim() == rank &&
                    same_shape(sequence.shape().first(rank - 1), values.shape().first(rank - 1))),
      "the boundaries, of shape ", sequence.shape(), ", must be a vector or match shape ",
      values.shape(), " in all but the last dimension");
  PYINTERP_CHECK(!sorter || same_shape(sorter->shape(), sequence.shape()), "the sorter, of shape ",
                 sorter->shape(), ", must have the boundaries' shape, ", sequence.shape());
  const Lookup lookup(values, sorter ? select_along(sequence, rank - 1, *sorter).read() : sequence,
                      DType::Int64);
  if (lookup.has_work()) {
    const ReleaseGil unlocked(values.numel());
    const int64_t size = sequence.size(-1), per_row = rank == 1 ? values.numel() : values.size(-1);
    int64_t* out = lookup.out.mutable_data<int64_t>();
    const int64_t* keys = lookup.value_keys.data<int64_t>();
    int64_t* row = lookup.table_keys.mutable_data<int64_t>();
    // As in ATen, a boundary of NaN comes before everything.
    if (lookup.floating) std::replace(row, row + sequence.numel(), kNaNKey, INT64_MIN);
    for (int64_t i = 0; i < values.numel(); i += per_row, row += size) {
      right ? search_table(out + i, keys + i, per_row, row, size, std::less_equal())
            : search_table(out + i, keys + i, per_row, row, size, std::less());
    }
  }
  return out_int32 ? cast(lookup.out, DType::Int32) : lookup.out;
}

template <class Values>
Tensor bucketize(const Values& self, const Tensor& boundaries, bool out_int32, bool right) {
  PYINTERP_CHECK(boundaries.dim() == 1, "the boundaries must be a vector, got shape ",
                 boundaries.shape());
  return searchsorted(boundaries, as_tensor(self), out_int32, right, std::nullopt, std::nullopt);
}

template <class Elements, class Tests>
Tensor isin(const Elements& elements, const Tests& tests, bool /*assume_unique*/, bool invert) {
  const Lookup lookup(as_tensor(elements), as_tensor(tests), DType::Bool);
  if (!lookup.has_work()) return lookup.out;
  const std::span table(lookup.table_keys.mutable_data<int64_t>(), lookup.table_keys.numel());
  const ReleaseGil unlocked(lookup.out.numel() + lookup.table_keys.numel());
  std::sort(table.begin(), table.end());
  const int64_t size = std::unique(table.begin(), table.end()) - table.begin();
  const int64_t count = lookup.out.numel(), *keys = lookup.value_keys.data<int64_t>();
  const Tensor places = Tensor::empty(Dims{count}, DType::Int64);
  int64_t* at = places.mutable_data<int64_t>();
  // Leaving out the last entry keeps every place inside the table.
  search_table(at, keys, count, table.data(), std::max<int64_t>(size - 1, 0), std::less());
  bool* out = lookup.out.mutable_data<bool>();
  for (int64_t i = 0; i < count; ++i)
    out[i] = invert != (size > 0 && (table[at[i]] == keys[i]) & !lookup.is_nan(keys[i]));
  return lookup.out;
}

}  // namespace

PYINTERP_BUILTINS(m) {
#define SEARCH ", *, bool out_int32=False, bool right=False"
#define SIDE ", str? side=None, Tensor? sorter=None) -> Tensor"
#define ISIN ", *, bool assume_unique=False, bool invert=False) -> Tensor"
  m.kernel("bucketize.Tensor(Tensor self, Tensor boundaries" SEARCH ") -> Tensor",
           bucketize<Tensor>);
  m.kernel("bucketize.Scalar(Scalar self, Tensor boundaries" SEARCH ") -> Tensor",
           bucketize<Scalar>);
  m.kernel("searchsorted.Tensor(Tensor sorted_sequence, Tensor self" SEARCH SIDE,
           searchsorted<Tensor>);
  m.kernel("searchsorted.Scalar(Tensor sorted_sequence, Scalar self" SEARCH SIDE,
           searchsorted<Scalar>);
  m.kernel("isin.Tensor_Tensor(Tensor elements, Tensor test_elements" ISIN, isin<Tensor, Tensor>);
  m.kernel("isin.Tensor_Scalar(Tensor elements, Scalar test_element" ISIN, isin<Tensor, Scalar>);
  m.kernel("isin.Scalar_Tensor(Scalar element, Tensor test_elements" ISIN, isin<Scalar, Tensor>);
}

}  // namespace pyinterp
