#include "core/small_blocks.h"

namespace pyinterp {

constinit thread_local SmallBlocks small_blocks;

namespace {

struct Keeper {
  Keeper() {
#ifndef __SANITIZE_ADDRESS__  // It must see every free.
    small_blocks.room = 16;
#endif
  }
  ~Keeper() {
    while (small_blocks.first) ::operator delete(allocate_small());
    small_blocks.room = 0;
  }
};

}  // namespace

void free_small_slowly(void* block) {
  per_thread<Keeper>();
  ::operator delete(block);
}

}  // namespace pyinterp
