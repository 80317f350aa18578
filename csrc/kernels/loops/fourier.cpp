// Transforms several lines at once, one in each lane of a vector. The lanes never mix, so a line's
// result does not depend on its neighbours.
#include "kernels/ops/complex/fourier.h"

#include <bit>
#include <memory>
#include <numbers>
#include <vector>

#include "kernels/iterator/chunks.h"
#include "kernels/loops/nn/vec.h"

namespace pyinterp {
namespace {

struct Root {
  float real, imag;
};

/// exp(-2 pi i k / steps). Two short tables of doubles stand in for a sine and cosine of each k.
class RootsOfUnity {
 public:
  explicit RootsOfUnity(int64_t steps) : shift_(std::bit_width(static_cast<uint64_t>(steps)) / 2) {
    const auto exact = [steps](int64_t k) {
      const double angle = -2 * std::numbers::pi * static_cast<double>(k) / steps;
      return Exact{std::cos(angle), std::sin(angle)};
    };
    const int64_t fine = int64_t{1} << shift_;
    table_.resize(fine + (steps >> shift_) + 1);
    for (int64_t k = 0; k < std::ssize(table_); ++k)
      table_[k] = exact(k < fine ? k : (k - fine) << shift_);
  }

  /// For k from 0 to `steps`.
  Root operator()(int64_t k) const {
    const int64_t fine = int64_t{1} << shift_;
    const Exact a = table_[k & (fine - 1)], b = table_[fine + (k >> shift_)];
    return {static_cast<float>(a.real * b.real - a.imag * b.imag),
            static_cast<float>(a.real * b.imag + a.imag * b.real)};
  }

 private:
  struct Exact {
    double real, imag;
  };
  int shift_;
  std::vector<Exact> table_;
};

/// One element of each line.
template <int kBytes>
struct Point {
  nn::Vec<float, kBytes> real, imag;

  Point operator+(const Point& b) const { return {real + b.real, imag + b.imag}; }
  Point operator-(const Point& b) const { return {real - b.real, imag - b.imag}; }
  Point operator*(float factor) const { return {real * factor, imag * factor}; }
  Point operator*(Root root) const {
    return {real * root.real - imag * root.imag, real * root.imag + imag * root.real};
  }
  Point times_minus_i() const { return {imag, -real}; }
  /// Conjugating before and after a forward transform gives the backward one.
  Point conjugate() const { return {real, -imag}; }
};

template <class P>
class Fourier {
 public:
  explicit Fourier(int64_t length) : length_(length) {
    int64_t rest = length;
    for (; rest % 4 == 0; rest /= 4) radices_[passes_++] = 4;
    for (int radix = 2; radix <= kLargestRadix && rest > 1; ++radix) {
      for (; rest % radix == 0; rest /= radix) radices_[passes_++] = radix;
    }
    roots_.resize(length);
    if (rest > 1) {
      prepare_convolution();
      return;
    }
    const RootsOfUnity root(length);
    for (int64_t k = 0; k < length; ++k) roots_[k] = root(k);
  }

  /// The forward transform of `length` points, unscaled. It is left in one of the two buffers,
  /// which is returned.
  P* transform(P* points, P* spare) const {
    if (longer_) return convolve(points);
    int64_t stride = 1;
    for (int pass = 0; pass < passes_; stride *= radices_[pass++]) {
      run_pass(spare, points, radices_[pass], stride);
      std::swap(points, spare);
    }
    return points;
  }

 private:
  /// A pass costs `radix` multiplications for each point. Past this, the convolution is cheaper.
  static constexpr int kLargestRadix = 61;

  // Bluestein's method, for a length with a large prime factor. Since jk = (j^2 + k^2 - (k - j)^2)
  // / 2, the transform is a multiplication by the chirp exp(-i pi j^2 / n), a convolution with the
  // chirp's conjugate, and that multiplication again.
  void prepare_convolution() {
    const auto padded = static_cast<int64_t>(std::bit_ceil(2 * static_cast<uint64_t>(length_)));
    longer_ = std::make_unique<Fourier>(padded);
    scratch_ = std::make_unique<nn::Scratch>(2 * padded * sizeof(P));
    P* chirp = scratch_->data<P>();
    std::fill_n(chirp, padded, P{});
    const RootsOfUnity root(2 * length_);
    for (int64_t k = 0, square = 0; k < length_; ++k) {
      roots_[k] = root(square);
      square = (square + 2 * k + 1) % (2 * length_);
      chirp[k].real[0] = roots_[k].real / padded;
      chirp[k].imag[0] = -roots_[k].imag / padded;
      if (k > 0) chirp[padded - k] = chirp[k];
    }
    chirp = longer_->transform(chirp, chirp + padded);
    filter_.resize(padded);
    for (int64_t k = 0; k < padded; ++k) filter_[k] = {chirp[k].real[0], chirp[k].imag[0]};
  }

  P* convolve(P* points) const {
    const int64_t padded = longer_->length_;
    P *first = scratch_->data<P>(), *second = first + padded;
    for (int64_t k = 0; k < length_; ++k) first[k] = points[k] * roots_[k];
    std::fill(first + length_, second, P{});
    const P* result = longer_->transform(first, second);
    for (int64_t k = 0; k < padded; ++k) first[k] = (result[k] * filter_[k]).conjugate();
    result = longer_->transform(first, second);
    for (int64_t k = 0; k < length_; ++k) points[k] = result[k].conjugate() * roots_[k];
    return points;
  }

  // One pass of Stockham's method, which needs no reordering at the end. `stride` is the product of
  // the earlier radices.
  [[gnu::noinline]] void run_pass(P* to, const P* from, int64_t radix, int64_t stride) const {
    const int64_t gap = length_ / radix;
    const Root* roots = roots_.data();
    for (int64_t start = 0; start < gap; start += stride) {
      for (int64_t offset = 0; offset < stride; ++offset) {
        const P* in = from + start + offset;
        P* out = to + start * radix + offset;
        const auto emit = [&](int64_t k, const P& sum) {
          out[k * stride] = k == 0 || start == 0 ? sum : sum * roots[k * start];
        };
        if (radix == 4) {
          const P even = in[0] + in[2 * gap], even_difference = in[0] - in[2 * gap];
          const P odd = in[gap] + in[3 * gap];
          const P odd_difference = (in[gap] - in[3 * gap]).times_minus_i();
          emit(0, even + odd);
          emit(1, even_difference + odd_difference);
          emit(2, even - odd);
          emit(3, even_difference - odd_difference);
        } else if (radix == 2) {
          emit(0, in[0] + in[gap]);
          emit(1, in[0] - in[gap]);
        } else {
          // Terms j and radix - j have conjugate roots, and so have results k and radix - k.
          for (int64_t k = 0; k <= radix / 2; ++k) {
            P cosines = in[0], sines{};
            for (int64_t j = 1, turn = k; j <= radix / 2; ++j) {
              const P a = in[j * gap], b = in[(radix - j) * gap];
              cosines = cosines + (a + b) * roots[turn * gap].real;
              sines = sines + (a - b) * roots[turn * gap].imag;
              turn += turn + k < radix ? k : k - radix;
            }
            emit(k, k == 0 ? cosines : cosines - sines.times_minus_i());
            if (k > 0) emit(radix - k, cosines + sines.times_minus_i());
          }
        }
      }
    }
  }

  int64_t length_;
  int radices_[64], passes_ = 0;
  std::vector<Root> roots_;
  // For the convolution.
  std::unique_ptr<Fourier> longer_;
  std::unique_ptr<nn::Scratch> scratch_;
  std::vector<Root> filter_;
};

/// An even number of real points are transformed as half as many complex ones. This gives element
/// k of either spectrum from elements k and `half - k` of the other, times two.
template <class P>
P untangled(const P& at_k, const P& mirror, Root root) {
  return (at_k + mirror.conjugate()) + (at_k - mirror.conjugate()).times_minus_i() * root;
}

template <int kBytes>
void transform_lines(const FourierLines& job) {
  using P = Point<kBytes>;
  using Kind = FourierLines::Kind;
  constexpr int64_t kFloat = sizeof(float), kLanes = kBytes / kFloat;
  const int64_t length = job.length, half = length / 2;
  const bool halved = job.kind != Kind::Complex && length % 2 == 0;
  const Fourier<P> fourier(halved ? half : length);
  std::vector<Root> roots(halved ? half + 1 : 0);
  if (halved) {
    const RootsOfUnity root(length);
    for (int64_t k = 0; k <= half; ++k) roots[k] = root(k);
  }
  const nn::Scratch scratch(2 * (length + 1) * sizeof(P));
  P *const points = scratch.data<P>(), *const spare = points + length + 1;

  // A buffer of points is the transpose of some lines. Odd real lines have only the real parts.
  const auto of_points = [&](P* buffer, bool real) {
    return Grid{reinterpret_cast<char*>(buffer), real && !halved ? 2 * kBytes : kBytes, kFloat};
  };
  const auto of_lines = [](const float* lines, int64_t first, int64_t floats) {
    return Grid{reinterpret_cast<char*>(const_cast<float*>(lines + first * floats)), kFloat,
                floats * kFloat};
  };
  const int64_t floats_read = job.kind == Kind::ToReal ? 2 * (half + 1) : job.from_floats;
  const int64_t points_read = job.kind == Kind::FromReal && !halved ? length : floats_read / 2;
  for (int64_t first = 0; first < job.lines; first += kLanes) {
    check_interrupt();
    const int64_t lanes = nn::smaller(kLanes, job.lines - first);
    if (lanes < kLanes || (job.kind == Kind::FromReal && !halved))
      std::fill_n(points, points_read, P{});
    move_elements_stub(Device::CPU, of_points(points, job.kind == Kind::FromReal),
                       of_lines(job.from, first, job.from_floats), kFloat, floats_read, lanes);
    if (!job.forward) {
      for (int64_t k = 0; k < points_read; ++k) points[k] = points[k].conjugate();
    }
    P* result;
    if (job.kind == Kind::ToReal && halved) {
      points[0].imag = points[half].imag = P{}.imag;
      for (int64_t k = 0; k < half; ++k)
        spare[k] = untangled(points[k], points[half - k], roots[k]);
      result = fourier.transform(spare, points);
    } else {
      if (job.kind == Kind::ToReal) {
        for (int64_t k = half + 1; k < length; ++k) points[k] = points[length - k].conjugate();
      }
      result = fourier.transform(points, spare);
    }
    if (job.kind == Kind::FromReal && halved) {
      P* spectrum = result == points ? spare : points;
      result[half] = result[0];
      for (int64_t k = 0; k <= half; ++k)
        spectrum[k] = untangled(result[k], result[half - k], roots[k]) * 0.5f;
      for (int64_t k = half + 1; k < job.to_floats / 2; ++k)
        spectrum[k] = spectrum[length - k].conjugate();
      result = spectrum;
    }
    if (job.factor != 1 || !job.forward) {
      const int64_t kept = job.kind == Kind::ToReal && !halved ? length : job.to_floats / 2;
      for (int64_t k = 0; k < kept; ++k)
        result[k] = (job.forward ? result[k] : result[k].conjugate()) * job.factor;
    }
    move_elements_stub(Device::CPU, of_lines(job.to, first, job.to_floats),
                       of_points(result, job.kind == Kind::ToReal), kFloat, job.to_floats, lanes);
  }
}

/// Long lines come few at a time, and a whole vector of them would not stay in the cache.
void fourier(const FourierLines& job) {
  (job.length <= 4096 ? transform_lines<nn::kVectorBytes> : transform_lines<16>)(job);
}

REGISTER_DISPATCH(fourier_stub, fourier);

}  // namespace
}  // namespace pyinterp
