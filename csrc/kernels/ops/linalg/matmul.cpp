// matmul, linear, tensordot and outer, which choose among the plain products as PyTorch does.
#include <algorithm>

#include "kernels/aten.h"
#include "kernels/ops/nn_common.h"

namespace pyinterp::nn {
namespace {

IntSpan without_last(IntSpan shape, size_t count) {
  return shape.first(shape.size() > count ? shape.size() - count : 0);
}

Dims joined(IntSpan head, IntSpan tail) {
  Dims shape = head;
  for (const int64_t size : tail) shape.push_back(size);
  return shape;
}

/// Whether a batch times one matrix or vector is, without a copy, a single product.
bool folds(const Tensor& a, const Tensor& b) {
  const Tensor batch = a.dim() >= b.dim() ? a : aten::transpose(b, -2, -1);
  if (std::min(a.dim(), b.dim()) > 2 || a.dim() == 2) return false;
  for (int64_t i = 0; batch.numel() > 0 && i < batch.dim() - 2; ++i) {
    if (batch.stride(i) != batch.stride(i + 1) * batch.size(i + 1)) return false;
  }
  return true;
}

Tensor folded_product(const Tensor& batch, const Tensor& other) {
  const IntSpan leading = without_last(batch.shape(), 1);
  const Tensor rows = aten::reshape(batch, Dims{product(leading), batch.size(-1)});
  return aten::_unsafe_view(other.dim() == 2 ? aten::mm(rows, other) : aten::mv(rows, other),
                            joined(leading, other.shape().subspan(1)));
}

Tensor batched_product(const Tensor& a, const Tensor& b) {
  const Dims batch = broadcast_shapes(without_last(a.shape(), 2), without_last(b.shape(), 2));
  const auto flattened = [&](const Tensor& tensor, IntSpan matrix) {
    return aten::reshape(aten::expand(tensor, joined(batch, matrix)),
                         joined(Dims{checked_numel(batch)}, matrix));
  };
  const Tensor left = flattened(a, Dims{a.dim() > 1 ? a.size(-2) : 1, a.size(-1)});
  Dims shape = batch;
  if (a.dim() > 1) shape.push_back(a.size(-2));
  if (b.dim() == 1) {
    const Tensor columns = aten::unsqueeze(flattened(b, b.shape()), 2);
    return aten::_unsafe_view(aten::squeeze(aten::bmm(left, columns), -1), shape);
  }
  shape.push_back(b.size(-1));
  return aten::_unsafe_view(aten::bmm(left, flattened(b, b.shape().last(2))), shape);
}

Tensor matmul(const Tensor& a, const Tensor& b) {
  PYINTERP_CHECK(a.dim() > 0 && b.dim() > 0, "both operands need at least one dimension, got ",
                 a.shape(), " and ", b.shape());
  const int64_t inner = b.size(b.dim() > 1 ? -2 : 0);
  PYINTERP_CHECK(a.size(-1) == inner, "cannot multiply ", a.shape(), " by ", b.shape(), ": ",
                 a.size(-1), " != ", inner);
  if (a.dim() > 2 || b.dim() > 2) {
    if (!folds(a, b)) return batched_product(a, b);
    return a.dim() > b.dim() ? folded_product(a, b) : folded_product(aten::transpose(b, -2, -1), a);
  }
  if (b.dim() == 1) return a.dim() == 1 ? aten::dot(a, b) : aten::mv(a, b);
  return a.dim() == 2 ? aten::mm(a, b) : aten::squeeze(aten::mm(aten::unsqueeze(a, 0), b), 0);
}

/// Whether addmm can take this bias once the input's leading dimensions are folded.
bool is_row(const Tensor& bias) {
  return bias.is_contiguous() &&
         (bias.dim() == 1 || (bias.dim() == 2 && bias.size(0) == 1 && bias.size(1) > 1));
}

Tensor linear(const Tensor& input, const Tensor& weight, OptionalTensor bias) {
  PYINTERP_CHECK(input.dim() > 0 && (weight.dim() == 1 || weight.dim() == 2) &&
                     input.size(-1) == weight.size(-1),
                 "cannot apply a weight of ", weight.shape(), " to an input of ", input.shape(),
                 ": expected (out, in) and (..., in)");
  if (bias && input.dim() == 2) return aten::addmm(*bias, input, aten::t(weight));
  if (bias && input.is_contiguous() && is_row(*bias)) {
    const IntSpan leading = without_last(input.shape(), 1);
    const Tensor rows = aten::reshape(input, Dims{product(leading), input.size(-1)});
    const Tensor result = aten::addmm(*bias, rows, aten::t(weight));
    return aten::view(result, joined(leading, Dims{weight.size(0)}));
  }
  const Tensor result = aten::matmul(input, aten::t(weight));
  if (!bias) return result;
  check_alike(result, bias, "the bias");
  PYINTERP_CHECK(expands_to(bias->shape(), result.shape()), "cannot add a bias of ", bias->shape(),
                 " to a product of shape ", result.shape());
  return aten::add(result, *bias);
}

/// `tensor` as a matrix of its other dimensions by `summed`, or the reverse. Those others' sizes
/// are appended to `shape`.
Tensor as_matrix(const Tensor& tensor, IntSpan summed, bool summed_first, Dims& shape) {
  Dims inner, outer, sizes{1, 1};
  for (const int64_t dim : summed) {
    sizes[!summed_first] = product({sizes[!summed_first], tensor.size(dim)});
    inner.push_back(wrap_dim(dim, tensor.dim()));
  }
  for (int64_t dim = 0; dim < tensor.dim(); ++dim) {
    if (std::ranges::count(inner, dim) > 0) continue;
    sizes[summed_first] = product({sizes[summed_first], tensor.size(dim)});
    outer.push_back(dim);
    shape.push_back(tensor.size(dim));
  }
  const Dims order = summed_first ? joined(inner, outer) : joined(outer, inner);
  return aten::reshape(aten::permute(tensor, order), sizes);
}

Tensor tensordot(const Tensor& self, const Tensor& other, IntSpan a_dims, IntSpan b_dims) {
  PYINTERP_CHECK(a_dims.size() == b_dims.size(), "cannot pair dimensions ", a_dims, " with ",
                 b_dims);
  Tensor a = self, b = other;
  for (size_t i = 0; i < a_dims.size(); ++i) {
    const int64_t m = a.size(a_dims[i]), n = b.size(b_dims[i]);
    PYINTERP_CHECK(m == n || m == 1 || n == 1, "cannot contract dimensions ", a_dims, " of ",
                   self.shape(), " with ", b_dims, " of ", other.shape(), ": ", m, " != ", n);
    if (n == 1 && m != 1) a = aten::sum_dim_intlist(a, Dims{a_dims[i]}, true, a.dtype());
    if (m == 1 && n != 1) b = aten::sum_dim_intlist(b, Dims{b_dims[i]}, true, b.dtype());
  }
  Dims shape;
  const Tensor left = as_matrix(a, a_dims, false, shape), right = as_matrix(b, b_dims, true, shape);
  return aten::reshape(aten::mm(left, right), shape);
}

Tensor as_column(const Tensor& a, const Tensor& b) {
  PYINTERP_CHECK(a.dim() == 1 && b.dim() == 1, "expected two 1-D tensors, got ", a.shape(), " and ",
                 b.shape());
  return aten::reshape(a, Dims{a.size(0), 1});
}

Tensor copy_out(const Tensor& out, const Tensor& result) {
  check_out(out, result);
  return aten::copy_(out, result);
}

}  // namespace

PYINTERP_BUILTINS(m) {
  m.composite("matmul(Tensor self, Tensor other) -> Tensor", matmul);
  m.composite("matmul.out(Tensor self, Tensor other, *, Tensor(a!) out) -> Tensor(a!)",
              [](const Tensor& a, const Tensor& b, const Tensor& out) {
                return a.dim() == 2 && b.dim() == 2 ? aten::mm_out(a, b, out)
                                                    : copy_out(out, matmul(a, b));
              });
  m.composite("linear(Tensor input, Tensor weight, Tensor? bias=None) -> Tensor", linear);
  m.any_device(
      "linear.out(Tensor input, Tensor weight, Tensor? bias=None, *, Tensor(a!) out) -> Tensor(a!)",
      [](const Tensor& input, const Tensor& weight, OptionalTensor bias, const Tensor& out) {
        return copy_out(out, linear(input, weight, bias));
      });
  m.composite("tensordot(Tensor self, Tensor other, int[] dims_self, int[] dims_other) -> Tensor",
              tensordot);
  m.composite("outer(Tensor self, Tensor vec2) -> Tensor",
              [](const Tensor& a, const Tensor& b) { return aten::mul(as_column(a, b), b); });
  m.composite("outer.out(Tensor self, Tensor vec2, *, Tensor(a!) out) -> Tensor(a!)",
              [](const Tensor& a, const Tensor& b, const Tensor& out) {
                return aten::mul_out(as_column(a, b), b, out);
              });
}

}  // namespace pyinterp::nn
