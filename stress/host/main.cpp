// stress_host cpp_dispatch|cpp_embedding [--name=value ...]
#include <execinfo.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstdio>
#include <fstream>
#include <thread>

#include "run.h"

namespace stress {
namespace {

using namespace std::chrono_literals;
constexpr auto kRelaxed = std::memory_order_relaxed;

double resident_mb() {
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
    if (argument.starts_with("--tenant=")) continue;
    const size_t equals = argument.find('=');
    const auto option = argument.starts_with("--") && equals != argument.npos
                            ? options_.find(argument.substr(2, equals - 2))
                            : options_.end();
    PYINTERP_CHECK(option != options_.end(), "unknown option ", argument);
    option->second = std::stoll(argument.substr(equals + 1));
  }
}

void Run::spawn(Step step, bool cycling) { workers_.emplace_back(std::move(step), cycling); }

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
  std::printf(
      R"(@stress {"checked": %ld, "wrong": %ld, "cycles": %ld, "growth_mb": %f, "finished": %s})"
      "\n",
      checked_.load(kRelaxed), wrong_.load(kRelaxed), cycles_.load(kRelaxed), growth_mb_,
      finished ? "true" : "false");
  std::fflush(stdout);
}

void Run::execute() {
  std::atomic<bool> stop{false};
  std::vector<std::jthread> threads;
  for (Worker& worker : workers_) {
    threads.emplace_back([&, random = Random(option("seed") * 1000 + threads.size())]() mutable {
      try {
        for (; !stop.load(kRelaxed); worker.steps.fetch_add(1, kRelaxed)) {
          worker.step(random);
          cycles_.fetch_add(worker.cycling, kRelaxed);
        }
      } catch (const std::exception& error) {
        add(0, 1, error.what());
      }
    });
  }
  const auto end = std::chrono::steady_clock::now() + 1s * option("duration");
  const auto advanced = [](const Worker& w) { return w.steps.load(kRelaxed) > w.reported_steps; };
  for (double warm = 0; all_right();) {
    std::this_thread::sleep_for(100ms);
    // One stuck worker silences the reports, however busy the rest are.
    if (!std::ranges::all_of(workers_, advanced)) continue;
    for (Worker& worker : workers_) worker.reported_steps = worker.steps.load(kRelaxed);
    if (warm == 0) warm = resident_mb();
    growth_mb_ = resident_mb() - warm;
    report(false);
    if (std::chrono::steady_clock::now() >= end && checked_.load(kRelaxed) >= option("calls") &&
        cycles_.load(kRelaxed) >= option("cycles")) {
      break;
    }
  }
  stop = true;
  threads.clear();
  workers_.clear();
}

}  // namespace stress

int main(int argc, char** argv) try {
  const std::string_view scenario = argc > 1 ? argv[1] : "";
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
