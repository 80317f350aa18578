// Stops one particular call, where `Interpreter::interrupt` stops whichever is running.
#pragma once

#include "runtime/interpreter.h"

namespace pyinterp {

/// Any thread may stop the calls that are made under a Stopper, one at a time. The interrupt cannot
/// reach a later call of the same thread, and is not lost if it comes before the call has begun.
class Stopper : public std::enable_shared_from_this<Stopper> {
 public:
  /// Interrupts the call that is running, and refuses all later ones. Never blocks.
  void stop();
  bool stopped() const { return stopped_; }

  /// Puts this thread's call under the stopper. It goes inside the call's Entry, whose end discards
  /// an interrupt that came too late. Throws KeyboardInterrupt if it has been stopped already.
  class Scope {
   public:
    Scope(Stopper& stopper, Interpreter& interpreter);
    Scope(const Scope&) = delete;
    ~Scope();

   private:
    Stopper& stopper_;
  };

 private:
  std::atomic<bool> stopped_{false};
  std::mutex mutex_;  // Taken before an interpreter's.
  Interpreter* interpreter_ = nullptr;
  unsigned long thread_id_ = 0;
};

}  // namespace pyinterp
