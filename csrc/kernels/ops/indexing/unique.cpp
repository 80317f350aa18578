// Finding the distinct elements of a tensor, or its distinct slices.
#include <algorithm>
#include <numeric>

#include "kernels/builtin.h"
#include "kernels/copy.h"
#include "kernels/ops/indexing/keys.h"
#include "kernels/ops/shape/geometry.h"
#include "pyinterp/caller.h"

namespace pyinterp {
namespace {

/// The distinct values, the place of each input among them, and how often each occurs.
using Found = std::tuple<Tensor, Tensor, Tensor>;

Tensor integers(int64_t count) { return Tensor::empty(Dims{count}, DType::Int64); }

/// Groups the runs of `order` that are `equal`, and gives each run's first member in place of its
/// value. Results that are not wanted are empty.
template <class Equal>
Found group_runs(const Tensor& order, Equal equal, bool wants_inverse, bool wants_counts) {
  const int64_t count = order.numel(), *member = order.data<int64_t>();
  const Tensor inverse = integers(wants_inverse ? count : 0), starts = integers(count + 1);
  int64_t *group_of = inverse.mutable_data<int64_t>(), *start = starts.mutable_data<int64_t>();
  int64_t groups = 0;
  for (int64_t i = 0; i < count; ++i) {
    start[groups] = i;  // Without a branch: the next overwrites it, unless a group begins here.
    groups += i == 0 || !equal(member[i - 1], member[i]);
    if (wants_inverse) group_of[member[i]] = groups - 1;
  }
  start[groups] = count;
  const Tensor firsts = integers(groups), counts = integers(wants_counts ? groups : 0);
  std::transform(start, start + groups, firsts.mutable_data<int64_t>(),
                 [&](int64_t i) { return member[i]; });
  std::transform(start + 1, start + 1 + counts.numel(), start, counts.mutable_data<int64_t>(),
                 std::minus());
  return {firsts, inverse, counts};
}

/// Groups the equal slices along `dim`: all of them in sorted order, or only neighbours.
Found unique_slices(const Tensor& self, int64_t dim, bool sort, bool wants_inverse = true,
                    bool wants_counts = true) {
  PYINTERP_CHECK_AS(NotImplemented, !self.is_meta(),
                    "the result's shape depends on the data, which a meta tensor lacks");
  PYINTERP_CHECK_AS(Index, self.dim() > 0, "a 0-d tensor has no dimension ", dim);
  dim = wrap_dim(dim, self.dim());
  const int64_t count = self.size(dim);
  PYINTERP_CHECK(self.numel() > 0 || count == 0, "the slices of shape ", self.shape(),
                 " along dimension ", dim, " are empty");
  const ReleaseGil unlocked(self.numel());
  Geometry view(self);
  std::rotate(view.shape.begin(), view.shape.begin() + dim, view.shape.begin() + dim + 1);
  std::rotate(view.strides.begin(), view.strides.begin() + dim, view.strides.begin() + dim + 1);
  const Tensor keys = keys_of(self.as_strided(view.shape, view.strides, view.offset));
  const int64_t width = count == 0 ? 0 : self.numel() / count;
  const int64_t* key = keys.data<int64_t>();
  const bool floating = is_floating(self.dtype());
  const auto slice = [&](int64_t i) { return IntSpan(key + i * width, width); };
  const auto equal_slices = [&](int64_t a, int64_t b) {
    return same_shape(slice(a), slice(b)) && !(floating && std::ranges::count(slice(a), kNaNKey));
  };
  const auto equal_elements = [=](int64_t a, int64_t b) {
    return (key[a] == key[b]) & !(floating & (key[a] == kNaNKey));
  };

  const Tensor order = integers(count);
  int64_t* positions = order.mutable_data<int64_t>();
  std::iota(positions, positions + count, int64_t{0});
  if (sort && width == 1) {
    rank_keys(positions, keys, count, count, false);
  } else if (sort) {
    std::stable_sort(positions, positions + count, [&](int64_t a, int64_t b) {
      return std::ranges::lexicographical_compare(slice(a), slice(b));
    });
  }
  const auto [firsts, inverse, counts] =
      width == 1 ? group_runs(order, equal_elements, wants_inverse, wants_counts)
                 : group_runs(order, equal_slices, wants_inverse, wants_counts);
  return {select_slices(self, dim, firsts).read(), inverse, counts};
}

Found unique_elements(const Tensor& self, bool sort, bool return_inverse, bool return_counts) {
  const Tensor dense = contiguous(self);
  const Tensor flat = dense.as_strided(Dims{self.numel()}, Dims{1}, dense.storage_offset());
  const auto [values, inverse, counts] =
      unique_slices(flat, 0, sort, return_inverse, return_counts);
  return {values,
          return_inverse ? inverse.as_strided(self.shape(), contiguous_strides(self.shape()), 0)
                         : inverse,
          counts};
}

// As in PyTorch's CPU kernels, results are sorted whether or not that is asked, and the forms with
// a dimension give all three results.

Found unique2(const Tensor& self, bool, bool return_inverse, bool return_counts) {
  return unique_elements(self, true, return_inverse, return_counts);
}

std::tuple<Tensor, Tensor> unique(const Tensor& self, bool, bool return_inverse) {
  const auto [values, inverse, counts] = unique_elements(self, true, return_inverse, false);
  return {values, inverse};
}

Found unique_dim(const Tensor& self, int64_t dim, bool, bool, bool) {
  return unique_slices(self, dim, true);
}

Found unique_consecutive(const Tensor& self, bool return_inverse, bool return_counts,
                         std::optional<int64_t> dim) {
  if (!dim || (*dim == 0 && self.dim() == 1))
    return unique_elements(self, false, return_inverse, return_counts);
  return unique_slices(self, *dim, false);
}

}  // namespace

#define FLAGS "bool return_inverse=False, bool return_counts=False"
#define FOUND ") -> (Tensor, Tensor, Tensor)"

PYINTERP_BUILTINS(m) {
  m.kernel("_unique(Tensor self, bool sorted=True, bool return_inverse=False) -> (Tensor, Tensor)",
           unique);
  m.kernel("_unique2(Tensor self, bool sorted=True, " FLAGS FOUND, unique2);
  m.kernel("unique_dim(Tensor self, int dim, bool sorted=True, " FLAGS FOUND, unique_dim);
  m.kernel("unique_consecutive(Tensor self, " FLAGS ", int? dim=None" FOUND, unique_consecutive);
}

}  // namespace pyinterp
