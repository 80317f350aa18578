// Intrusive reference counting.
#pragma once

#include <atomic>
#include <cstdint>
#include <utility>

namespace pyinterp {

/// A base for types held by Ref. The type supplies `static void destroy(T*)`.
class RefCounted {
  template <class T>
  friend class Ref;
  std::atomic<int64_t> references_{1};
};

template <class T>
class Ref {
 public:
  Ref() = default;
  /// Takes over a reference that the caller owns.
  static Ref adopt(T* pointer) { return Ref(pointer); }
  /// Adds a reference.
  static Ref share(T* pointer) {
    if (pointer) pointer->references_.fetch_add(1, std::memory_order_relaxed);
    return Ref(pointer);
  }
  Ref(const Ref& other) : Ref(share(other.pointer_)) {}
  Ref(Ref&& other) noexcept : pointer_(other.release()) {}
  Ref& operator=(Ref other) noexcept {
    std::swap(pointer_, other.pointer_);
    return *this;
  }
  ~Ref() {
    // The only holder needs no atomic write, and most tensors have only one.
    if (pointer_ &&
        (unique() || pointer_->references_.fetch_sub(1, std::memory_order_acq_rel) == 1))
      T::destroy(pointer_);
  }

  T* get() const { return pointer_; }
  T* operator->() const { return pointer_; }
  T& operator*() const { return *pointer_; }
  explicit operator bool() const { return pointer_ != nullptr; }
  bool unique() const { return pointer_->references_.load(std::memory_order_acquire) == 1; }
  T* release() { return std::exchange(pointer_, nullptr); }

 private:
  explicit Ref(T* pointer) : pointer_(pointer) {}
  T* pointer_ = nullptr;
};

}  // namespace pyinterp
