// Checks every precision's products against plain sums, with no Python. `make test-arm` runs it.
#include <cmath>
#include <cstdio>
#include <cstring>
#include <random>

#include "kernels/copy.h"
#include "kernels/matmul_loops.h"
#include "kernels/ops/fused.h"

namespace {

using namespace pyinterp;
using nn::Precision;

Tensor random_matrix(int64_t rows, int64_t columns, float largest) {
  static std::mt19937 generator;
  std::uniform_real_distribution<float> uniform(-largest, largest);
  const Tensor matrix = Tensor::empty(Dims{rows, columns}, DType::Float32);
  for (float& x : std::span(matrix.mutable_data<float>(), matrix.numel())) x = uniform(generator);
  return matrix;
}

/// The largest error of `result` as `x @ weight.T`, over the largest sum.
double error_of(const Tensor& result, const Tensor& x, const Tensor& weight) {
  const Tensor a = cast(x, DType::Float64), b = cast(weight, DType::Float64);
  const Tensor c = cast(result, DType::Float64);
  const int64_t k = x.size(1), n = weight.size(0);
  double error = 0, largest = 0;
  for (int64_t i = 0; i < c.numel(); ++i) {
    const double *row = a.data<double>() + i / n * k, *column = b.data<double>() + i % n * k;
    double sum = 0;
    for (int64_t p = 0; p < k; ++p) sum += row[p] * column[p];
    const double difference = std::abs(c.data<double>()[i] - sum);
    error = difference <= error ? error : difference;  // A NaN stays.
    largest = std::max(largest, std::abs(sum));
    if (std::isnan(error)) break;
  }
  return error / largest;
}

bool is_linear_right(int64_t m, int64_t k, int64_t n, Precision precision, double tolerance) {
  const Tensor x = random_matrix(m, k, 1), weight = random_matrix(n, k, 1).freeze();
  const auto linear = [&](const Tensor& rows) {
    return nn::fused_linear(rows, weight, nn::WeightOrder::Linear, std::nullopt, {}, precision);
  };
  const Tensor all = linear(x), first = linear(x.as_strided(Dims{1, k}, Dims{k, 1}, 0));
  const bool same_bits = std::memcmp(all.data(), first.data(), n * sizeof(float)) == 0;
  return same_bits && error_of(all, x, weight) <= tolerance;
}

bool is_float16_exact(int64_t m, int64_t k, int64_t n) {
  static const Op mm("aten::mm");
  const Tensor x = cast(random_matrix(m, k, 1), DType::Float16);
  const Tensor weight = cast(random_matrix(k, n, 1), DType::Float16);
  const Tensor widened = mm(x, weight), packed = mm(x, weight.freeze());
  return std::memcmp(widened.data(), packed.data(), m * n * 2) == 0;
}

bool is_int_mm_exact(int64_t m, int64_t k, int64_t n) {
  static const Op int_mm("aten::_int_mm");
  const Tensor x = cast(random_matrix(m, k, 128), DType::Int8);
  const Tensor weight = cast(random_matrix(n, k, 128), DType::Int8);
  return error_of(int_mm(x, weight.as_strided(Dims{k, n}, Dims{1, k}, 0)), x, weight) == 0;
}

}  // namespace

int main() {
  int checks = 0, failures = 0;
  for (const int64_t m : {1, 2, 3, 4, 5, 7, 13}) {
    for (const auto& [k, n] : {std::pair{33, 40}, {200, 8}, {577, 70}}) {
      const std::pair<const char*, bool> results[] = {
          {"float32", is_linear_right(m, k, n, Precision::Full, 1e-5)},
          {"bf16", is_linear_right(m, k, n, Precision::BFloat16, 5e-3)},
          {"int8", is_linear_right(m, k, n, Precision::Int8, 2e-2)},
          {"int4", is_linear_right(m, k, n, Precision::Int4, 0.2)},
          {"float16", is_float16_exact(m, k, n)},
          {"_int_mm", is_int_mm_exact(m, k, n)}};
      for (const auto& [name, right] : results) {
        ++checks;
        if (right) continue;
        ++failures;
        std::printf("%s is wrong for %d x %d x %d\n", name, static_cast<int>(m), k, n);
      }
    }
  }
  const bool has_dots = nn::dot_products(cpu_capability()).int8;
  std::printf("%d of %d matmuls are right, %s dot products of bytes\n", checks - failures, checks,
              has_dots ? "with" : "without");
  return failures == 0 ? 0 : 1;
}
