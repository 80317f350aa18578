#include "core/reserve.h"

#include <sys/mman.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <exception>
#include <span>

#include "core/machine.h"
#include "pyinterp/error.h"

namespace pyinterp {
namespace {

constexpr size_t kPart = 1 << 20;
/// For what calls malloc and cannot be made to try again: the C library, and tokenizers.
constexpr size_t kSlack = 4 * kPart;

// It takes no lock, since allocators call it, in a forked child too.
constinit std::atomic<void*> all_parts[128];

std::span<std::atomic<void*>> reserve_parts() {
  static const auto count = static_cast<size_t>(usable_memory()) / 16 / kPart;
  return {all_parts, std::min(count, std::size(all_parts))};
}
// A child forked while another thread was counting would wait for it for ever.
[[maybe_unused]] const size_t counted_at_load = reserve_parts().size();

size_t parts_held() {
  return std::ranges::count_if(reserve_parts(), [](const auto& part) { return part.load(); });
}

}  // namespace

bool has_memory_for(size_t nbytes) noexcept {
  prepare_to_throw();
  const size_t missing = reserve_parts().size() - parts_held();
  const size_t size = missing * kPart + kSlack + nbytes;
  void* mapping = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapping == MAP_FAILED) {
    if (missing == 0) spend_reserve(kSlack, Keep::Nothing);
    return false;
  }
  size_t kept = 0;
  for (auto& part : reserve_parts()) {
    if (kept == missing * kPart) break;
    void* empty = nullptr;
    if (part.compare_exchange_strong(empty, static_cast<char*>(mapping) + kept)) kept += kPart;
  }
  munmap(static_cast<char*>(mapping) + kept, size - kept);
  return true;
}

void require_memory(size_t nbytes, const char* what) {
  PYINTERP_CHECK_AS(Memory, has_memory_for(nbytes), "out of memory for ", what,
                    "; the process may use ", usable_memory() >> 20, " MiB");
}

void prepare_to_throw() {
  void* volatile probe = std::malloc(4096);
  if (!probe) spend_reserve(0, Keep::Nothing);
  std::free(probe);
  [[maybe_unused]] const volatile int touched = std::uncaught_exceptions();
}

bool spend_reserve(size_t nbytes, Keep keep) noexcept {
  size_t wanted = nbytes / kPart + 1;
  const size_t floor = reserve_parts().size() * static_cast<size_t>(keep) / 8;
  if (parts_held() < floor + wanted) return false;
  for (auto& part : reserve_parts()) {
    if (void* address = part.exchange(nullptr)) {
      munmap(address, kPart);
      if (--wanted == 0) break;
    }
  }
  return true;
}

}  // namespace pyinterp
