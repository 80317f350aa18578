// A thread that works in place of the main thread, while that one listens for signals.
//
// Python runs signal handlers on the main thread only, and only in the main interpreter. So a main
// thread that went into another interpreter would be deaf to Ctrl-C until the call ended. And where
// it does hear, a handler may raise between any two steps of its Python code. A proxy thread has
// neither problem.
#pragma once

#include <functional>

#include "runtime/interpreter.h"

namespace pyinterp {

class ProxyThread {
 public:
  /// It starts with no GIL, and must own what it uses, since it may outlast the wait for it.
  using Job = std::function<void()>;

  /// A new thread. Throws if the system has none to give.
  static std::shared_ptr<ProxyThread> start();

  // These two wait for a job without the main interpreter's GIL, which the caller holds, and throw
  // what the job throws. If a signal handler raises meanwhile, they throw that at once.

  /// Runs it on the interpreter's own proxy thread, so that the main thread's calls find the
  /// thread-local values that earlier ones left. A call from a signal handler gets another.
  static void run_for(Interpreter& interpreter, Job job);
  /// Runs it on this thread, which then ends.
  void run_last(Job job);

  /// Ends the thread after its job, if it has one.
  void dismiss();

 private:
  class Loan;

  void serve();
  void hand_over(Job job);
  bool wait_briefly();
  void wait();
  bool wait_for_old_job();

  std::mutex mutex_;
  std::condition_variable changed_;
  Job job_;
  bool busy_ = false;
  bool dismissed_ = false;
  std::exception_ptr failure_;
};

}  // namespace pyinterp
