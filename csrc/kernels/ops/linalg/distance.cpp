// Distances and norms of vectors: cdist, pdist, cosine_similarity and _weight_norm.
#include <algorithm>
#include <cmath>

#include "kernels/aten.h"
#include "kernels/ops/linalg/distance.h"
#include "kernels/ops/nn_common.h"
#include "kernels/ops/weighted_rows.h"
#include "pyinterp/tensor_iterator.h"

namespace pyinterp::nn {

DEFINE_DISPATCH(distances_stub);

namespace {

double distance(const double* a, const double* b, int64_t count, double p) {
  const auto fold = [&](auto step) {
    double total = 0;
    for (int64_t i = 0; i < count; ++i) total = step(total, std::abs(a[i] - b[i]));
    return total;
  };
  if (p == 2) return std::sqrt(fold([](double total, double d) { return total + d * d; }));
  if (p == 1) return fold([](double total, double d) { return total + d; });
  if (p == 0) return fold([](double total, double d) { return total + (d > 0 ? 1 : d); });
  if (std::isinf(p)) return fold([](double top, double d) { return std::max(top, d); });
  return std::pow(fold([&](double total, double d) { return total + std::pow(d, p); }), 1 / p);
}

/// How many rows are measured between two checks for an interrupt.
constexpr int64_t kDistanceRows = 64;

/// The common orders have a loop in float32.
DType distance_dtype(const Tensor& x, double p) {
  return p == 1 || p == 2 ? real_dtype(x.dtype()) : DType::Float64;
}

void measure(DType dtype, const Distances& d) {
  check_interrupt();
  if (dtype == DType::Float32) return distances_stub(Device::CPU, d);
  const auto *a = static_cast<const double*>(d.a), *b = static_cast<const double*>(d.b);
  auto* out = static_cast<double*>(d.out);
  for (int64_t i = 0; i < d.rows; ++i) {
    for (int64_t j = 0; j < d.columns; ++j)
      *out++ = distance(a + i * d.width, b + j * d.width, d.width, d.p);
  }
}

void check_order(const Tensor& x, double p) {
  check_floating(x);
  PYINTERP_CHECK(p >= 0, "p must not be negative, got ", p);
}

Tensor cdist_forward(const Tensor& x1, const Tensor& x2, double p, std::optional<int64_t> mode) {
  check_order(x1, p);
  check_alike(x1, x2, "x2");
  PYINTERP_CHECK(x1.dim() >= 2 && x2.dim() >= 2 && x1.size(-1) == x2.size(-1),
                 "expected (..., P, M) and (..., R, M), got ", x1.shape(), " and ", x2.shape());
  PYINTERP_CHECK(!mode || (mode >= 0 && mode <= 2), "compute_mode must be 0, 1 or 2, got ", *mode);
  const Dims batch =
      broadcast_shapes(x1.shape().first(x1.dim() - 2), x2.shape().first(x2.dim() - 2));
  const DType dtype = distance_dtype(x1, p);
  const auto blank = [&](int64_t rows, int64_t columns) {
    Dims shape = batch;
    shape.push_back(rows), shape.push_back(columns);
    return Tensor::empty(shape, dtype, x1.device());
  };
  const int64_t rows = x1.size(-2), columns = x2.size(-2), width = x1.size(-1);
  const Tensor out = blank(rows, columns);
  if (!out.is_meta() && out.numel() > 0) {
    const auto expanded = [&](const Tensor& x) {
      if (x.dim() == out.dim() && same_shape(x.shape().first(batch.size()), batch))
        return contiguous(x, dtype);
      Tensor copy = blank(x.size(-2), width);
      copy_into(copy, x);
      return copy;
    };
    const Tensor a = expanded(x1), b = expanded(x2);
    const ReleaseGil unlocked(product({out.numel(), width}));
    for (int64_t i = 0, count; i < out.numel() / columns; i += count) {
      count = std::min(kDistanceRows, rows - i % rows);
      measure(dtype, {p, address(a, i * width), address(b, i / rows * columns * width), count,
                      columns, width, output_address(out, i * columns)});
    }
  }
  return cast(out, x1.dtype());
}

Tensor cdist(const Tensor& x1, const Tensor& x2, double p, std::optional<int64_t> mode) {
  const bool many = x1.dim() >= 2 && x2.dim() >= 2 && std::max(x1.size(-2), x2.size(-2)) > 25;
  if (p == 2 && (mode == 1 || (mode.value_or(0) == 0 && many)))
    return aten::_euclidean_dist(x1, x2);
  return aten::_cdist_forward(x1, x2, p, mode);
}

Tensor pdist_forward(const Tensor& self, double p) {
  check_order(self, p);
  PYINTERP_CHECK(self.dim() == 2, "expected a 2-D tensor, got ", self.shape());
  const int64_t rows = self.size(0), width = self.size(1);
  const DType dtype = distance_dtype(self, p);
  const Tensor out = Tensor::empty(Dims{product({rows, rows - 1}) / 2}, dtype, self.device());
  if (out.is_meta() || out.numel() == 0) return cast(out, self.dtype());
  // Each group of rows is measured against all after its first, and keeps the upper triangle.
  const int64_t group = dtype == DType::Float32 ? std::min(kDistanceRows, rows) : 1;
  const Tensor x = contiguous(self, dtype), block = Tensor::empty(Dims{group, rows}, dtype);
  const ReleaseGil unlocked(product({out.numel(), width}));
  char* result = out.mutable_data<char>();
  for (int64_t first = 0; first < rows - 1; first += group) {
    const int64_t columns = rows - 1 - first, count = std::min(group, columns);
    measure(dtype, {p, address(x, first * width), address(x, (first + 1) * width), count, columns,
                    width, output_address(block)});
    for (int64_t i = 0; i < count; ++i) {
      result = std::copy_n(static_cast<const char*>(address(block, i * columns + i)),
                           (columns - i) * item_size(dtype), result);
    }
  }
  return cast(out, self.dtype());
}

Tensor pdist(const Tensor& self, double p) {
  return aten::_pdist_forward(aten::contiguous(self), p);
}

Tensor cosine_similarity(const Tensor& x1, const Tensor& x2, int64_t dim, double eps) {
  const Tensor* operands[] = {&x1, &x2};
  const DType dtype = result_type(operands);
  PYINTERP_CHECK(is_floating(dtype), "expected a floating-point operand, got ", dtype);
  const Dims shape = broadcast_shapes(x1.shape(), x2.shape());
  const auto prepared = [&](const Tensor& x) {
    const Tensor real = is_floating(x.dtype()) ? x : aten::to(x, dtype);
    return same_shape(x1.shape(), x2.shape()) ? real : aten::expand(real, shape);
  };
  const Tensor a = prepared(x1), b = prepared(x2);
  const Tensor a_norm = aten::linalg_vector_norm(a, 2, Dims{dim}, true);
  const Tensor b_norm = aten::linalg_vector_norm(b, 2, Dims{dim}, true);
  const Tensor least = aten::scalar_tensor(eps, dtype, std::nullopt, a.device());
  aten::clamp_min_(a_norm, least), aten::clamp_min_(b_norm, least);
  const Tensor a_unit = aten::div(a, a_norm), b_unit = aten::div(b, b_norm);
  return aten::sum_dim_intlist(aten::mul(a_unit, b_unit), Dims{dim});
}

/// Scales each slice of `v` along `dim` to the length in `g`, and returns the old lengths too.
std::tuple<Tensor, Tensor> weight_norm_interface(const Tensor& v, const Tensor& g, int64_t dim) {
  check_floating(v, "v");
  check_alike(v, g, "g");
  PYINTERP_CHECK(dim >= 0 && dim < v.dim() && g.numel() == v.size(dim), "g of ", g.shape(),
                 " does not have a length for each slice of ", v.shape(), " along dimension ", dim);
  const DType dtype = real_dtype(v.dtype());
  const Tensor out = Tensor::empty(v.shape(), dtype, v.device());
  const Tensor norms = Tensor::empty(g.shape(), dtype, v.device());
  if (out.is_meta()) return {cast(out, v.dtype()), norms};

  const Tensor x = contiguous(v, dtype), lengths = contiguous(g, dtype);
  const int64_t slices = g.numel(), inner = product(v.shape().subspan(dim + 1));
  const ReleaseGil unlocked(x.numel());
  visit_real(dtype, [&]<class T>() {
    if (slices * inner == x.numel() && inner >= 32) {  // Each slice is one row.
      for (int64_t slice = 0; slice < slices; ++slice) {
        const void* row = address(x, slice * inner);
        const auto [mean, variance] = moments_stub(Device::CPU, dtype, row, 1, inner, 0);
        const T norm = norms.mutable_data<T>()[slice] = std::sqrt(inner * (variance + mean * mean));
        weighted_row_stub(Device::CPU, dtype, output_address(out, slice * inner), row,
                          lengths.data<T>()[slice] / norm, inner, false);
      }
      return;
    }
    const auto for_each = [&](auto fn) {
      for (int64_t i = 0; i < x.numel();) {
        for (int64_t slice = 0; slice < slices; ++slice) {
          for (const int64_t end = i + inner; i < end; ++i) fn(i, slice);
        }
      }
    };
    const T* from = x.data<T>();
    T *to = out.mutable_data<T>(), *norm = norms.mutable_data<T>();
    std::vector<double> factors(slices);
    for_each([&](int64_t i, int64_t slice) { factors[slice] += double{from[i]} * from[i]; });
    for (int64_t slice = 0; slice < slices; ++slice) {
      norm[slice] = std::sqrt(factors[slice]);
      factors[slice] = lengths.data<T>()[slice] / norm[slice];
    }
    for_each([&](int64_t i, int64_t slice) { to[i] = from[i] * factors[slice]; });
  });
  return {cast(out, v.dtype()), norms};
}

Tensor weight_norm(const Tensor& v, const Tensor& g, int64_t dim) {
  if ((dim == 0 || dim == v.dim() - 1) && v.dtype() != DType::Float16) {
    return std::get<0>(aten::_weight_norm_interface.call<std::tuple<Tensor, Tensor>>(v, g, dim));
  }
  Dims others;  // -1 asks for the norm of the whole tensor.
  for (int64_t i = 0; i < v.dim(); ++i) {
    if (dim == -1 || i != wrap_dim(dim, v.dim())) others.push_back(i);
  }
  return aten::mul(v, aten::div(g, aten::linalg_vector_norm(v, 2, others, true)));
}

}  // namespace

PYINTERP_BUILTINS(m) {
  m.kernel("_cdist_forward(Tensor x1, Tensor x2, float p, int? compute_mode) -> Tensor",
           cdist_forward);
  m.kernel("_euclidean_dist(Tensor x1, Tensor x2) -> Tensor",
           [](const Tensor& x1, const Tensor& x2) { return cdist_forward(x1, x2, 2, {}); });
  m.composite("cdist(Tensor x1, Tensor x2, float p=2., int? compute_mode=None) -> Tensor", cdist);
  m.kernel("_pdist_forward(Tensor self, float p=2.) -> Tensor", pdist_forward);
  m.composite("pdist(Tensor self, float p=2.) -> Tensor", pdist);
  m.composite("cosine_similarity(Tensor x1, Tensor x2, int dim=1, float eps=1e-08) -> Tensor",
              cosine_similarity);
  m.kernel("_weight_norm_interface(Tensor v, Tensor g, int dim=0) -> (Tensor, Tensor)",
           weight_norm_interface);
  m.composite("_weight_norm(Tensor v, Tensor g, int dim=0) -> Tensor", weight_norm);
}

}  // namespace pyinterp::nn
