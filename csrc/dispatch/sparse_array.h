// Pointers by index, for readers that take no lock.
#pragma once

#include <array>
#include <atomic>
#include <cstddef>

namespace pyinterp {

/// Every item starts null, and room for items is allocated when the first of them is set. It owns
/// none of them. Writers hold the registry's lock.
template <class T>
class SparseArray {
  static constexpr size_t kChunkSize = 512, kChunks = 1024;
  using Chunk = std::array<std::atomic<T*>, kChunkSize>;

 public:
  static constexpr size_t kSize = kChunkSize * kChunks;

  SparseArray() = default;
  SparseArray(const SparseArray&) = delete;
  ~SparseArray() {
    for (auto& chunk : chunks_) delete chunk.load();
  }

  T* get(size_t index) const {
    const Chunk* chunk = chunks_[index / kChunkSize].load();
    return chunk ? (*chunk)[index % kChunkSize].load() : nullptr;
  }

  /// Returns the item that it replaces.
  T* exchange(size_t index, T* item) {
    auto& chunk = chunks_[index / kChunkSize];
    if (!chunk.load()) {
      if (!item) return nullptr;
      chunk = new Chunk{};
    }
    return (*chunk.load())[index % kChunkSize].exchange(item);
  }

 private:
  std::atomic<Chunk*> chunks_[kChunks] = {};
};

}  // namespace pyinterp
