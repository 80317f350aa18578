// Memory for tensor headers and tiny tensors. Each thread keeps its last few freed blocks, because
// malloc and free would otherwise be an eighth of a small call.
#pragma once

#include <cstddef>

#include "core/per_thread.h"

namespace pyinterp {

inline constexpr size_t kSmallBlock = 192;

struct SmallBlocks {
  struct Link {
    Link* next;
  };
  Link* first = nullptr;
  /// How many more it may keep. Zero until the thread has arranged to free them when it ends.
  int room = 0;
};
PYINTERP_STATIC_TLS extern constinit thread_local SmallBlocks small_blocks;

void free_small_slowly(void* block);

inline void* allocate_small() {
  SmallBlocks::Link* block = small_blocks.first;
  if (!block) return ::operator new(kSmallBlock);
  small_blocks.first = block->next;
  ++small_blocks.room;
  return block;
}

inline void free_small(void* block) {
  if (small_blocks.room == 0) return free_small_slowly(block);
  --small_blocks.room;
  small_blocks.first = new (block) SmallBlocks::Link{small_blocks.first};
}

}  // namespace pyinterp
