#include "pyinterp/storage.h"

#include <cstdlib>
#include <cstring>

#include "core/large_blocks.h"
#include "core/locked_elements.h"
#include "core/machine.h"

namespace pyinterp {
namespace {

constexpr size_t kAlignment = 64;
constexpr size_t kHeaderBytes = sizeof(Storage) + kAlignment;

// The kernel would grant more than this, and kill the process when the pages are touched.
void check_machine_has(int64_t nbytes) {
  PYINTERP_CHECK_AS(Memory, nbytes <= machine_memory(), "cannot allocate ", nbytes,
                    " bytes: the machine has ", machine_memory(), " for this process");
}

void* allocate_block(size_t nbytes) {
  void* block = nbytes < kLargeBlock ? std::malloc(nbytes) : allocate_large(nbytes);
  PYINTERP_CHECK_AS(Memory, block, "out of memory while allocating ", nbytes, " bytes");
  return block;
}

}  // namespace

Ref<Storage> Storage::allocate(int64_t nbytes, Device device) {
  PYINTERP_CHECK_AS(Value, nbytes >= 0, "cannot allocate ", nbytes, " bytes");
  if (device == Device::CPU) [[likely]] {
    if (nbytes > 1 << 20) check_machine_has(nbytes);
    // The data follows its header, so that a small tensor costs one allocation here.
    auto* block = static_cast<char*>(allocate_block(kHeaderBytes + nbytes));
    char* data = block + sizeof(Storage);
    data += -reinterpret_cast<uintptr_t>(data) % kAlignment;
    auto* storage = new (block) Storage(data, nbytes, device);
    storage->context_ = storage;  // Tells destroy() that the block holds the data too.
    return Ref<Storage>::adopt(storage);
  }
  auto storage =
      Ref<Storage>::adopt(new (allocate_block(sizeof(Storage))) Storage(nullptr, nbytes, device));
  if (device == Device::PrivateUse1) {
    const Backend& backend = privateuse1_backend();
    storage->data_ = storage->context_ = backend.allocate(nbytes ? nbytes : 1);
    PYINTERP_CHECK_AS(Memory, storage->data_, "device ", device, " cannot allocate ", nbytes,
                      " bytes");
    storage->deleter_ = backend.free;
  }
  return storage;
}

Ref<Storage> Storage::allocate_zeroed(int64_t nbytes) {
  const bool is_mapped = static_cast<size_t>(nbytes) >= kLargeBlock;
  Ref<Storage> storage = allocate(is_mapped ? 0 : nbytes, Device::CPU);
  if (!is_mapped) {
    std::memset(storage->data_, 0, nbytes);
    return storage;
  }
  check_machine_has(nbytes);
  auto mapping = std::make_unique<ZeroPages>(nbytes);
  storage->data_ = mapping->start;
  storage->nbytes_ = nbytes;
  storage->context_ = mapping.release();
  storage->deleter_ = [](void* pages) { delete static_cast<ZeroPages*>(pages); };
  return storage;
}

Ref<Storage> Storage::borrow(void* data, int64_t nbytes, Device device, Deleter deleter,
                             void* context, bool outlives_lender) {
  auto* storage = new (allocate_block(sizeof(Storage))) Storage(data, nbytes, device);
  storage->deleter_ = deleter;
  storage->context_ = context;
  storage->outlives_lender_ = outlives_lender;
  storage->state_ = kEscaped;
  return Ref<Storage>::adopt(storage);
}

void Storage::destroy(Storage* storage) {
  for (Derived* item = storage->derived_; item;) delete std::exchange(item, item->next);
  if (storage->deleter_) storage->deleter_(storage->context_);
  const size_t size = storage->context_ == storage ? kHeaderBytes + storage->nbytes_ : 0;
  storage->~Storage();
  if (size < kLargeBlock) [[likely]] {
    std::free(storage);
  } else {
    free_large(storage, size);
  }
}

// Freezing races with exporting and with writing, and whichever changes the state first wins.
bool Storage::try_freeze() {
  uint32_t state = state_.load();
  while (!(state & (kReadOnly | kEscaped))) {
    if (state_.compare_exchange_weak(state, state | kReadOnly)) return true;
  }
  return !(state & kEscaped);
}

bool Storage::mark_exported() {
  uint32_t state = state_.load();
  while (!(state & (kReadOnly | kEscaped))) {
    if (state_.compare_exchange_weak(state, state | kEscaped)) return true;
  }
  return !(state & kReadOnly);
}

bool Storage::begin_write() {
  uint32_t state = state_.load(std::memory_order_relaxed);
  while (!(state & kReadOnly)) {
    if (state_.compare_exchange_weak(state, state + kWriter)) return true;
  }
  return false;
}

void Storage::mark_read() const {
  const LockedElements restored(*this, {0, nbytes_});
  state_.fetch_and(~kUnread, std::memory_order_release);
}

const Derived* Storage::add_derived(std::unique_ptr<Derived> item) {
  item->next = derived_.load();
  while (!derived_.compare_exchange_weak(item->next, item.get())) {
  }
  return item.release();
}

}  // namespace pyinterp
