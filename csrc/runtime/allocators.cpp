#include "runtime/allocators.h"

#include <Python.h>

#include <mutex>
#include <new>

#include "core/reserve.h"

namespace pyinterp {
namespace {

/// An arena of CPython's. Whoever asks for more expects that it may fail.
constexpr size_t kLargestBacked = 1 << 20;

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
template <PyMemAllocatorDomain Domain>
void wrap_allocator() {
  static PyMemAllocatorEx inner;
  PyMem_GetAllocator(Domain, &inner);
  PyMemAllocatorEx outer = inner;
  outer.malloc = [](void* context, size_t size) {
    return allocate_or_spend(size, [&] { return inner.malloc(context, size); });
  };
  outer.calloc = [](void* context, size_t count, size_t size) {
    return allocate_or_spend(count * size, [&] { return inner.calloc(context, count, size); });
  };
  outer.realloc = [](void* context, void* old, size_t size) {
    return allocate_or_spend(size, [&] { return inner.realloc(context, old, size); });
  };
  PyMem_SetAllocator(Domain, &outer);
}

void wrap_python_allocators() {
  wrap_allocator<PYMEM_DOMAIN_RAW>();
#ifdef Py_GIL_DISABLED  // Here objects come from mimalloc, and not from arenas.
  wrap_allocator<PYMEM_DOMAIN_MEM>();
  wrap_allocator<PYMEM_DOMAIN_OBJ>();
#endif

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
