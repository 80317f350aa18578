// An object for each thread, destroyed when the thread ends.
#pragma once

#include <pthread.h>

#include <utility>

#include "core/reserve.h"
#include "pyinterp/error.h"

// For the few bytes of thread-local data on the call path: they are read without a function call.
// One such variable also gets all of its library's thread-local data allocated with each thread.
// Otherwise that happens on first use, where a failure ends the process.
#ifdef __GLIBC__
#define PYINTERP_STATIC_TLS [[gnu::tls_model("initial-exec")]]
#else
#define PYINTERP_STATIC_TLS
#endif

namespace pyinterp {

/// Unlike a thread_local object, it can be used from other destructors of the thread, and from
/// static destructors: it is made again if needed, and the main thread's is never destroyed.
template <class T>
T& per_thread() {
  PYINTERP_STATIC_TLS static constinit thread_local T* instance = nullptr;
  if (!instance) [[unlikely]] {
    prepare_to_throw();
    static const pthread_key_t key = [] {
      pthread_key_t created;
      const auto destroy = [](void*) { delete std::exchange(instance, nullptr); };
      PYINTERP_CHECK_AS(OS, pthread_key_create(&created, destroy) == 0, "out of thread keys");
      return created;
    }();
    pthread_setspecific(key, instance = new T);
  }
  return *instance;
}

}  // namespace pyinterp
