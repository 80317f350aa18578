// Layers and norms that are a few calls of other operators.
#include <algorithm>
#include <cmath>

#include "kernels/aten.h"
#include "kernels/ops/nn_common.h"

namespace pyinterp::nn {
namespace {

Tensor bilinear(const Tensor& x1, const Tensor& x2, const Tensor& weight, OptionalTensor bias) {
  PYINTERP_CHECK(x1.dim() > 0 && x1.dim() == x2.dim() &&
                     same_shape(x1.shape().first(x1.dim() - 1), x2.shape().first(x2.dim() - 1)),
                 "the inputs may differ only in their last dimension, got ", x1.shape(), " and ",
                 x2.shape());
  PYINTERP_CHECK(
      weight.dim() == 3 && weight.size(1) == x1.size(-1) && weight.size(2) == x2.size(-1),
      "expected a weight of (outputs, ", x1.size(-1), ", ", x2.size(-1), "), got ", weight.shape());
  PYINTERP_CHECK(!bias || same_shape(bias->shape(), weight.shape().first(1)), "expected a bias of ",
                 weight.size(0), " elements, got ", bias->shape());
  Dims shape = x1.shape();
  shape.back() = weight.size(0);
  const int64_t rows = product(x1.shape().first(x1.dim() - 1));
  const Tensor left = aten::matmul(aten::reshape(x1, Dims{rows, x1.size(-1)}), weight);
  const Tensor sums =
      aten::sum_dim_intlist(aten::mul(left, aten::reshape(x2, Dims{rows, x2.size(-1)})), Dims{2});
  const Tensor result = aten::contiguous(aten::reshape(aten::t(sums), shape));
  return bias ? aten::add(result, *bias) : result;
}

/// What bilinear decomposes to. Each operand lacks the dimensions in its `expand` list.
Tensor trilinear(const Tensor& a, const Tensor& b, const Tensor& c, IntSpan expand_a,
                 IntSpan expand_b, IntSpan expand_c, IntSpan summed, int64_t /*unroll_dim*/) {
  const int64_t rank = a.dim() + std::ssize(expand_a);
  PYINTERP_CHECK(rank <= 26, "expected at most 26 dimensions, got ", rank);
  const auto letters_without = [&](IntSpan dims) {
    std::string letters = std::string("abcdefghijklmnopqrstuvwxyz").substr(0, rank);
    for (int64_t dim : dims) std::erase(letters, static_cast<char>('a' + wrap_dim(dim, rank)));
    return letters;
  };
  const std::string equation =
      concat(letters_without(expand_a), ",", letters_without(expand_b), ",",
             letters_without(expand_c), "->", letters_without(summed));
  return aten::contiguous(aten::einsum(std::string_view(equation), std::vector<Tensor>{a, b, c}));
}

Tensor channel_shuffle(const Tensor& self, int64_t groups) {
  PYINTERP_CHECK(self.dim() > 2, "expected (batch, channels, ...), got ", self.shape());
  PYINTERP_CHECK(groups > 0 && self.size(1) % groups == 0, "cannot divide ", self.size(1),
                 " channels into ", groups, " groups");
  const Dims grouped{self.size(0), groups, self.size(1) / groups, product(self.shape().subspan(2))};
  const Tensor shuffled = aten::transpose(aten::reshape(self, grouped), 1, 2);
  return aten::view(aten::clone(shuffled, MemoryFormat::Contiguous), self.shape());
}

Tensor pairwise_distance(const Tensor& x1, const Tensor& x2, double p, double eps, bool keepdim) {
  return aten::linalg_vector_norm(aten::add_scalar(aten::sub(x1, x2), eps), p, Dims{-1}, keepdim);
}

Tensor linalg_norm(const Tensor& self, std::optional<Scalar> ord, std::optional<IntSpan> dim,
                   bool keepdim, std::optional<DType> dtype) {
  const int64_t rank = dim ? std::ssize(*dim) : self.dim();
  PYINTERP_CHECK(rank == 1 || rank == 2 || !(dim || ord), "a norm is over 1 or 2 dimensions, not ",
                 rank);
  const double order = ord ? ord->to<double>() : 2;
  if (!ord || rank == 1) return aten::linalg_vector_norm(self, order, dim, keepdim, dtype);

  PYINTERP_CHECK_AS(NotImplemented, std::abs(order) != 2, "a matrix norm of order ", order,
                    " needs singular values, which this kernel does not compute. Save the program "
                    "after run_decompositions(), and lend it PyTorch's with pyinterp.host_torch() "
                    "or --host-torch");
  PYINTERP_CHECK(std::abs(order) == 1 || std::isinf(order), "no matrix norm has order ", order);
  int64_t summed = dim ? wrap_dim((*dim)[0], self.dim()) : 0,
          compared = dim ? wrap_dim((*dim)[1], self.dim()) : 1;
  PYINTERP_CHECK(summed != compared, "the two dimensions must differ, got ", summed, " twice");
  if (std::isinf(order)) std::swap(summed, compared);
  const Tensor sums = aten::linalg_vector_norm(self, 1, Dims{summed}, keepdim, dtype);
  return (order > 0 ? aten::amax : aten::amin)(
      sums, Dims{compared - (!keepdim && summed < compared)}, keepdim);
}

Tensor linalg_cross(const Tensor& self, const Tensor& other, int64_t dim) {
  check_alike(self, other, "other");
  PYINTERP_CHECK(self.dim() == other.dim() && self.size(dim) == 3 && other.size(dim) == 3,
                 "dimension ", dim, " must have size 3 in inputs of one rank, got ", self.shape(),
                 " and ", other.shape());
  const auto term = [&](int64_t shift) {
    return aten::mul(aten::roll(self, Dims{-shift}, Dims{dim}),
                     aten::roll(other, Dims{shift}, Dims{dim}));
  };
  return aten::sub(term(1), term(-1));
}

Tensor cross(const Tensor& self, const Tensor& other, std::optional<int64_t> dim) {
  const int64_t first = std::ranges::find(self.shape(), 3) - self.shape().begin();
  PYINTERP_CHECK(dim || first < self.dim(), "no dimension of ", self.shape(), " has size 3");
  return aten::linalg_cross(self, other, dim.value_or(first));
}

Tensor affine_grid(const Tensor& theta, IntSpan size, bool align_corners) {
  check_floating(theta, "theta");
  const int64_t rank = std::ssize(size) - 2;
  PYINTERP_CHECK(
      (rank == 2 || rank == 3) && same_shape(theta.shape(), Dims{size[0], rank, rank + 1}),
      "theta of ", theta.shape(), " does not transform images of ", size);
  const IntSpan space = size.subspan(2);
  std::vector<Tensor> coordinates;  // x, y, perhaps z, and 1.
  for (int64_t dim = rank - 1; dim >= 0; --dim) {
    const int64_t steps = space[dim];
    const double edge = steps <= 1 ? 0 : align_corners ? 1 : 1 - 1 / static_cast<double>(steps);
    Dims shape{steps};
    shape.resize(rank - dim, 1);
    const Tensor axis =
        aten::linspace(-edge, edge, steps, theta.dtype(), std::nullopt, theta.device());
    coordinates.push_back(aten::expand(aten::view(axis, shape), space));
  }
  coordinates.push_back(aten::new_ones(theta, space));
  const Tensor points = aten::view(aten::stack(coordinates, -1), Dims{product(space), rank + 1});
  Dims shape{size[0]};
  for (int64_t steps : space) shape.push_back(steps);
  shape.push_back(rank);
  return aten::contiguous(aten::reshape(aten::matmul(points, aten::transpose(theta, 1, 2)), shape));
}

}  // namespace

PYINTERP_BUILTINS(m) {
  m.any_device(
      "_trilinear(Tensor i1, Tensor i2, Tensor i3, int[] expand1, int[] expand2, int[] expand3, "
      "int[] sumdim, int unroll_dim=1) -> Tensor",
      trilinear);
  m.any_device("affine_grid_generator(Tensor theta, SymInt[] size, bool align_corners) -> Tensor",
               affine_grid);
  m.any_device("linalg_cross(Tensor self, Tensor other, *, int dim=-1) -> Tensor", linalg_cross);
  m.composite("cross(Tensor self, Tensor other, int? dim=None) -> Tensor", cross);
  m.composite("bilinear(Tensor input1, Tensor input2, Tensor weight, Tensor? bias=None) -> Tensor",
              bilinear);
  m.any_device("channel_shuffle(Tensor self, SymInt groups) -> Tensor", channel_shuffle);
  m.composite(
      "pairwise_distance(Tensor x1, Tensor x2, float p=2., float eps=9.9999999999999995e-07, bool "
      "keepdim=False) -> Tensor",
      pairwise_distance);
  m.composite(
      "linalg_norm(Tensor self, Scalar? ord=None, int[1]? dim=None, bool keepdim=False, *, "
      "ScalarType? dtype=None) -> Tensor",
      linalg_norm);
}

}  // namespace pyinterp::nn
