// One step over a batch. It alternates a matmul over the tasks' stacked rows with each task's own
// nodes, which run on all cores. docs/internals/engine.md gives the design.
#pragma once

#include <deque>

#include "engine/task.h"

namespace pyinterp::engine {

class Step {
 public:
  /// A task that turns out to have more than `most_rows` is left for another step.
  Step(std::vector<std::shared_ptr<Task>> tasks, int64_t most_rows);

  /// Runs until each task is over or does not suit the batch, or until it has been `seconds` or is
  /// paused. Any later step can go on with the tasks. False if the step was given up meanwhile:
  /// they are then another thread's, and this one may have lost its priority, and should end.
  bool run(double seconds);

  // For other threads.

  /// Ends the step before its next matmul.
  void pause() { paused_ = true; }
  /// The watchdog's look. If a task has kept the others waiting for too long, the step is given up,
  /// and this gives the indices of the tasks that are still running, for `Task::finish_alone`.
  /// `others` is how many requests those are holding up.
  std::optional<std::vector<size_t>> give_up_if_late(int others);

 private:
  // How a step is given up with no lock on its path:
  //
  // `phase_` is odd while tasks run their own nodes. The step's thread ends such a phase by
  // exchanging that number for the next, and the watchdog by exchanging it for kGivenUp, so only
  // one of them can. In the same way, a thread starts a task by exchanging its kDue for the time,
  // and the watchdog takes it away by exchanging that for kIdle.
  static constexpr uint64_t kGivenUp = UINT64_MAX - 1;
  static constexpr int64_t kIdle = -1, kDue = 0;
  struct alignas(64) Member {
    explicit Member(std::shared_ptr<Task> task) : task(std::move(task)) {}
    const std::shared_ptr<Task> task;
    std::atomic<int64_t> started{kIdle};
    std::atomic<pid_t> thread{0};
  };

  bool run_own_nodes();
  void advance(Member& member);
  void multiply();

  std::deque<Member> members_;
  const int64_t most_rows_;
  std::atomic<uint64_t> phase_{0};
  std::atomic<bool> paused_{false};
  std::atomic<int64_t> longest_matmul_{0};

  // The step's own thread uses these: those that it still takes further, and scratch space.
  std::vector<Member*> active_, due_;
  std::vector<const nn::LinearCall*> calls_;
};

}  // namespace pyinterp::engine
