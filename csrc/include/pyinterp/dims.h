// A vector of sizes or strides that stays off the heap at the usual ranks.
#pragma once

#include <initializer_list>

#include "pyinterp/error.h"

namespace pyinterp {

/// The highest rank of a tensor.
inline constexpr int64_t kMaxDims = 64;

class Dims {
 public:
  Dims() = default;
  explicit Dims(size_t count, int64_t value = 0) { resize(count, value); }
  Dims(IntSpan values) { assign(values); }
  Dims(std::initializer_list<int64_t> values) { assign({values.begin(), values.size()}); }
  Dims(const Dims& other) { assign(other); }
  Dims& operator=(const Dims& other) {
    if (this != &other) assign(other);
    return *this;
  }
  ~Dims() {
    if (data_ != inline_) delete[] data_;
  }

  size_t size() const { return size_; }
  bool empty() const { return size_ == 0; }
  int64_t* data() { return data_; }
  const int64_t* data() const { return data_; }
  int64_t* begin() { return data_; }
  int64_t* end() { return data_ + size_; }
  const int64_t* begin() const { return data_; }
  const int64_t* end() const { return data_ + size_; }
  int64_t& operator[](size_t i) { return data_[i]; }
  int64_t operator[](size_t i) const { return data_[i]; }
  int64_t& back() { return data_[size_ - 1]; }
  int64_t back() const { return data_[size_ - 1]; }

  void assign(IntSpan values) {
    if (values.size() > capacity_) grow(values.size());
    size_ = static_cast<uint32_t>(values.size());
    for (size_t i = 0; i < values.size(); ++i) data_[i] = values[i];
  }
  void resize(size_t count, int64_t value = 0) {
    if (count > capacity_) grow(count);
    for (size_t i = size_; i < count; ++i) data_[i] = value;
    size_ = static_cast<uint32_t>(count);
  }
  void push_back(int64_t value) { resize(size_ + 1, value); }
  void pop_back() { --size_; }
  void insert_at(size_t position, int64_t value);
  void erase_at(size_t position);

 private:
  void grow(size_t count);

  static constexpr uint32_t kInline = 5;
  int64_t* data_ = inline_;
  uint32_t size_ = 0;
  uint32_t capacity_ = kInline;
  int64_t inline_[kInline];
};

inline bool same_shape(IntSpan a, IntSpan b) {
  if (a.size() != b.size()) return false;
  for (size_t i = 0; i < a.size(); ++i) {
    if (a[i] != b[i]) return false;
  }
  return true;
}

/// The number of elements. Throws on a negative size, on overflow, and past kMaxDims.
int64_t checked_numel(IntSpan shape);
Dims contiguous_strides(IntSpan shape);
/// The shape that both broadcast to. Throws if there is none.
Dims broadcast_shapes(IntSpan a, IntSpan b);
/// Turns a negative dimension into a positive one, or throws an IndexError. Rank 0 counts as 1.
int64_t wrap_dim(int64_t dim, int64_t rank);

}  // namespace pyinterp
