#include "pool.h"

#include <algorithm>

#include "pyinterp/caller.h"
#include "runtime/entry.h"

namespace pyinterp::deploy::detail {

void Pool::add(std::shared_ptr<Slot> slot) {
  const std::lock_guard lock(mutex_);
  offer(slots_.emplace_back(std::move(slot)));
}

void Pool::remove(const Slot& slot) {
  const std::lock_guard lock(mutex_);
  std::erase_if(slots_, [&](const auto& other) { return other.get() == &slot; });
  for (Waiter* waiter : waiters_) waiter->wake.notify_one();
}

std::vector<std::shared_ptr<Slot>> Pool::shut_down() {
  const std::lock_guard lock(mutex_);
  shut_down_ = true;
  for (Waiter* waiter : waiters_) waiter->wake.notify_one();
  return std::exchange(slots_, {});
}

std::vector<std::shared_ptr<Slot>> Pool::slots() const {
  const std::lock_guard lock(mutex_);
  return slots_;
}

size_t Pool::waiting() const {
  const std::lock_guard lock(mutex_);
  return waiters_.size();
}

std::shared_ptr<Slot> Pool::take_free(const Slot* wanted) {
  // A thread returns to the interpreter that it used last, whose objects are in its cache.
  thread_local size_t last = 0;
  size_t index = last;
  for (size_t tried = 0; tried < slots_.size(); ++tried, ++index) {
    if (index >= slots_.size()) index = 0;
    Slot& slot = *slots_[index];
    if (slot.taken || (wanted && wanted != &slot)) continue;
    slot.taken = true;
    return slots_[last = index];
  }
  return nullptr;
}

void Pool::check_can_wait(const Slot* wanted) const {
  PYINTERP_CHECK_AS(Interpreter, !shut_down_, "the InterpreterManager has been destroyed");
  const Slot* enclosing = nullptr;
  for (const auto& slot : slots_) {
    if (wanted && wanted != slot.get()) continue;
    if (!Entry::is_inside(*slot->native)) return;
    enclosing = slot.get();
  }
  PYINTERP_CHECK_AS(Interpreter, !enclosing, "cannot wait for ", enclosing->native->context(),
                    " from a call that is running in it");
  PYINTERP_CHECK_AS(Interpreter, !wanted, wanted->native->context(), " has been removed");
  fail(ErrorKind::Interpreter, "the InterpreterManager has no interpreters");
}

std::shared_ptr<Slot> Pool::take(const Slot* wanted, Timeout timeout) {
  PYINTERP_CHECK_AS(Value, !timeout || timeout->count() >= 0,
                    "a time-out must be zero or more seconds, not ", timeout->count());
  {
    const std::lock_guard lock(mutex_);
    if (auto slot = take_free(wanted)) return slot;
  }
  // The clock's arithmetic overflows on much more.
  constexpr std::chrono::duration<double> kForEver = std::chrono::years(100);
  const auto deadline =
      std::chrono::steady_clock::now() + std::min(timeout.value_or(kForEver), kForEver);

  const ReleaseGil others;
  std::unique_lock lock(mutex_);
  if (auto slot = take_free(wanted)) return slot;
  Waiter waiter{wanted};
  const auto place = waiters_.insert(waiters_.end(), &waiter);
  try {
    for (bool late = false; !waiter.granted;) {
      check_can_wait(wanted);
      if (late) {
        const std::string what =
            wanted ? concat(wanted->native->context(), " was not") : "no interpreter was";
        throw TimeoutError(concat(what, " free within ", timeout->count(), " s"));
      }
      late = waiter.wake.wait_until(lock, deadline) == std::cv_status::timeout;
    }
  } catch (...) {
    waiters_.erase(place);
    throw;
  }
  return std::move(waiter.granted);
}

std::shared_ptr<Slot> Pool::try_take(const Native& native) {
  const std::lock_guard lock(mutex_);
  const auto found = std::ranges::find(slots_, &native, [](auto& s) { return s->native.get(); });
  return found == slots_.end() ? nullptr : take_free(found->get());
}

void Pool::give_back(const std::shared_ptr<Slot>& slot) noexcept {
  const std::lock_guard lock(mutex_);
  if (!shut_down_) offer(slot);
}

void Pool::offer(const std::shared_ptr<Slot>& slot) {
  const auto first = std::ranges::find_if(
      waiters_, [&](Waiter* waiter) { return !waiter->wanted || waiter->wanted == slot.get(); });
  slot->taken = first != waiters_.end();
  if (!slot->taken) return;
  (*first)->granted = slot;
  (*first)->wake.notify_one();
  waiters_.erase(first);
}

}  // namespace pyinterp::deploy::detail
