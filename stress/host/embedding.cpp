// A C++ host under the same churn: sessions, overrides, and interpreters that come and go.
#include <pyinterp/deploy.h>
#include <pyinterp/library.h>

#include <thread>

#include "run.h"

namespace stress {
namespace {

using deploy::InterpreterManager;
using deploy::InterpreterSession;

const Op neg("aten::neg");

void add_tally(Run& run, const deploy::Obj& tally) {
  run.add(tally[0].to_value().to_int(), tally[1].to_value().to_int(), tally[2].str());
}

void expect(Run& run, double expected) {
  const Tensor one = signed_tensor(1);
  for (int i = 0; i < 50; ++i) run.equal("aten::neg from C++", value_of(neg(one)), expected);
}

void sign(const deploy::Interpreter& interpreter) {
  const InterpreterSession session = interpreter.acquire_session();
  session.global("scenarios.signing", "sign_probe")({interpreter.id()});
  session.exec(concat("owner = ", interpreter.id()));
}

// What a session leaves behind, for another thread to destroy.
struct Remains {
  deploy::Obj object;
  Tensor tensor;
  std::exception_ptr error;
  double value = 0;
};

Remains visit(Run& run, const InterpreterSession& session) {
  const double value = signature(session.eval("owner").to_value().to_int());
  session.run([&] { expect(run, value); });
  add_tally(run, session.global("scenarios.signing", "probe")({value, 50}));
  const deploy::Obj result = session.global("scenarios.signing", "neg")({signed_tensor(1)});
  Remains remains{result, result.to_tensor(), nullptr, value};
  try {
    session.exec("raise SystemExit(owner)");
    run.add(1, 1, "SystemExit was lost");
  } catch (const deploy::PythonException& error) {
    run.equal("the owner of an exception", signature(std::stoll(error.message())), value);
    remains.error = std::current_exception();
  }
  return remains;
}

class Heap {
 public:
  void swap_in(Run& run, Remains remains) {
    {
      const std::lock_guard lock(mutex_);
      std::swap(remains, remains_);
    }
    if (remains.value) run.equal("an orphaned tensor", value_of(remains.tensor), remains.value);
  }

 private:
  std::mutex mutex_;
  Remains remains_;
};

void interrupt_a_loop(Run& run, const deploy::Interpreter& interpreter) {
  const InterpreterSession session = interpreter.acquire_session();
  const std::jthread interrupter([&](const std::stop_token& stop) {
    for (; !stop.stop_requested(); std::this_thread::sleep_for(std::chrono::milliseconds(20))) {
      interpreter.interrupt();
    }
  });
  try {
    session.exec("while True: pass");
  } catch (const deploy::PythonException& error) {
    run.add(1, error.type() != "KeyboardInterrupt", error.what());
  }
}

}  // namespace

void churn_embedding(Run& run) {
  const deploy::Environment environment{.import_paths = {STRESS_DIR}};
  const int count = static_cast<int>(run.option("interpreters"));
  InterpreterManager signers(count - count / 2, environment), writers(count / 2, environment);
  InterpreterManager changing(1, environment);
  for (const auto& interpreter : signers.all_instances()) sign(interpreter);
  Heap heap;

  const deploy::ReplicatedObj replicated = [&] {
    const InterpreterSession session = signers.acquire_one();
    session.exec("def ask(x): import __main__, pyinterp; return __main__.owner, pyinterp.neg(x)");
    return session.create_movable(session.eval("ask"));
  }();
  for (int i = 0; i < run.option("threads"); ++i) {
    run.spawn([&](Random&) {
      heap.swap_in(run, visit(run, signers.acquire_one()));
      const Value answer = replicated({signed_tensor(1)});
      run.equal("a replica", value_of(answer.items()[1].to_tensor()),
                signature(answer.items()[0].to_int()));
      expect(run, kBase);
    });
  }
  for (const auto& interpreter : writers.all_instances()) {
    run.spawn([&, interpreter](Random& random) {
      const InterpreterSession session = interpreter.acquire_session();
      const deploy::Arguments arguments{interpreter.id(), random.below(1 << 29)};
      add_tally(run, session.global("scenarios.tables", "write")(arguments));
      add_tally(run, session.global("scenarios.threads", "race")(arguments));
    });
  }
  run.spawn([&](Random&) {
    Library library("aten", DispatchKey::AutogradMeta);
    library.impl("neg", fallthrough_kernel());
    expect(run, kBase);
  });
  run.spawn(
      [&](Random& random) {
        const deploy::Interpreter interpreter = changing.add_interpreter();
        sign(interpreter);
        std::jthread([&] { heap.swap_in(run, visit(run, interpreter.acquire_session())); }).join();
        Remains remains = visit(run, interpreter.acquire_session());
        if (random.below(2)) interrupt_a_loop(run, interpreter);
        changing.remove_interpreter(interpreter);
        heap.swap_in(run, std::move(remains));
      },
      true);
  run.spawn(
      [&](Random&) {
        InterpreterManager brief(1, environment);
        sign(brief.at(0));
        heap.swap_in(run, visit(run, brief.acquire_one()));
      },
      true);
  run.execute();
}

}  // namespace stress
