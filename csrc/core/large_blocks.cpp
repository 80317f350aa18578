#include "core/large_blocks.h"

#include <sys/mman.h>

#include <algorithm>
#include <atomic>
#include <bit>
#include <cstdint>
#include <thread>

namespace pyinterp {
namespace {

constexpr size_t kHugePage = 2 << 20;

struct Block {
  void* address;
  size_t size;
  std::thread::id freed_by;
};

// Idle blocks, oldest first. A thread that finds it busy for long does without it.
class Pool {
 public:
  void* take(size_t size) {
    if (!enter()) return nullptr;
    Block* best = nullptr;
    for (Block* block = blocks_ + count_; block-- != blocks_;) {
      if (block->size != size) continue;
      // What this thread freed last is the likeliest to be in its cache.
      const bool mine = block->freed_by == std::this_thread::get_id();
      if (!best || mine) best = block;
      if (mine) break;
    }
    void* address = best ? remove(best).address : nullptr;
    leave();
    return address;
  }

  /// Adds `block`, or makes room for it. Returns a block that must be unmapped, if there is one.
  Block put(const Block& block) {
    if (block.size > limit_ || !enter()) return block;
    Block evicted{};
    if (count_ == kCapacity || bytes_ + block.size > limit_) {
      evicted = remove(blocks_);
    } else {
      blocks_[count_++] = block;
      bytes_ += block.size;
    }
    leave();
    return evicted;
  }

 private:
  bool enter() {
    for (int attempt = 0; attempt < 1000; ++attempt) {
      if (!busy_.test(std::memory_order_relaxed) && !busy_.test_and_set(std::memory_order_acquire))
        return true;
    }
    return false;
  }
  void leave() { busy_.clear(std::memory_order_release); }

  Block remove(Block* at) {
    const Block block = *at;
    std::copy(at + 1, blocks_ + count_--, at);
    bytes_ -= block.size;
    return block;
  }

  static constexpr size_t kCapacity = 512;
  // Enough for a model such as ResNet-50 on every core.
  const size_t limit_ = std::max(4u, std::thread::hardware_concurrency()) * (size_t{8} << 20);
  std::atomic_flag busy_;
  size_t count_ = 0, bytes_ = 0;
  Block blocks_[kCapacity];
};

Pool& pool() {
  static Pool instance;
  return instance;
}

// Four sizes to each doubling. The excess is address space only, until something touches it.
size_t rounded(size_t nbytes) {
  const size_t step = std::bit_floor(nbytes) / 4;
  return (nbytes + step - 1) / step * step;
}

void* map(size_t size, size_t used) {
  const size_t slack = used >= kHugePage ? kHugePage : 0;
  void* mapping =
      mmap(nullptr, size + slack, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapping == MAP_FAILED) return nullptr;
  if (!slack) return mapping;
  const size_t before = -reinterpret_cast<uintptr_t>(mapping) % kHugePage;
  char* start = static_cast<char*>(mapping) + before;
  if (before) munmap(mapping, before);
  munmap(start + size, slack - before);
#ifdef MADV_HUGEPAGE
  madvise(start, used / kHugePage * kHugePage, MADV_HUGEPAGE);
#endif
  return start;
}

}  // namespace

void* allocate_large(size_t nbytes) {
  void* block = pool().take(rounded(nbytes));
  return block ? block : map(rounded(nbytes), nbytes);
}

void free_large(void* address, size_t nbytes) noexcept {
  const Block block{address, rounded(nbytes), std::this_thread::get_id()};
  for (Block spare; (spare = pool().put(block)).address;) {
    munmap(spare.address, spare.size);
    if (spare.address == address) break;
  }
}

}  // namespace pyinterp
