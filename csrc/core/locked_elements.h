// How a weight is held once, though it has a plain form and a packed one.
//
// A loader freezes its storage as *unread*: no pointer to the elements is in anybody's hands. Code
// that makes derived data reads them under a LockedElements, which leaves the storage unread. If
// that data can restore the elements exactly, their pages go back to the system when the lock ends.
// A weight that is still in its file has such data from the start, and no pages.
//
// Every other reader gets its pointer from Tensor::data() or Storage::data(). The first such call
// restores what is missing and ends the unread state for good, so no pointer ever sees pages go.
#pragma once

#include <mutex>
#include <typeinfo>

#include "pyinterp/storage.h"

namespace pyinterp {

/// While it lasts, the bytes of `needed` can be read through Storage::address(), and no other
/// thread derives data from this storage. A fork waits for it. Its holder must not wait for a GIL,
/// or ask an unread storage for its data(): several storages share each mutex.
class LockedElements {
 public:
  LockedElements(const Storage& storage, ByteRange needed);
  LockedElements(const LockedElements&) = delete;
  ~LockedElements();

  /// Widens what can be read.
  void need(ByteRange range) const;

 private:
  const Storage& storage_;
  const std::lock_guard<std::mutex> lock_;
};

/// The newest derived data of this type that `accepts` takes.
template <class Kind, class Predicate>
const Kind* find_derived(const Storage& storage, Predicate accepts) {
  for (const Derived* item = storage.derived(); item; item = item->next) {
    if (typeid(*item) != typeid(Kind)) continue;
    if (accepts(static_cast<const Kind&>(*item))) return static_cast<const Kind*>(item);
  }
  return nullptr;
}

}  // namespace pyinterp
