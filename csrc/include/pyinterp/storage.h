// The bytes under a tensor and its views.
#pragma once

#include <memory>

#include "pyinterp/device.h"
#include "pyinterp/ref.h"

namespace pyinterp {

/// Data computed once from frozen storage and kept as long as it, such as packed weights.
class Derived {
 public:
  virtual ~Derived() = default;
  Derived* next = nullptr;
};

class Storage : public RefCounted {
 public:
  /// Gives memory back to where it came from. It may run on any thread.
  using Deleter = void (*)(void* context);

  /// Uninitialised memory. Meta storage has a size and no data. More than the machine has is
  /// refused at once.
  static Ref<Storage> allocate(int64_t nbytes, Device device);
  /// Memory that someone else owns and can still write to. `outlives_lender` is false if it dies
  /// with an interpreter; such memory is copied when it crosses to another.
  static Ref<Storage> borrow(void* data, int64_t nbytes, Device device, Deleter deleter,
                             void* context, bool outlives_lender = true);
  static void destroy(Storage* storage);

  void* data() const { return data_; }
  int64_t nbytes() const { return nbytes_; }
  Device device() const { return device_; }
  bool outlives_lender() const { return outlives_lender_; }

  bool read_only() const { return state_.load(std::memory_order_acquire) & kReadOnly; }
  /// Read-only, and nobody else holds a writable pointer: the contents never change again.
  bool frozen() const { return state_.load(std::memory_order_acquire) == kReadOnly; }
  /// Freezes, unless the memory is borrowed or was exported. Returns whether it is frozen.
  bool try_freeze();
  /// For borrowed memory that its owner marked read-only.
  void forbid_writes() { state_.fetch_or(kReadOnly); }
  /// Records that foreign code is getting the pointer. Returns whether it may write.
  bool mark_exported();

  /// The list of derived data, newest first. Reading it takes no lock.
  const Derived* derived() const { return derived_.load(std::memory_order_acquire); }
  const Derived* add_derived(std::unique_ptr<Derived> item);

 private:
  static constexpr uint8_t kReadOnly = 1, kEscaped = 2;
  Storage(void* data, int64_t nbytes, Device device)
      : data_(data), nbytes_(nbytes), device_(device) {}

  void* data_;
  int64_t nbytes_;
  Deleter deleter_ = nullptr;
  void* context_ = nullptr;
  std::atomic<Derived*> derived_{nullptr};
  Device device_;
  bool outlives_lender_ = true;
  std::atomic<uint8_t> state_{0};
};

}  // namespace pyinterp
