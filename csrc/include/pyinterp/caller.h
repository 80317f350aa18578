// What a kernel may ask of the calling interpreter.
#pragma once

#include "pyinterp/dispatch_key.h"
#include "pyinterp/dtype.h"

namespace pyinterp {

/// Lets other threads of the calling interpreter run for the length of a scope. Operators may be
/// called inside it: a Python handler takes the GIL back for itself.
class ReleaseGil {
 public:
  /// Below this many element operations, handing over the GIL costs more than it gives.
  static constexpr int64_t kWorthwhile = 1 << 15;

  explicit ReleaseGil(int64_t work = kWorthwhile) {
    if (work >= kWorthwhile) release();
  }
  ReleaseGil(const ReleaseGil&) = delete;
  ~ReleaseGil() {
    if (state_) reacquire();
  }

 private:
  void release();
  void reacquire();
  void* state_ = nullptr;
};

/// Throws if the calling interpreter was asked to stop. For long loops that hold no GIL.
void check_interrupt();

/// The keys that this thread adds to, and removes from, the calling interpreter's calls.
struct LocalKeys {
  DispatchKeySet included{DispatchKey::BackendSelect, DispatchKey::ADInplaceOrView};
  DispatchKeySet excluded{DispatchKey::AutocastCPU};
  DType autocast_dtype = DType::BFloat16;
};
LocalKeys& local_keys();

class ExcludeKeys {
 public:
  explicit ExcludeKeys(DispatchKeySet keys) : local_(local_keys()), before_(local_.excluded) {
    local_.excluded = before_ | keys;
  }
  ExcludeKeys(const ExcludeKeys&) = delete;
  ~ExcludeKeys() { local_.excluded = before_; }

 private:
  LocalKeys& local_;
  DispatchKeySet before_;
};

/// A counter-based random stream: a draw reserves its positions, so threads need no lock.
struct RandomStream {
  uint64_t seed;
  uint64_t position;
};
/// Reserves `count` positions in the calling interpreter's stream.
RandomStream reserve_random(uint64_t count);
/// Restarts the calling interpreter's stream.
void manual_seed(uint64_t seed);

/// An inner loop of one of NumPy's ufuncs. It runs on any thread, without a GIL.
struct UfuncLoop {
  void (*function)(char** args, const intptr_t* count, const intptr_t* byte_strides, void* data);
  void* data;
};
/// The loop of `numpy.<name>` whose operands are all `dtype` (Float32 or Float64). Empty in a
/// process without Python or NumPy. It may wait for the main interpreter's GIL: keep the result,
/// and hold no lock (a function-local static's included) while calling it.
std::optional<UfuncLoop> find_ufunc_loop(const char* name, DType dtype);

}  // namespace pyinterp
