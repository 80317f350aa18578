// Turns runaway recursion into an error while there is stack enough left to report it.
#include <pthread.h>

#include <algorithm>

#include "dispatch/dispatcher.h"

namespace pyinterp {

uintptr_t find_stack_floor(size_t reserve) {
  pthread_attr_t attributes;
  void* lowest = nullptr;
  size_t size = 0;
  if (pthread_getattr_np(pthread_self(), &attributes) == 0) {
    pthread_attr_getstack(&attributes, &lowest, &size);
    pthread_attr_destroy(&attributes);
  }
  return reinterpret_cast<uintptr_t>(lowest) + std::min(size / 2, reserve);
}

// CPython's own check leaves too little room for a kernel and for C++ unwinding.
void check_stack(const ThreadState& thread) {
  if (thread.depth < 4) return;
  static thread_local const uintptr_t floor = find_stack_floor(512 << 10);
  PYINTERP_CHECK_AS(Recursion, reinterpret_cast<uintptr_t>(__builtin_frame_address(0)) > floor,
                    "kernels are nested too deeply for this thread's stack");
}

}  // namespace pyinterp
