// mm, bmm, mv and dot, and the forms that add a tensor to the product.
#include "kernels/ops/complex/complex.h"
#include "kernels/ops/linalg/multiplier.h"
#include "kernels/ops/nn_common.h"

namespace pyinterp::nn {
namespace {

/// `beta * self + alpha * product`. As in BLAS, a term with a factor of 0 is not read.
struct Scaling {
  OptionalTensor self = std::nullopt;
  Scalar beta = 0, alpha = 1;
};

/// The stride of `tensor` along `dim`, counted from the end, once it is broadcast.
int64_t broadcast_stride(const Tensor& tensor, int64_t dim) {
  return -dim > tensor.dim() || tensor.size(dim) == 1 ? 0 : tensor.stride(dim);
}

/// Sets `out` to `beta * self`.
template <class T>
void start_from(const Tensor& out, const Scaling& scaling) {
  copy_into(out, *scaling.self);
  const T beta = scaling.beta.to<T>();
  for (T& value : std::span(out.mutable_data<T>(), out.numel())) value *= beta;
}

/// Unsigned arithmetic wraps, and so gives the low bits that each narrower type would.
void multiply_integers(const Tensor& out, const Tensor& left, const Tensor& right,
                       const Scaling& scaling) {
  const Tensor a = contiguous(left, DType::Int64), b = contiguous(right, DType::Int64);
  const int64_t m = a.size(-2), k = a.size(-1), n = b.size(-1);
  if (scaling.self) {
    start_from<uint64_t>(out, {scaling.self, scaling.beta.to<int64_t>()});
  } else {
    fill(out, 0);
  }
  const uint64_t alpha = scaling.alpha.to<int64_t>();
  for (int64_t row = 0; row < out.numel() / n; ++row) {
    check_interrupt();
    uint64_t* sums = out.mutable_data<uint64_t>() + row * n;
    for (int64_t p = 0; p < k; ++p) {
      const uint64_t factor = alpha * a.data<uint64_t>()[row * k + p];
      const uint64_t* terms = b.data<uint64_t>() + (row / m * k + p) * n;
      for (int64_t j = 0; j < n; ++j) sums[j] += factor * terms[j];
    }
  }
}

void multiply_reals(const Tensor& out, const Tensor& left, const Tensor& right,
                    const Scaling& scaling, Precision precision) {
  const DType dtype = out.dtype();
  Gemm gemm{dtype, out.size(-2), out.size(-1), left.size(-1)};
  gemm.alpha = scaling.alpha.to<double>();
  if (gemm.alpha == 0) gemm.k = 0;

  // Half types are widened as they are packed, but a vector is never packed.
  const Tensor a = cast(left, dtype), b = gemm.n == 1 ? cast(right, dtype) : right;
  gemm.a = {nullptr, a.stride(-2), a.stride(-1)};
  gemm.b = right_matrix(b, 0, b.stride(-2), b.stride(-1));
  gemm.c_stride = gemm.n;
  const int64_t b_stride = broadcast_stride(b, -3);
  const Multiplier multiplier = b_stride == 0 ? Multiplier(gemm, b, precision) : Multiplier();

  Tensor addend;
  if (const double beta = scaling.beta.to<double>();
      beta == 1 && scaling.self->dim() > 0 && broadcast_stride(*scaling.self, -1) == 1) {
    addend = scaling.self->dtype() == dtype ? *scaling.self : contiguous(*scaling.self, dtype);
  } else if (beta != 0) {
    visit_real(dtype, [&]<class T>() { start_from<T>(out, scaling); });
    addend = out;
  }
  if (addend.defined()) gemm.addend_stride = broadcast_stride(addend, -2);

  for (int64_t i = 0, batches = out.numel() / (gemm.m * gemm.n); i < batches; ++i) {
    gemm.a.data = address(a, i * broadcast_stride(a, -3));
    if (b_stride != 0) gemm.b.data = address(b, i * b_stride);
    gemm.c = output_address(out, i * gemm.m * gemm.n);
    if (addend.defined()) gemm.addend = address(addend, i * broadcast_stride(addend, -3));
    multiplier(gemm);
  }
}

/// Multiplies matrices, or batches of them, whose ranks the caller has checked.
Tensor multiply(const Tensor& a, const Tensor& b, const Scaling& scaling = {},
                Precision precision = Precision::Full) {
  PYINTERP_CHECK(a.size(-1) == b.size(-2), "cannot multiply ", a.shape(), " by ", b.shape(), ": ",
                 a.size(-1), " != ", b.size(-2));
  PYINTERP_CHECK(a.dim() == 2 || a.size(0) == b.size(0), "cannot multiply ", a.shape(), " by ",
                 b.shape(), ": the batch sizes differ");
  check_alike(a, b, "the second operand");
  check_alike(a, scaling.self, "the tensor to add");
  PYINTERP_CHECK_AS(NotImplemented, a.dtype() != DType::Bool, "cannot multiply bool tensors");
  Dims shape = a.shape();
  shape.back() = b.size(-1);
  PYINTERP_CHECK(!scaling.self || expands_to(scaling.self->shape(), shape), "cannot add ",
                 scaling.self->shape(), " to a product of shape ", shape);
  if (is_complex(a.dtype())) {
    const auto of_reals = [](const Tensor& x, const Tensor& y) { return multiply(x, y); };
    return multiply_by_parts(of_reals, a, b, scaling.self, scaling.beta, scaling.alpha);
  }

  const bool real = is_floating(a.dtype());
  if (!real) scaling.alpha.check_fits(a.dtype()), scaling.beta.check_fits(a.dtype());
  const Tensor out = Tensor::empty(shape, real ? real_dtype(a.dtype()) : DType::Int64, a.device());
  if (!out.is_meta() && out.numel() > 0) {
    // A vector does eight or more multiply-adds in the time of one element operation.
    const ReleaseGil unlocked(product({out.numel(), a.size(-1)}) / 8);
    if (real) {
      multiply_reals(out, a, b, scaling, precision);
    } else {
      multiply_integers(out, a, b, scaling);
    }
  }
  return cast(out, a.dtype());
}

void check_ranks(const Tensor& a, int64_t a_rank, const Tensor& b, int64_t b_rank) {
  PYINTERP_CHECK(a.dim() == a_rank && b.dim() == b_rank, "expected a ", a_rank, "-D and a ", b_rank,
                 "-D tensor, got ", a.shape(), " and ", b.shape());
}

Tensor as_column(const Tensor& vector) {
  return vector.as_strided(Dims{vector.numel(), 1}, Dims{broadcast_stride(vector, -1), 1},
                           vector.storage_offset());
}

template <int Rank, Precision P = Precision::Full>
Tensor matrix_product(const Tensor& a, const Tensor& b) {
  check_ranks(a, Rank, b, Rank);
  return multiply(a, b, {}, P);
}

template <int Rank, Precision P = Precision::Full>
Tensor add_product(const Tensor& self, const Tensor& a, const Tensor& b, Scalar beta,
                   Scalar alpha) {
  check_ranks(a, Rank, b, Rank);
  return multiply(a, b, {self, beta, alpha}, P);
}

Tensor vector_product(const Tensor& matrix, const Tensor& vector, const Scaling& scaling) {
  check_ranks(matrix, 2, vector, 1);
  PYINTERP_CHECK(matrix.size(1) == vector.size(0), "cannot multiply ", matrix.shape(), " by ",
                 vector.shape(), ": ", matrix.size(1), " != ", vector.size(0));
  return viewed(multiply(matrix, as_column(contiguous(vector)), scaling), Dims{matrix.size(0)});
}

Tensor mv(const Tensor& matrix, const Tensor& vector) { return vector_product(matrix, vector, {}); }

Tensor addmv(const Tensor& self, const Tensor& matrix, const Tensor& vector, Scalar beta,
             Scalar alpha) {
  PYINTERP_CHECK(self.dim() <= 1, "cannot add ", self.shape(), " to a vector");
  return vector_product(matrix, vector, {as_column(self), beta, alpha});
}

Tensor dot(const Tensor& a, const Tensor& b) {
  check_ranks(a, 1, b, 1);
  PYINTERP_CHECK(a.numel() == b.numel(), "cannot multiply ", a.shape(), " by ", b.shape(), ": ",
                 a.numel(), " != ", b.numel());
  return viewed(mv(viewed(contiguous(a), Dims{1, a.numel()}), b), {});
}

/// The result is computed apart and then copied, so `out` may overlap an operand.
Tensor write_out(const Tensor& out, const Tensor& result) {
  check_out(out, result);
  copy_into(out, result);
  return out;
}

template <auto Function>
Tensor product_out(const Tensor& a, const Tensor& b, const Tensor& out) {
  return write_out(out, Function(a, b));
}

template <auto Function>
Tensor add_out(const Tensor& self, const Tensor& a, const Tensor& b, Scalar beta, Scalar alpha,
               const Tensor& out) {
  return write_out(out, Function(self, a, b, beta, alpha));
}

template <auto Function>
Tensor add_in_place(const Tensor& self, const Tensor& a, const Tensor& b, Scalar beta,
                    Scalar alpha) {
  return add_out<Function>(self, a, b, beta, alpha, self);
}

/// Defines `name` and `name.out` from the arguments of the first.
template <auto Function>
void define_product(Builtins& m, const char* name, const char* arguments) {
  m.kernel(concat(name, "(", arguments, ") -> Tensor").c_str(), Function);
  m.kernel(concat(name, ".out(", arguments, ", *, Tensor(a!) out) -> Tensor(a!)").c_str(),
           product_out<Function>);
}

/// Defines `name`, `name.out` and `name_`.
template <auto Function>
void define_sum(Builtins& m, const char* name, const char* factors) {
  const std::string rest = concat(" self, ", factors, ", *, Scalar beta=1, Scalar alpha=1");
  m.kernel(concat(name, "(Tensor", rest, ") -> Tensor").c_str(), Function);
  m.kernel(concat(name, ".out(Tensor", rest, ", Tensor(a!) out) -> Tensor(a!)").c_str(),
           add_out<Function>);
  m.kernel(concat(name, "_(Tensor(a!)", rest, ") -> Tensor(a!)").c_str(), add_in_place<Function>);
}

template <Precision P>
void offer_products() {
  offer_precision(P, "aten::mm", make_kernel(matrix_product<2, P>));
  offer_precision(P, "aten::bmm", make_kernel(matrix_product<3, P>));
  offer_precision(P, "aten::addmm", make_kernel(add_product<2, P>));
  offer_precision(P, "aten::baddbmm", make_kernel(add_product<3, P>));
}

}  // namespace

PYINTERP_BUILTINS(m) {
  define_product<matrix_product<2>>(m, "mm", "Tensor self, Tensor mat2");
  define_product<matrix_product<3>>(m, "bmm", "Tensor self, Tensor mat2");
  define_product<mv>(m, "mv", "Tensor self, Tensor vec");
  define_product<dot>(m, "dot", "Tensor self, Tensor tensor");
  define_sum<add_product<2>>(m, "addmm", "Tensor mat1, Tensor mat2");
  define_sum<add_product<3>>(m, "baddbmm", "Tensor batch1, Tensor batch2");
  define_sum<addmv>(m, "addmv", "Tensor mat, Tensor vec");
  offer_products<Precision::Int8>();
  offer_products<Precision::Int4>();
  offer_products<Precision::BFloat16>();
}

}  // namespace pyinterp::nn
