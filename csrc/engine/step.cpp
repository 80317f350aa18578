#include "engine/step.h"

#include <unistd.h>

#include <algorithm>

#include "core/machine.h"
#include "dispatch/profiler.h"
#include "kernels/parallel.h"

namespace pyinterp::engine {
namespace {

/// Each member brings the threads that its tenant allows.
int threads_of(const auto& members) {
  int threads = 0;
  for (const auto* member : members) threads += member->task->threads;
  return std::min(threads, usable_cores());
}

}  // namespace

Step::Step(std::vector<std::shared_ptr<Task>> tasks, int64_t most_rows) : most_rows_(most_rows) {
  for (auto& task : tasks) active_.push_back(&members_.emplace_back(std::move(task)));
  due_.reserve(active_.size());
  calls_.reserve(active_.size());
}

bool Step::run(double seconds) {
  const UsingCore core;
  const int64_t start = profile_clock();
  const auto has_left = [&](const Member* member) {
    const Task& task = *member->task;
    return task.is_over() || task.rows() > most_rows_ || !task.suits_a_batch();
  };
  std::erase_if(active_, has_left);
  // Each round does one matmul, so a step that is always paused at once still gets on.
  for (bool is_first = true;; is_first = false) {
    if (!run_own_nodes()) return false;
    std::erase_if(active_, has_left);
    const bool is_out_of_time = static_cast<double>(profile_clock() - start) > seconds * 1e9;
    if (active_.empty() || (!is_first && (paused_ || is_out_of_time))) return true;
    multiply();
  }
}

bool Step::run_own_nodes() {
  due_.clear();
  int64_t rows = 0, most = 0;
  for (Member* member : active_) {
    if (member->task->matmul()) continue;
    due_.push_back(member);
    member->started.store(kDue, std::memory_order_release);
    rows += std::max<int64_t>(member->task->rows(), 1);
    most = std::max(most, member->task->rows());
  }
  uint64_t phase = ++phase_;

  // A task's kernels use the other cores only while no other task does. That is better for one
  // that has most of the rows.
  const bool is_lopsided = most > 16 && 3 * most > 2 * rows;
  const int64_t count = std::ssize(due_);
  const int64_t threads = is_lopsided ? 1 : std::min<int64_t>(count, threads_of(due_));
  if (threads <= 1) {
    for (Member* member : due_) advance(*member);
  } else {
    const SharedThreadLimit limit(static_cast<int>(threads));
    // Each thread starts at its own part, so a task mostly stays in one core's cache. It then
    // takes what is left of the others', from their ends.
    parallel_for(threads, INT32_MAX, [&](int64_t part) {
      const int64_t first = count * part / threads, end = count * (part + 1) / threads;
      for (int64_t i = first; i < end; ++i) advance(*due_[i]);
      for (int64_t i = 1; i <= count - (end - first); ++i)
        advance(*due_[(first - i + count) % count]);
    });
  }
  return phase_.compare_exchange_strong(phase, phase + 1);
}

void Step::advance(Member& member) {
  thread_local const pid_t this_thread = gettid();
  int64_t due = kDue;
  if (member.started.load(std::memory_order_relaxed) != kDue) return;
  if (!member.started.compare_exchange_strong(due, profile_clock())) return;
  member.thread.store(this_thread, std::memory_order_relaxed);
  member.task->advance();
  member.thread.store(0, std::memory_order_relaxed);
  member.started.store(kIdle, std::memory_order_release);
  if (member.task->stalled) retire_helper();
}

// The tasks that are furthest behind go first, so that they catch up with the others.
void Step::multiply() {
  const auto position_of = [](const Member* member) { return member->task->position(); };
  const Task& last = *std::ranges::min(active_, {}, position_of)->task;
  const graph::ReadyMatmul& matmul = *last.matmul();
  due_.clear();
  for (Member* member : active_) {
    const Task& task = *member->task;
    if (task.position() != last.position() || !task.matmul()->stacks_with(matmul)) continue;
    due_.push_back(member);
  }

  const int64_t start = profile_clock();
  std::vector<nn::LinearPart> parts;
  try {
    const SharedThreadLimit limit(threads_of(due_));
    for (const Member* member : due_) calls_.push_back(&member->task->matmul()->call);
    parts = nn::stacked_linear(calls_, *matmul.weight, matmul.order, matmul.precision);
  } catch (const std::exception&) {
    // Memory ran out. Each task now tries its own matmul, and so gets its own error, if any.
  }
  calls_.clear();
  const int64_t end = profile_clock();
  if (end - start > longest_matmul_) longest_matmul_ = end - start;
  for (size_t i = 0; i < due_.size(); ++i) {
    due_[i]->task->supply(parts.empty() ? nullptr : &parts[i], start, end,
                          static_cast<int>(due_.size()));
  }
}

std::optional<std::vector<size_t>> Step::give_up_if_late(int others) {
  const int64_t due = profile_clock() - 16 * kMillisecond - 4 * longest_matmul_;
  const auto is_late = [&](int64_t started) { return started > kDue && started < due; };
  uint64_t phase = phase_;
  const bool any_is_late =
      std::ranges::any_of(members_, [&](const Member& member) { return is_late(member.started); });
  if (phase % 2 == 0 || !any_is_late || !phase_.compare_exchange_strong(phase, kGivenUp)) return {};

  std::vector<size_t> running;
  for (size_t i = 0; i < members_.size(); ++i) {
    Member& member = members_[i];
    int64_t started = kDue;
    if (member.started.compare_exchange_strong(started, kIdle) || started == kIdle) continue;
    running.push_back(i);
    if (!is_late(started) || !member.task->is_in_handler()) continue;
    member.task->stalled = true;
    if (const pid_t thread = member.thread) make_way_for(others, thread);
  }
  return running;
}

}  // namespace pyinterp::engine
