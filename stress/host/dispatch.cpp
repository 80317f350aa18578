// The dispatcher alone, with contexts in place of interpreters. With no GIL to order the threads,
// ThreadSanitizer sees any access that the tables' own protocol leaves unordered.
#include <thread>

#include "dispatch/dispatcher.h"
#include "dispatch/registry.h"
#include "run.h"

namespace stress {
namespace {

using enum DispatchKey;
constexpr const char* kProbe = "stress::probe";
const Op probe(kProbe);

// Its answer is on the heap and is read after a yield, so freeing it too soon shows.
class Signing final : public Kernel {
 public:
  explicit Signing(double value) : value_(std::make_unique<double>(value)) {}
  Value call(const Operator&, DispatchKeySet, Args) const override {
    static thread_local int calls = 0;
    if (++calls % 256 == 0) std::this_thread::yield();
    return *value_;
  }

 private:
  std::unique_ptr<double> value_;
};

RegistrationHandle sign(Context& context, const char* name, DispatchKey key, double value) {
  return register_kernel(context, name, key, std::make_shared<Signing>(value), Site::here());
}

void expect(Run& run, const Op& op, double expected, int count) {
  const Tensor x = signed_tensor(1);
  for (int i = 0; i < count; ++i) run.equal("a call", op.call<double>(x), expected);
}

// One thread changes the table while others call. Odd versions have a kernel of the tenant's.
struct Tenant {
  explicit Tenant(int64_t owner) : owner(owner), context(std::to_string(owner)) {}
  const int64_t owner;
  Context context;
  std::atomic<int64_t> begun{0}, done{0};

  void flip(Random& random) {
    constexpr DispatchKey keys[] = {CPU, Override, AutogradCPU, Autograd, ADInplaceOrView};
    const double value = signature(owner, ++begun % (1 << 30));
    RegistrationHandle handle = sign(context, kProbe, keys[random.below(5)], value);
    ++done;
    std::this_thread::yield();
    ++begun;
    handle.remove();
    ++done;
    std::this_thread::yield();
  }

  void call(Run& run) {
    const CallingScope scope(context);
    const Tensor x = signed_tensor(1);
    for (int i = 0; i < 1000; ++i) {
      const int64_t first = done;
      const double got = probe.call<double>(x);
      const int64_t last = begun;
      const bool right = got == kBase
                             ? first % 2 == 0 || last > first
                             : got >= signature(owner, first) && got <= signature(owner, last);
      run.equal("a call under churn", got, right ? got : signature(owner, first));
    }
  }
};

void live_briefly(Run& run, Random& random, int64_t owner) {
  static const Op own("stress::own");
  Context context(std::to_string(owner));
  const CallingScope scope(context);
  expect(run, probe, kBase, 10);
  const auto schema = concat("stress::own(Tensor x, int of_", owner, "=0) -> float");
  RegistrationHandle handles[] = {define_operator(context, parse_schema(schema), Site::here()),
                                  sign(context, "stress::own", CPU, signature(owner, 1)),
                                  sign(context, kProbe, OverrideCPU, signature(owner, 2)),
                                  {}};
  expect(run, own, signature(owner, 1), 100);
  std::jthread([&] {
    const CallingScope inside(context);
    expect(run, probe, signature(owner, 2), 100);
  }).join();
  if (random.below(20) == 0) {
    const auto kernel = std::make_shared<Signing>(signature(owner, 3));
    handles[3] = register_fallback(context, Autograd, kernel, Site::here());
    expect(run, probe, signature(owner, 3), 100);
  }
  if (random.below(2)) close_context(context);
}

}  // namespace

void churn_dispatcher(Run& run) {
  Library library("stress");
  library.def("probe(Tensor x) -> float");
  const RegistrationHandle base = sign(base_context(), kProbe, CPU, kBase);

  std::deque<Tenant> tenants;
  for (int64_t owner = 1; owner <= run.option("interpreters"); ++owner) {
    Tenant* tenant = &tenants.emplace_back(owner);
    run.spawn([tenant](Random& random) { tenant->flip(random); });
  }
  const auto any = [&](Random& random) -> Tenant& { return tenants[random.below(tenants.size())]; };
  for (int i = 0; i < run.option("threads"); ++i) {
    run.spawn([&](Random& random) { any(random).call(run); });
  }
  // A thread outside any interpreter, and a base that changes without changing its answer.
  run.spawn([&](Random&) { expect(run, probe, kBase, 1000); });
  run.spawn([&](Random&) {
    const RegistrationHandle another = sign(base_context(), kProbe, CPU, kBase);
    expect(run, probe, kBase, 100);
  });
  int64_t last_owner = std::ssize(tenants);
  run.spawn([&](Random& random) { live_briefly(run, random, ++last_owner); }, true);
  run.execute();
  run.equal("trampolines left behind", list_trampolines().size(), 0);
}

}  // namespace stress
