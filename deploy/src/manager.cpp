#include <cstdio>
#include <ranges>

#include "replicas.h"
#include "start_python.h"

namespace pyinterp::deploy {
namespace detail {

/// The import settings of a manager: steps, as pyinterp/_tenants/deploy.py makes and applies them.
class Setup {
 public:
  /// Checks the request in the main interpreter, so that a bad one changes nothing.
  template <class... Texts>
  void extend(const Pool& pool, const char* maker, const Texts&... texts) {
    const Value step = inside(Native::main(), [&] {
      return Native::main().bridge()->pack(helper(maker)(py_str(texts).get()...).get());
    });
    const ReleaseGil others;
    const std::lock_guard lock(mutex_);
    steps_.push_back(step);
    for (const auto& slot : pool.slots()) apply(*slot->native, {&step, 1});
  }

  /// One step with `extend`, so that no interpreter misses a setting.
  void admit(Pool& pool, const std::shared_ptr<Slot>& slot) {
    const ReleaseGil others;
    const std::lock_guard lock(mutex_);
    apply(*slot->native, steps_);
    pool.add(slot);
  }

  void dismiss(Pool& pool, const Slot& slot) {
    const ReleaseGil others;
    const std::lock_guard lock(mutex_);
    pool.remove(slot);
  }

  Value steps() {
    const ReleaseGil others;
    const std::lock_guard lock(mutex_);
    return Value::list(steps_);
  }

 private:
  static void apply(Native& native, Args steps) {
    if (steps.empty()) return;
    inside(native, [&] { helper("apply")(native.bridge()->unpack(Value::borrow(steps)).get()); });
  }

  std::mutex mutex_;  // Its holder waits for GILs, so it is taken without one.
  std::vector<Value> steps_;
};

}  // namespace detail

namespace {

using detail::Lease;
using detail::Native;
using detail::Slot;

void close_all(const std::vector<std::shared_ptr<Slot>>& slots) noexcept {
  constexpr Native::Seconds kPatience(5);
  for (const auto& slot : slots) slot->native->begin_close();
  const auto deadline = std::chrono::steady_clock::now() + kPatience;
  for (const auto& slot : slots) {
    Native& native = *slot->native;
    // From inside a call of its own, it closes once that call returns.
    if (Entry::is_inside(native)) continue;
    if (!native.close(deadline - std::chrono::steady_clock::now())) {
      std::fprintf(stderr, "pyinterp: %s would not stop, and was set aside\n",
                   concat(native.context()).c_str());
    }
  }
}

}  // namespace

int64_t Interpreter::id() const { return slot_->native->id(); }

const std::string& Interpreter::name() const { return slot_->native->context().name; }

InterpreterSession Interpreter::acquire_session(Timeout timeout) const {
  return InterpreterSession(std::make_shared<Lease>(pool_, pool_->take(slot_.get(), timeout)));
}

void Interpreter::interrupt() const { slot_->native->interrupt(); }

InterpreterManager::InterpreterManager(int count, const Environment& environment)
    : pool_(std::make_shared<detail::Pool>()), setup_(std::make_unique<detail::Setup>()) {
  PYINTERP_CHECK_AS(Value, count >= 0 && count <= Native::kLimit, "a manager has 0 to ",
                    Native::kLimit, " interpreters, not ", count);
  detail::start_python();
  if (!environment.virtual_env.empty()) add_virtual_env(environment.virtual_env);
  for (const auto& folder : environment.import_paths | std::views::reverse) add_import_path(folder);
  try {
    while (count-- > 0) add_interpreter();
  } catch (...) {
    close_all(pool_->shut_down());
    throw;
  }
}

InterpreterManager::~InterpreterManager() { close_all(pool_->shut_down()); }

InterpreterSession InterpreterManager::acquire_one(Timeout timeout) {
  // A copy, since the manager may be destroyed during the wait.
  std::shared_ptr<detail::Pool> pool = pool_;
  std::shared_ptr<Slot> slot = pool->take(nullptr, timeout);
  return InterpreterSession(std::make_shared<Lease>(std::move(pool), std::move(slot)));
}

InterpreterSession InterpreterManager::acquire_main() {
  return InterpreterSession(std::make_shared<Lease>(pool_, nullptr));
}

size_t InterpreterManager::size() const { return pool_->slots().size(); }

size_t InterpreterManager::waiting() const { return pool_->waiting(); }

Interpreter InterpreterManager::at(size_t index) const {
  const auto slots = pool_->slots();
  PYINTERP_CHECK_AS(Index, index < slots.size(), "index ", index,
                    " is out of range for a manager of ", slots.size(), " interpreters");
  return {pool_, slots[index]};
}

std::vector<Interpreter> InterpreterManager::all_instances() const {
  std::vector<Interpreter> all;
  for (const auto& slot : pool_->slots()) all.push_back({pool_, slot});
  return all;
}

Interpreter InterpreterManager::add_interpreter(std::optional<std::string> name) {
  std::shared_ptr<Slot> slot;
  try {
    slot = std::make_shared<Slot>(Slot{Native::create(std::move(name))});
    setup_->admit(*pool_, slot);
  } catch (...) {
    if (slot) close_all({slot});
    detail::rethrow_as_data();
  }
  return {pool_, slot};
}

void InterpreterManager::remove_interpreter(const Interpreter& interpreter, Timeout timeout) {
  PYINTERP_CHECK_AS(Value, interpreter.pool_ == pool_, "that interpreter is another manager's");
  const std::shared_ptr<Slot> slot = pool_->take(interpreter.slot_.get(), timeout);
  setup_->dismiss(*pool_, *slot);
  close_all({slot});
}

void InterpreterManager::register_module_source(std::string_view name, std::string_view source) {
  setup_->extend(*pool_, "module_step", name, source);
}

void InterpreterManager::add_import_path(const std::string& folder) {
  setup_->extend(*pool_, "path_step", folder);
}

void InterpreterManager::add_virtual_env(const std::string& folder) {
  setup_->extend(*pool_, "virtual_env_step", folder);
}

ReplicatedObj InterpreterManager::load_model(const std::string& path) {
  const Value steps = setup_->steps();
  Value data = detail::inside(Native::main(), [&] {
    Bridge& bridge = *Native::main().bridge();
    return bridge.pack(
        detail::helper("load_model")(py_str(path).get(), bridge.unpack(steps).get()).get());
  });
  return ReplicatedObj(std::make_shared<detail::Replicas>(pool_, std::move(data), "bind_model"));
}

Ref<Program> InterpreterManager::load_program(const std::string& path) {
  const Value program = acquire_main().global("pyinterp", "load_program")({path}).to_value();
  return Ref<Program>::share(&dynamic_cast<Program&>(program.to_object()));
}

}  // namespace pyinterp::deploy
