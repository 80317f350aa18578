// stress_host cpp_dispatch|cpp_embedding [--name=value ...]
// stress_host python PYTHON [ARGUMENT ...]
#include <execinfo.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstdio>
#include <fstream>
#include <thread>

#include "core/large_blocks.h"
#include "run.h"

extern "C" int Py_BytesMain(int argc, char** argv);

namespace stress {
namespace {

using namespace std::chrono_literals;
constexpr auto kRelaxed = std::memory_order_relaxed;

// As in scenarios/driver.py.
constexpr double kWarmUp = 0.2;
constexpr int64_t kLeastMeasuredCycles = 10;

double resident_mb() {
  trim_memory();
  double size = 0, resident = 0;
  std::ifstream("/proc/self/statm") >> size >> resident;
  return resident * sysconf(_SC_PAGESIZE) / 1e6;
}

// A sanitizer prints a better stack of its own.
void print_stack_on_crash() {
#if !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)
  for (int number : {SIGSEGV, SIGBUS, SIGABRT, SIGILL}) {
    std::signal(number, [](int caught) {
      std::signal(caught, SIG_DFL);
      void* frames[64];
      backtrace_symbols_fd(frames, backtrace(frames, std::size(frames)), STDERR_FILENO);
      std::raise(caught);
    });
  }
#endif
}

}  // namespace

Tensor signed_tensor(double value) {
  Tensor tensor = Tensor::empty({}, DType::Float64);
  *static_cast<double*>(tensor.mutable_data()) = value;
  return tensor;
}

Run::Run(std::span<char*> arguments) {
  for (const std::string argument : arguments) {
    const size_t equals = argument.find('=');
    const auto option = argument.starts_with("--") && equals != argument.npos
                            ? options_.find(argument.substr(2, equals - 2))
                            : options_.end();
    PYINTERP_CHECK(option != options_.end(), "unknown option ", argument);
    option->second = std::stoll(argument.substr(equals + 1));
  }
}

void Run::spawn(Step step, bool cycling) {
  const Random random(option("seed") * 1000 + workers_.size());
  workers_.emplace_back(std::move(step), cycling, random);
}

void Run::add(int64_t checked, int64_t wrong, std::string_view example) {
  checked_.fetch_add(checked, kRelaxed);
  if (wrong && wrong_.fetch_add(wrong, kRelaxed) < 5) {
    std::fprintf(stderr, "%s\n", std::string(example).c_str());
  }
}

void Run::equal(std::string_view what, double got, double expected) {
  if (got == expected) return add(1, 0, {});
  add(1, 1, concat(what, ": got ", std::to_string(got), ", expected ", std::to_string(expected)));
}

void Run::report(bool finished) {
  std::printf(R"(@stress {"checked": %ld, "wrong": %ld, "cycles": %ld, "growth_mb": %f, )"
              R"("measured_cycles": %ld, "finished": %s})"
              "\n",
              checked_.load(kRelaxed), wrong_.load(kRelaxed), cycles_.load(kRelaxed), growth_mb_,
              measured_cycles_, finished ? "true" : "false");
  std::fflush(stdout);
}

void Run::work(Worker& worker, const std::atomic<bool>& stop) {
  try {
    while (!stop.load(kRelaxed)) {
      worker.step(worker.random);
      if (worker.cycling) cycles_.fetch_add(1, kRelaxed);
      worker.steps.fetch_add(1, kRelaxed);
    }
  } catch (const std::exception& error) {
    add(0, 1, error.what());
  }
}

void Run::work_until(double share, int64_t least_cycles) {
  std::atomic<bool> stop{false};
  std::vector<std::jthread> threads;
  for (Worker& worker : workers_) {
    worker.reported_steps = worker.steps.load(kRelaxed);
    threads.emplace_back([&] { work(worker, stop); });
  }
  const auto advanced = [](const Worker& w) { return w.steps.load(kRelaxed) > w.reported_steps; };
  while (all_right()) {
    std::this_thread::sleep_for(100ms);
    // One stuck worker silences the reports, however busy the rest are.
    if (!std::ranges::all_of(workers_, advanced)) continue;
    for (Worker& worker : workers_) worker.reported_steps = worker.steps.load(kRelaxed);
    report(false);
    const int64_t cycles = cycles_.load(kRelaxed);
    const bool time_is_up =
        std::chrono::steady_clock::now() - began_ >= share * 1s * option("duration");
    const bool has_calls = checked_.load(kRelaxed) >= share * option("calls");
    const bool has_cycles = cycles >= share * option("cycles") && cycles >= least_cycles;
    if (time_is_up && has_calls && has_cycles) break;
  }
  stop = true;
}

// Memory is measured while no step runs, so that the same interpreters are alive both times.
void Run::execute() {
  began_ = std::chrono::steady_clock::now();
  work_until(kWarmUp, 0);
  const double warm_mb = resident_mb();
  const int64_t warm_cycles = cycles_.load(kRelaxed);
  work_until(1, warm_cycles + kLeastMeasuredCycles);
  growth_mb_ = resident_mb() - warm_mb;
  measured_cycles_ = cycles_.load(kRelaxed) - warm_cycles;
  workers_.clear();
}

}  // namespace stress

int main(int argc, char** argv) try {
  const std::string_view scenario = argc > 1 ? argv[1] : "";
  // A sanitizer's runtime must be in the executable, so this stands in for the Python that is
  // named.
  if (scenario == "python" && argc > 2) return Py_BytesMain(argc - 2, argv + 2);
  PYINTERP_CHECK(scenario == "cpp_dispatch" || scenario == "cpp_embedding",
                 "usage: stress_host cpp_dispatch|cpp_embedding [--name=value ...]");
  stress::print_stack_on_crash();
  stress::Run run({argv + 2, argv + argc});
  (scenario == "cpp_dispatch" ? stress::churn_dispatcher : stress::churn_embedding)(run);
  run.report(true);
  return run.all_right() ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 2;
}
