// Memory for large tensors.
//
// malloc either hands such blocks back to the system, so that each run of a model faults them in
// again, or keeps them in the arena of a thread, so that each idle tenant holds on to its own. This
// keeps a bounded number for the whole process instead.
#pragma once

#include <cstddef>
#include <memory>
#include <span>

namespace pyinterp {

#ifdef __SANITIZE_ADDRESS__
inline constexpr size_t kLargeBlock = -1;  // The sanitizer can check only what malloc hands out.
#else
inline constexpr size_t kLargeBlock = 128 << 10;
#endif

/// Null if the system has no more, and it throws past a request's limit (memory_account.h). Neither
/// of these ever waits for another thread.
void* allocate_large(size_t nbytes);
void free_large(void* block, size_t nbytes) noexcept;

/// Gives the idle blocks back to the system, and what malloc keeps in the arenas of threads.
void trim_memory() noexcept;

/// Memory that is kept for long and read from end to end, such as a packed weight. Large blocks lie
/// side by side, so that those smaller than a huge page get huge pages too. Null if the system has
/// no more. It takes a lock, so the caller must make a fork wait, as LockedElements does.
std::shared_ptr<char> allocate_lasting(size_t nbytes);

/// Zeros that take memory one small page at a time, as they are written, and count against no
/// request. It throws if the system has no more address space.
struct ZeroPages {
  explicit ZeroPages(size_t nbytes);
  ZeroPages(const ZeroPages&) = delete;
  ~ZeroPages();

  void* const start;
  const size_t nbytes;
};

/// Gives the whole pages within some private memory back to the system. Returns the part that was
/// given back, which reads as zeros and takes memory again when it is written.
std::span<char> give_back_pages(std::span<char> memory) noexcept;

}  // namespace pyinterp
