// Eight tenants in int8 generate on eight threads, for benchmarks/cpp_tenants.py.
//
// For each line of its input, it prints the seconds that this took and then every token.
#include <pyinterp/tenant.h>

#include <future>
#include <iostream>

namespace deploy = pyinterp::deploy;

int main(int, char** argv) {
  const deploy::Model model(argv[1]);
  std::vector<deploy::Tenant> tenants;
  for (int i = 0; i < 8; ++i)
    tenants.emplace_back(model, deploy::TenantOptions{.precision = "int8"});
  for (std::string line; std::getline(std::cin, line);) {
    const auto start = std::chrono::steady_clock::now();
    std::vector<std::future<deploy::Completion>> running;
    for (int64_t i = 0; i < std::ssize(tenants); ++i) {
      running.push_back(std::async(std::launch::async, [&, i] {
        return tenants[i].generate(std::vector{100 + i, 200 + i},
                                   {.max_new_tokens = 48, .more = {{"ignore_eos", true}}});
      }));
    }
    std::string tokens;
    for (auto& each : running) {
      for (const deploy::Completion completion = each.get(); int64_t token : completion.tokens) {
        tokens += pyinterp::concat(' ', token);
      }
    }
    const std::chrono::duration<double> seconds = std::chrono::steady_clock::now() - start;
    std::cout << seconds.count() << tokens << std::endl;
  }
}
