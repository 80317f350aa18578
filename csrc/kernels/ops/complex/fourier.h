// The discrete Fourier transform of any length, in O(n log n).
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

namespace pyinterp {

/// Transforms several lines at once, one in each lane of a vector. The lanes never mix, so a line's
/// result does not depend on its neighbours.
class Fourier {
 public:
  static constexpr int kLanes = 4;
  using Floats = float __attribute__((vector_size(kLanes * sizeof(float))));
  /// One element of each line.
  struct Point {
    Floats real, imag;
  };

  explicit Fourier(int64_t length);
  /// Replaces `length` points with their forward transform, unscaled.
  void transform(Point* points);

 private:
  struct Root {
    float real, imag;
  };
  static Root root_of_unity(int64_t step, int64_t steps);
  static Point rotated(const Point& point, Root root);
  void prepare_convolution();
  void convolve(Point* points);
  void run_pass(Point* to, const Point* from, int64_t radix, int64_t stride) const;

  int64_t length_;
  std::vector<int64_t> radices_;
  std::vector<Root> roots_;
  std::vector<Point> scratch_;
  // A length with a large prime factor becomes a convolution of a longer one (Bluestein's method).
  std::unique_ptr<Fourier> longer_;
  std::vector<Root> filter_;
};

}  // namespace pyinterp
