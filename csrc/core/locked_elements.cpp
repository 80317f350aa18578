#include "core/locked_elements.h"

#include <pthread.h>

#include "core/large_blocks.h"
#include "core/leases.h"

namespace pyinterp {
namespace {

// A prime, because large storages lie at multiples of the page size. ThreadSanitizer follows at
// most 64 locks on a thread, and a fork holds all of these.
std::mutex mutexes[31];

void lock_all() {
  for (std::mutex& mutex : mutexes) mutex.lock();
  lock_leases();
}

void unlock_all() {
  unlock_leases();
  for (std::mutex& mutex : mutexes) mutex.unlock();
}

// A child has none of the other threads, so it must not start while one is halfway through.
[[maybe_unused]] const int forks_wait = pthread_atfork(lock_all, unlock_all, unlock_all);

bool overlap(ByteRange a, ByteRange b) { return a.begin < b.end && b.begin < a.end; }

}  // namespace

LockedElements::LockedElements(const Storage& storage, ByteRange needed)
    : storage_(storage),
      lock_(mutexes[reinterpret_cast<uintptr_t>(&storage) % std::size(mutexes)]) {
  need(needed);
}

void LockedElements::need(ByteRange range) const {
  for (Derived* item = storage_.derived_; item; item = item->next) {
    if (!item->stands_in_ || !overlap(item->restorable(), range)) continue;
    item->restore();
    item->stands_in_ = false;
  }
}

LockedElements::~LockedElements() {
  if (!storage_.unread()) return;
  for (Derived* item = storage_.derived_; item; item = item->next) {
    if (item->stands_in_) continue;
    const ByteRange range = item->restorable();
    char* const first = static_cast<char*>(storage_.address()) + range.begin;
    item->stands_in_ = !give_back_pages(std::span(first, range.end - range.begin)).empty();
  }
}

}  // namespace pyinterp
