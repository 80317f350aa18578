#include "runtime/allocators.h"

#include <Python.h>

#include <mutex>
#include <new>

#include "core/reserve.h"

namespace pyinterp {
namespace {

/// An arena of CPython's. Whoever asks for more expects that it may fail.
constexpr size_t kLargestBacked = 1 << 20;

PyMemAllocatorEx raw_allocator;
PyObjectArenaAllocator arena_allocator;

Keep floor_for_caller() {
  const PyThreadState* state = PyThreadState_GetUnchecked();
  const bool is_main = state && state->interp == PyInterpreterState_Main();
  return is_main ? Keep::FromMainInterpreter : Keep::FromTenants;
}

template <class Allocate>
void* allocate_or_spend(size_t nbytes, Allocate allocate) {
  void* block = allocate();
  while (!block && nbytes <= kLargestBacked && spend_reserve(nbytes, floor_for_caller())) {
    block = allocate();
  }
  return block;
}

// Other threads may be allocating meanwhile. Each wrapper takes the context of the function that it
// wraps, so any mix of old and new members works.
void wrap_python_allocators() {
  PyMem_GetAllocator(PYMEM_DOMAIN_RAW, &raw_allocator);
  PyMemAllocatorEx raw = raw_allocator;
  raw.malloc = [](void* context, size_t size) {
    return allocate_or_spend(size, [&] { return raw_allocator.malloc(context, size); });
  };
  raw.calloc = [](void* context, size_t count, size_t size) {
    return allocate_or_spend(count * size,
                             [&] { return raw_allocator.calloc(context, count, size); });
  };
  raw.realloc = [](void* context, void* old, size_t size) {
    return allocate_or_spend(size, [&] { return raw_allocator.realloc(context, old, size); });
  };
  PyMem_SetAllocator(PYMEM_DOMAIN_RAW, &raw);

  PyObject_GetArenaAllocator(&arena_allocator);
  PyObjectArenaAllocator arena = arena_allocator;
  arena.alloc = [](void* context, size_t size) {
    return allocate_or_spend(size, [&] { return arena_allocator.alloc(context, size); });
  };
  PyObject_SetArenaAllocator(&arena);
}

// It is not told the size. A large request empties the reserve and then fails, and the next
// `has_memory_for` fills it again.
void before_new_fails() {
  if (!spend_reserve(0, Keep::Nothing)) throw std::bad_alloc();
}

}  // namespace

void back_allocators_with_reserve() {
  static std::once_flag once;
  std::call_once(once, [] {
    wrap_python_allocators();
    if (!std::get_new_handler()) std::set_new_handler(before_new_fails);
  });
}

}  // namespace pyinterp
