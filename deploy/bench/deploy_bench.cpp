// The C++ side of benchmarks/embedding.py. For each name on its input it prints the seconds that
// one call takes.
#include <pyinterp/deploy.h>
#include <pyinterp/library.h>

#include <cstdio>
#include <map>
#include <thread>

using namespace pyinterp;

PYINTERP_LIBRARY(bench, m) { m.def("noop(Tensor x) -> ()"); }
PYINTERP_LIBRARY_IMPL(bench, CPU, m) {
  m.impl("noop", [](const Tensor&) {});
}

namespace {

constexpr const char* kSource = R"(
def noop(x):
    pass

def model(x):
    total = 0
    for step in range(20):
        x = x * 1.0
        for i in range(200):
            total += i * step % 7
    return x
)";

template <class Body>
double seconds_per_call(int calls, Body body) {
  const auto start = std::chrono::steady_clock::now();
  for (int i = 0; i < calls; ++i) body();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count() / calls;
}

Tensor one() { return Op("aten::ones")(IntSpan()); }

double serve(const deploy::ReplicatedObj& model, int threads) {
  constexpr int kCalls = 500;
  const auto work = [&] { seconds_per_call(kCalls, [&, x = one()] { model({x}); }); };
  const auto all = [&] {
    std::vector<std::jthread> workers;
    while (std::ssize(workers) < threads) workers.emplace_back(work);
  };
  return seconds_per_call(1, all) / (kCalls * threads);
}

}  // namespace

int main() {
  deploy::InterpreterManager manager(2);
  manager.register_module_source("bench", kSource);
  const auto replicate = [&](const char* name) {
    const deploy::InterpreterSession session = manager.acquire_one();
    return session.create_movable(session.global("bench", name));
  };
  const deploy::ReplicatedObj noop = replicate("noop"), model = replicate("model");
  const Tensor x = one();
  static const Op typed("bench::noop");

  const auto through_session = [&] { manager.acquire_one().from_movable(noop)({x}); };
  const std::map<std::string, std::function<double()>> cases = {
      {"session", [&] { return seconds_per_call(2'000, through_session); }},
      {"replicated", [&] { return seconds_per_call(2'000, [&] { noop({x}); }); }},
      {"typed", [&] { return seconds_per_call(50'000, [&] { typed.call<void>(x); }); }},
      {"one_thread", [&] { return serve(model, 1); }},
      {"two_threads", [&] { return serve(model, 2); }},
  };
  for (char name[32]; std::scanf("%31s", name) == 1; std::fflush(stdout)) {
    std::printf("%.12f\n", cases.at(name)());
  }
}
