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

Tensor tensor_of(const std::vector<int64_t>& numbers) {
  Tensor tensor = Tensor::empty(Dims{std::ssize(numbers)}, DType::Int64);
  std::ranges::copy(numbers, tensor.mutable_data<int64_t>());
  return tensor;
}

/// Groups the equal slices along `dim`: all of them in sorted order, or only neighbours.
Found unique_slices(const Tensor& self, int64_t dim, bool sort) {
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
  const auto slice = [first = keys.data<int64_t>(), width](int64_t i) {
    return IntSpan(first + i * width, width);
  };
  const auto equal = [&](int64_t a, int64_t b) {
    const bool has_nan = is_floating(self.dtype()) && std::ranges::count(slice(a), kNaNKey) > 0;
    return !has_nan && same_shape(slice(a), slice(b));
  };

  std::vector<int64_t> order(count);
  std::iota(order.begin(), order.end(), 0);
  if (sort) {
    std::stable_sort(order.begin(), order.end(), [&](int64_t a, int64_t b) {
      return std::ranges::lexicographical_compare(slice(a), slice(b));
    });
  }
  std::vector<int64_t> firsts, inverse(count), counts;
  for (const int64_t i : order) {
    if (firsts.empty() || !equal(firsts.back(), i)) {
      firsts.push_back(i);
      counts.push_back(0);
    }
    inverse[i] = std::ssize(firsts) - 1;
    ++counts.back();
  }
  return {select_slices(self, dim, tensor_of(firsts)).read(), tensor_of(inverse),
          tensor_of(counts)};
}

Found unique_elements(const Tensor& self, bool sort, bool return_inverse, bool return_counts) {
  const Tensor dense = contiguous(self);
  const Tensor flat = dense.as_strided(Dims{self.numel()}, Dims{1}, dense.storage_offset());
  const auto [values, inverse, counts] = unique_slices(flat, 0, sort);
  return {values,
          return_inverse ? inverse.as_strided(self.shape(), contiguous_strides(self.shape()), 0)
                         : tensor_of({}),
          return_counts ? counts : tensor_of({})};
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
