// Bounds the memory that requests take while they run (law 7).
//
// It counts large blocks only, since a model's activations grow with its inputs and small tensors
// must cost no more than malloc.
#pragma once

#include "pyinterp/ref.h"

namespace pyinterp {

class MemoryAccount : public RefCounted {
 public:
  /// One request may hold `limit` bytes, and all of them together `shared_limit`.
  MemoryAccount(int64_t limit, int64_t shared_limit) : limit_(limit), shared_limit_(shared_limit) {}
  static void destroy(MemoryAccount* account) { delete account; }

  /// Charges the account that this thread works for, and gives it; null if there is none. Throws
  /// past a limit.
  static Ref<MemoryAccount> charge(int64_t nbytes);
  void refund(int64_t nbytes) noexcept;
  /// At the end of its request. What the tenant keeps for longer counts against no other request.
  void close() noexcept;

 private:
  const int64_t limit_, shared_limit_;
  /// Negative once it is closed.
  std::atomic<int64_t> held_{0};
};

/// For a scope, this thread's large blocks count against `account`, which may be null.
class ChargeTo {
 public:
  explicit ChargeTo(MemoryAccount* account);
  ChargeTo(const ChargeTo&) = delete;
  ~ChargeTo();

 private:
  MemoryAccount* before_;
};

}  // namespace pyinterp
