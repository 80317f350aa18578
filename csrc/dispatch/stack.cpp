// Turns runaway recursion into an error while there is stack enough left to report it.
#include <pthread.h>

#include <algorithm>

#include "dispatch/dispatcher.h"

namespace pyinterp {

namespace {

struct Stack {
  uintptr_t lowest = 0;
  size_t size = 0;

  /// The address below which less than `bytes` remain, or less than one `part` of a small stack.
  uintptr_t floor(size_t bytes, size_t part) const { return lowest + std::min(bytes, size / part); }
};

Stack measure_stack() {
  pthread_attr_t attributes;
  void* lowest = nullptr;
  size_t size = 0;
  if (pthread_getattr_np(pthread_self(), &attributes) == 0) {
    pthread_attr_getstack(&attributes, &lowest, &size);
    pthread_attr_destroy(&attributes);
  }
  return {reinterpret_cast<uintptr_t>(lowest), size};
}

const Stack& own_stack() {
  static thread_local const Stack stack = measure_stack();
  return stack;
}

// False on a coroutine's stack, which lies somewhere else and whose size is unknown.
bool is_below(uintptr_t floor) {
  const auto here = reinterpret_cast<uintptr_t>(__builtin_frame_address(0));
  return here >= own_stack().lowest && here < floor;
}

}  // namespace

uintptr_t find_stack_floor() { return own_stack().floor(256 << 10, 3); }

void report_full_stack() {
  PYINTERP_CHECK_AS(Recursion, !is_below(find_stack_floor()),
                    "too little of this thread's stack is left to call an operator");
}

// Its floor is the higher one, so that a kernel that keeps calling itself is named in the error.
void check_stack(const ThreadState& thread) {
  if (!is_deeply_nested(thread)) return;
  PYINTERP_CHECK_AS(Recursion, !is_below(own_stack().floor(512 << 10, 2)),
                    "kernels are nested too deeply for this thread's stack");
}

}  // namespace pyinterp
