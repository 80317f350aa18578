// Hands out interpreters, one user at a time and in order of arrival.
#pragma once

#include <list>

#include "pyinterp/deploy.h"
#include "runtime/interpreter.h"

namespace pyinterp::deploy::detail {

using Native = pyinterp::Interpreter;

struct Slot {
  const std::shared_ptr<Native> native;
  /// Guarded by the pool's mutex.
  bool taken = false;
};

class Pool {
 public:
  void add(std::shared_ptr<Slot> slot);
  /// The caller has taken `slot`. Those who wait for it fail.
  void remove(const Slot& slot);
  /// Fails every waiter and later caller, and returns the slots.
  std::vector<std::shared_ptr<Slot>> shut_down();
  std::vector<std::shared_ptr<Slot>> slots() const;
  size_t waiting() const;

  /// Takes `wanted`, or any slot if it is null. Gives up the thread's GIL while it waits.
  std::shared_ptr<Slot> take(const Slot* wanted, Timeout timeout);
  /// Takes the slot of `native` if it is free, else returns null.
  std::shared_ptr<Slot> try_take(const Native& native);
  void give_back(const std::shared_ptr<Slot>& slot) noexcept;

 private:
  struct Waiter {
    const Slot* wanted;
    std::shared_ptr<Slot> granted = {};
    std::condition_variable wake = {};
  };

  // These need the mutex.
  std::shared_ptr<Slot> take_free(const Slot* wanted);
  void check_can_wait(const Slot* wanted) const;
  void offer(const std::shared_ptr<Slot>& slot);

  mutable std::mutex mutex_;
  std::vector<std::shared_ptr<Slot>> slots_;
  // A slot passes straight to a waiter, so a free slot is one that no waiter wants.
  std::list<Waiter*> waiters_;
  bool shut_down_ = false;
};

}  // namespace pyinterp::deploy::detail
