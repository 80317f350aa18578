// Runs a C++ scenario's workers, and reports to the watchdog as the Python scenarios do.
#pragma once

#include <atomic>
#include <chrono>
#include <deque>
#include <functional>
#include <map>
#include <mutex>

#include "pyinterp/tensor.h"

namespace stress {

using namespace pyinterp;

class Random {
 public:
  explicit Random(uint64_t seed) : state_(seed) {}
  int64_t below(int64_t limit) {
    state_ = state_ * 6364136223846793005u + 1442695040888963407u;
    return static_cast<int64_t>(state_ >> 33) % limit;
  }

 private:
  uint64_t state_;
};

/// As in scenarios/signing.py.
constexpr double kBase = -1;
inline double signature(int64_t owner, int64_t serial = 0) { return (owner << 30) + serial; }
Tensor signed_tensor(double value);
inline double value_of(const Tensor& tensor) { return *static_cast<const double*>(tensor.data()); }

class Run {
 public:
  using Step = std::function<void(Random&)>;

  /// Takes the options of settings.py, as --name=value.
  explicit Run(std::span<char*> arguments);
  int64_t option(const std::string& name) const { return options_.at(name); }

  /// Repeats `step` on a thread. A cycling step creates and closes one interpreter.
  void spawn(Step step, bool cycling = false);
  /// Runs the workers until the time is up.
  void execute();
  void report(bool finished);

  void equal(std::string_view what, double got, double expected);
  void add(int64_t checked, int64_t wrong, std::string_view example);
  bool all_right() const { return wrong_.load(std::memory_order_relaxed) == 0; }

 private:
  struct Worker {
    Step step;
    bool cycling;
    Random random;
    std::atomic<int64_t> steps{0};
    int64_t reported_steps = 0;
  };

  void work(Worker& worker, const std::atomic<bool>& stop);
  /// Runs the workers until this share of the wanted time, calls and cycles is done.
  void work_until(double share, int64_t least_cycles);

  std::map<std::string, int64_t> options_ = {{"interpreters", 4}, {"threads", 4}, {"duration", 5},
                                             {"seed", 0},         {"calls", 0},   {"cycles", 0}};
  std::deque<Worker> workers_;
  // All relaxed, so that counting gives ThreadSanitizer no ordering that could hide a race.
  std::atomic<int64_t> checked_{0}, wrong_{0}, cycles_{0};
  std::chrono::steady_clock::time_point began_;
  double growth_mb_ = 0;
  int64_t measured_cycles_ = 0;
};

void churn_dispatcher(Run& run);
void churn_embedding(Run& run);

}  // namespace stress
