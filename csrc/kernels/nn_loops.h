// The inner loops of the neural-network operators, which kernels/loops/nn builds for each
// instruction set. They work on raw float32 or float64 memory, and strides are in elements.
#pragma once

#include "pyinterp/dispatch_stub.h"
#include "pyinterp/dtype.h"
#include "pyinterp/ref.h"

namespace pyinterp {
class Storage;
}

namespace pyinterp::nn {

enum class Activation : uint8_t { None, Relu, Gelu, GeluTanh, Silu };

constexpr int64_t ceil_div(int64_t a, int64_t b) { return a / b + (a % b > 0); }
constexpr int64_t round_up(int64_t a, int64_t b) { return ceil_div(a, b) * b; }

/// Calls `fn.operator()<T>()` with the type of Float32 or Float64.
template <class Fn>
auto visit_real(DType dtype, Fn fn) {
  return dtype == DType::Float32 ? fn.template operator()<float>()
                                 : fn.template operator()<double>();
}

/// Working memory for one call, so that an idle thread holds none.
class Scratch {
 public:
  explicit Scratch(int64_t nbytes);
  Scratch(const Scratch&) = delete;
  ~Scratch();
  template <class T = char>
  T* data() const {
    return static_cast<T*>(data_);
  }

 private:
  Storage* storage_ = nullptr;
  void* data_ = nullptr;
};

struct Matrix {
  const void* data = nullptr;
  int64_t row_stride = 0;
  int64_t column_stride = 1;
  bool operator==(const Matrix&) const = default;
};

/// The right operand of a product. A filter's rows come in runs, one for each tap, so row `p`
/// starts at `p / run * run_stride + p % run * row_stride`.
struct RightMatrix : Matrix {
  DType dtype = DType::Float32;  ///< The product's; for float32, also a half type or int8.
  int64_t run = INT64_MAX;
  int64_t run_stride = 0;
  bool operator==(const RightMatrix&) const = default;
};

/// A left operand that is never stored whole, such as the patches of an image.
class RowSource {
 public:
  /// Writes `rows` x `columns` elements from (`row`, `column`) on, with rows `stride` apart.
  virtual void read(int64_t row, int64_t rows, int64_t column, int64_t columns, void* to,
                    int64_t stride) const = 0;

 protected:
  ~RowSource() = default;
};

/// `(x - mean) * scale + shift`, with one of each for a column. It is skipped if `mean` is null.
struct ColumnNorm {
  const void *mean = nullptr, *scale = nullptr, *shift = nullptr;
};

/// Says that each element of `a` is `step * (q - zero)` for some int8 `q`, so that sums are exact.
/// The matmul has no alpha.
struct Grid {
  float step = 1;
  int32_t zero = 0;
  bool integer_result = false;  ///< `c` gets the sums of `(q - zero) * b`, as int32.
};

/// `c = activation(norm(a @ b * alpha * scale + bias) + addend) * gate`, of (m, k) by (k, n).
/// The bits of an element depend on k, and never on m, n or where in `c` it lies.
struct Gemm {
  DType dtype;
  int64_t m, n, k;
  Matrix a = {};
  const RowSource* a_source = nullptr;  ///< Replaces `a`, from its row `first_row` on.
  int64_t first_row = 0;
  RightMatrix b = {};
  const void* packed_b = nullptr;  ///< Its panels. See weight_formats.h.
  void* c = nullptr;
  int64_t c_stride = 0;
  double alpha = 1;
  const void* scale = nullptr;  ///< One for each column, as is the bias.
  const void* bias = nullptr;
  ColumnNorm norm = {};
  const void* addend = nullptr;  ///< It may be `c` itself, if there is no scale or norm.
  int64_t addend_stride = 0;
  Activation activation = Activation::None;
  const void* gate = nullptr;  ///< Its rows are `c_stride` apart.
  // For a matmul of integers. Without a grid, each block within a row of `a` gets its own scale.
  const Grid* grid = nullptr;
  const void* column_sums = nullptr;
  const float* input_scales = nullptr;  ///< One for each column of `a`.
};
DECLARE_DISPATCH(void(const Gemm&), gemm_stub);

/// Copies a matrix to contiguous rows. It is quick at transposing.
DECLARE_DISPATCH(void(DType, Matrix from, int64_t rows, int64_t columns, void* to),
                 copy_matrix_stub);

/// `to` may be `from`.
DECLARE_DISPATCH(void(DType, Activation, const void* from, void* to, int64_t count), activate_stub);

/// Softmax along rows that are `stride` apart in both `x` and `y`, which may be `x`.
struct Softmax {
  enum class Kind : uint8_t { Plain, Log, Safe };  ///< Safe gives zeros for a row of -inf.
  DType dtype;
  Kind kind;
  int64_t rows, columns, stride;
  const void* x;
  void* y;
};
DECLARE_DISPATCH(void(const Softmax&), softmax_stub);

/// Normalises each contiguous row of `x`. The weight and the bias may be null.
struct LayerNorm {
  DType dtype;
  int64_t rows, columns;
  double eps;
  const void *x, *weight, *bias;
  void *y, *mean, *rstd;
};
DECLARE_DISPATCH(void(const LayerNorm&), layer_norm_stub);

struct Moments {
  double mean, variance;
};
/// The moments of all elements of `rows` contiguous rows that are `stride` apart.
DECLARE_DISPATCH(Moments(DType, const void* x, int64_t rows, int64_t columns, int64_t stride),
                 moments_stub);

/// `y = (x - mean) * scale + shift` on (outer, channels, inner), with one of each for a channel.
struct ChannelAffine {
  DType dtype;
  int64_t outer, channels, inner;
  const void *x, *mean, *scale, *shift;
  void* y;
};
DECLARE_DISPATCH(void(const ChannelAffine&), channel_affine_stub);

/// One input pixel under a window, and which tap of the window covers it.
struct Tap {
  int64_t pixel, tap;
};

/// Reduces the pixels under one window, channel by channel. Images have channels last.
struct WindowReduction {
  enum class Kind : uint8_t { Max, Mean, Weighted };
  DType dtype;
  Kind kind;
  int64_t channels;
  const void* image = nullptr;
  std::span<const Tap> taps = {};
  void* out = nullptr;
  int64_t* indices = nullptr;     ///< For Max, if wanted: the pixel of each maximum.
  double divisor = 1;             ///< For Mean.
  const void* weights = nullptr;  ///< For Weighted: (taps, channels).
  const void* bias = nullptr;     ///< For Weighted, if wanted: one for each channel.
};
DECLARE_DISPATCH(void(const WindowReduction&), reduce_window_stub);

}  // namespace pyinterp::nn
