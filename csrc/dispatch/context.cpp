#include "dispatch/context.h"

#include <unistd.h>

#include "dispatch/recorder.h"
#include "dispatch/registry.h"
#include "dispatch/registry_state.h"
#include "dispatch/thread_state.h"

namespace pyinterp {
namespace {

constinit std::atomic<int64_t> last_id{0};

uint64_t fresh_seed() {
  uint64_t seed = 0;
  PYINTERP_CHECK_AS(OS, getentropy(&seed, sizeof seed) == 0, "the system gave no random seed");
  return seed;
}

}  // namespace

RandomState::RandomState() : seed(fresh_seed()) {}

Context::Context(std::string name) : id(++last_id), name(std::move(name)) {
  const RegistryLock registry;
  definitions_stamp = ++registry->clock;
  registry->contexts.insert(this);
}

Context::~Context() {
  close_context(*this);
  {
    const RegistryLock registry;
    registry->contexts.erase(this);
    registry->seen_modules.erase(this);
    for (const auto& thread : threads) thread->home = nullptr;
  }
  delete recorder.load();
}

Context& base_context() {
  static Context& base = *new Context;
  return base;
}

void append(std::string& out, const Context& context) {
  out += context.is_base() ? "the base" : concat("interpreter \"", context.name, '"');
}

}  // namespace pyinterp
