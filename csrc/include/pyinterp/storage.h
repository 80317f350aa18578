// The bytes under a tensor and its views.
#pragma once

#include <memory>

#include "pyinterp/device.h"
#include "pyinterp/ref.h"

namespace pyinterp {

/// Part of a storage, in bytes from its start.
struct ByteRange {
  int64_t begin = 0, end = 0;
};

/// Data computed once from frozen storage and kept as long as it, such as packed weights.
class Derived {
 public:
  explicit Derived(bool stands_in = false) : stands_in_(stands_in) {}
  virtual ~Derived() = default;
  /// The bytes that `restore` can write again exactly. core/locked_elements.h says what for.
  virtual ByteRange restorable() const { return {}; }
  virtual void restore() const {}
  Derived* next = nullptr;

 private:
  friend class LockedElements;
  bool stands_in_;  // The restorable bytes are not in the storage's memory.
};

class Storage : public RefCounted {
 public:
  /// Gives memory back to where it came from. It may run on any thread.
  using Deleter = void (*)(void* context);

  /// Uninitialised memory. Meta storage has a size and no data. More than the machine has is
  /// refused at once.
  static Ref<Storage> allocate(int64_t nbytes, Device device);
  /// Zeros on the CPU, of which only the pages that get written take memory.
  static Ref<Storage> allocate_zeroed(int64_t nbytes);
  /// Memory that someone else owns and can still write to. `outlives_lender` is false if it dies
  /// with an interpreter; such memory is copied when it crosses to another.
  static Ref<Storage> borrow(void* data, int64_t nbytes, Device device, Deleter deleter,
                             void* context, bool outlives_lender = true);
  static void destroy(Storage* storage);

  void* data() const {
    keep_elements();
    return data_;
  }
  /// Where the data is, for arithmetic on addresses. Reading through it needs keep_elements().
  void* address() const { return data_; }
  /// Makes sure that the elements are in memory, now and from now on. Throws if they were left in a
  /// file that has changed.
  void keep_elements() const {
    if (unread()) [[unlikely]]
      mark_read();
  }
  int64_t nbytes() const { return nbytes_; }
  Device device() const { return device_; }
  bool outlives_lender() const { return outlives_lender_; }

  bool read_only() const { return state_.load(std::memory_order_acquire) & kReadOnly; }
  /// Read-only, and nobody else holds a writable pointer: the contents never change again.
  bool frozen() const { return (state_.load(std::memory_order_acquire) & ~kUnread) == kReadOnly; }
  /// Freezes, unless the memory is borrowed or was exported, and returns whether it did. If a write
  /// is in progress, the storage is read-only at once and frozen when that write ends.
  bool try_freeze();
  /// Freezes new storage that nobody else has seen. Its maker must use no earlier pointer to it.
  /// Until something asks for the elements, a packed copy may then stand in for them.
  void freeze_unread() { state_.store(kReadOnly | kUnread, std::memory_order_release); }
  bool unread() const { return state_.load(std::memory_order_acquire) & kUnread; }
  /// Around a write to a tensor that another thread may freeze meanwhile. Call `end_write` only if
  /// `begin_write` gave true, which it does unless the storage is read-only.
  bool begin_write();
  void end_write() { state_.fetch_sub(kWriter, std::memory_order_release); }
  /// For borrowed memory that its owner marked read-only.
  void forbid_writes() { state_.fetch_or(kReadOnly); }
  /// Records that foreign code is getting the pointer. Returns whether it may write.
  bool mark_exported();

  /// The list of derived data, newest first. Reading it takes no lock.
  const Derived* derived() const { return derived_.load(std::memory_order_acquire); }
  const Derived* add_derived(std::unique_ptr<Derived> item);

 private:
  friend class LockedElements;
  // The state is three flags and, above them, a count of the writes in progress.
  static constexpr uint32_t kReadOnly = 1, kEscaped = 2, kUnread = 4, kWriter = 8;
  void mark_read() const;
  Storage(void* data, int64_t nbytes, Device device)
      : data_(data), nbytes_(nbytes), device_(device) {}

  void* data_;
  int64_t nbytes_;
  Deleter deleter_ = nullptr;
  void* context_ = nullptr;
  std::atomic<Derived*> derived_{nullptr};
  Device device_;
  bool outlives_lender_ = true;
  mutable std::atomic<uint32_t> state_{0};
};

}  // namespace pyinterp
