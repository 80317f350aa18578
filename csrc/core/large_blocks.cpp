#include "core/large_blocks.h"

#include <malloc.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <bit>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <mutex>
#include <thread>

#include "core/machine.h"
#include "core/memory_account.h"
#include "core/reserve.h"
#include "pyinterp/error.h"

namespace pyinterp {
namespace {

constexpr size_t kHugePage = 2 << 20;
constexpr size_t kFewestToGiveBack = 128 << 10;  // Two pages, where they are largest.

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

  /// Its address is null if there is none.
  Block take_oldest() {
    if (!enter()) return {};
    const Block oldest = count_ ? remove(blocks_) : Block{};
    leave();
    return oldest;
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
  // Enough for a model such as ResNet-50 on every core, unless memory is short.
  const size_t limit_ =
      std::min(std::max(4, usable_cores()) * (int64_t{8} << 20), usable_memory() / 16);
  std::atomic_flag busy_;
  size_t count_ = 0, bytes_ = 0;
  Block blocks_[kCapacity];
};

Pool& pool() {
  static Pool instance;
  return instance;
}
// A child forked while another thread was making the pool would wait for it for ever.
[[maybe_unused]] const Pool& made_at_load = pool();

// Four sizes to each doubling. The excess is address space only, until something touches it.
size_t rounded(size_t nbytes) {
  const size_t step = std::bit_floor(nbytes) / 4;
  return (nbytes + step - 1) / step * step;
}

void* map(size_t size, size_t used) {
  const size_t slack = used >= kHugePage ? kHugePage : 0;
  if (!has_memory_for(size + slack)) return nullptr;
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

/// Address space that lasting blocks are cut from. It goes with the last of them.
struct Shelf {
  explicit Shelf(size_t size) : start(static_cast<char*>(map(size, size))), size(size) {}
  Shelf(const Shelf&) = delete;
  ~Shelf() {
    if (start) munmap(start, size);
  }

  char* const start;
  const size_t size;
  size_t used = 0;
};

}  // namespace

std::shared_ptr<char> allocate_lasting(size_t nbytes) {
  if (nbytes < kLargeBlock) {
    constexpr size_t kLine = 64;
    void* block = std::aligned_alloc(kLine, (nbytes + kLine - 1) / kLine * kLine);
    return {static_cast<char*>(block), std::free};
  }
  constexpr size_t kShelfSize = 128 << 20;
  static constinit std::mutex mutex;
  static constinit std::weak_ptr<Shelf> newest;

  const size_t page = sysconf(_SC_PAGESIZE), size = (nbytes + page - 1) / page * page;
  const std::lock_guard lock(mutex);
  std::shared_ptr<Shelf> shelf = newest.lock();
  if (!shelf || shelf->used + size > shelf->size) {
    shelf = std::make_shared<Shelf>(std::max(size, kShelfSize));
    if (!shelf->start) return nullptr;
    newest = shelf;
  }
  char* const block = shelf->start + shelf->used;
  shelf->used += size;
  return {block, [shelf, size](char* freed) { give_back_pages({freed, size}); }};
}

// A block ends with the account that it was charged to.
void* allocate_large(size_t nbytes) {
  Ref<MemoryAccount> account = MemoryAccount::charge(static_cast<int64_t>(nbytes));
  const size_t size = rounded(nbytes + sizeof account);
  void* block = pool().take(size);
  if (!block) block = map(size, nbytes);
  if (!block && account) account->refund(static_cast<int64_t>(nbytes));
  if (!block) return nullptr;
  MemoryAccount* const owned = account.release();
  std::memcpy(static_cast<char*>(block) + nbytes, &owned, sizeof owned);
  return block;
}

void free_large(void* address, size_t nbytes) noexcept {
  MemoryAccount* owned;
  std::memcpy(&owned, static_cast<char*>(address) + nbytes, sizeof owned);
  if (owned) Ref<MemoryAccount>::adopt(owned)->refund(static_cast<int64_t>(nbytes));
  const Block block{address, rounded(nbytes + sizeof owned), std::this_thread::get_id()};
  for (Block spare; (spare = pool().put(block)).address;) {
    munmap(spare.address, spare.size);
    if (spare.address == address) break;
  }
}

void trim_memory() noexcept {
  for (Block idle; (idle = pool().take_oldest()).address;) munmap(idle.address, idle.size);
#ifdef __GLIBC__
  malloc_trim(0);
#endif
}

// With the same flags throughout, neighbouring mappings count as one against the system's limit.
ZeroPages::ZeroPages(size_t nbytes)
    : start(mmap(nullptr, nbytes, PROT_READ | PROT_WRITE,
                 MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0)),
      nbytes(nbytes) {
  PYINTERP_CHECK_AS(Memory, start != MAP_FAILED, "out of memory while allocating ", nbytes,
                    " bytes");
  madvise(start, nbytes, MADV_NOHUGEPAGE);
}

ZeroPages::~ZeroPages() { munmap(start, nbytes); }

std::span<char> give_back_pages(std::span<char> memory) noexcept {
  if (memory.size() < kFewestToGiveBack) return memory.first(0);
  const size_t page = sysconf(_SC_PAGESIZE);
  const size_t skipped = -reinterpret_cast<uintptr_t>(memory.data()) % page;
  const std::span<char> pages = memory.subspan(skipped, (memory.size() - skipped) / page * page);
#if defined(MADV_NOHUGEPAGE) && defined(MADV_COLD)
  // A huge page that is partly given back is freed only once it is split, which MADV_COLD does.
  // Without MADV_NOHUGEPAGE, the system would later fill it in again.
  if (memory.size() >= kHugePage) {
    madvise(pages.data(), pages.size(), MADV_NOHUGEPAGE);
    madvise(pages.data(), page, MADV_COLD);
    madvise(&pages[pages.size() - page], page, MADV_COLD);
  }
#endif
  const bool given_back = madvise(pages.data(), pages.size(), MADV_DONTNEED) == 0;
  return given_back ? pages : memory.first(0);
}

}  // namespace pyinterp
