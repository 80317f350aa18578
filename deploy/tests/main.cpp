// deploy_tests [--list | CASE [ARGUMENT]]. With no arguments it runs every usual case.
#include <pyinterp/library.h>

#include <cstdio>
#include <map>

#include "check.h"

namespace {

struct Case {
  void (*body)();
  bool usual;
};

std::map<std::string, Case>& cases() {
  static std::map<std::string, Case> all;
  return all;
}

}  // namespace

std::atomic<int> spinners{0};

PYINTERP_LIBRARY(spin, m) {
  m.def("started() -> ()", [] { ++spinners; });
}

const char* case_argument = nullptr;

bool add_case(const char* name, void (*body)(), bool usual) {
  return cases().emplace(name, Case{body, usual}).second;
}

void report_failure(const Site& site, std::string_view what) {
  std::fprintf(stderr, "%s\n", concat(site, ": ", what).c_str());
  std::_Exit(1);
}

std::jthread start_spinning(const Interpreter& interpreter) {
  const int before = spinners;
  std::jthread thread([interpreter] {
    thrown<PythonException>("KeyboardInterrupt", [&] {
      interpreter.acquire_session().exec(
          "import pyinterp\npyinterp.ops.spin.started()\nwhile True: pass");
    });
  });
  wait_until([&] { return spinners > before; });
  return thread;
}

int main(int argc, char** argv) {
  const std::string chosen = argc > 1 ? argv[1] : "";
  if (argc > 2) case_argument = argv[2];
  if (!chosen.empty() && chosen != "--list") {
    cases().at(chosen).body();
    return 0;
  }
  for (const auto& [name, test] : cases()) {
    if (!test.usual) continue;
    std::puts(name.c_str());
    std::fflush(stdout);
    if (chosen.empty()) test.body();
  }
}
