// The pool, a manager's settings, and the life of the process.
#include <signal.h>

#include <clocale>
#include <cstdio>

#include "check.h"

TEST(waiters_are_served_in_order_of_arrival) {
  InterpreterManager manager(1);
  std::optional held(manager.acquire_one());
  held->exec("order = []");
  std::vector<std::jthread> threads;
  for (size_t i = 0; i < 5; ++i) {
    threads.emplace_back([&, i] {
      (i % 2 ? manager.acquire_one() : manager.at(0).acquire_session()).eval("order.append")({i});
    });
    wait_until([&] { return manager.waiting() == i + 1; });
  }
  held.reset();
  // The thread that has just let go is behind all five.
  CHECK(manager.acquire_one().eval("order").str() == "[0, 1, 2, 3, 4]");
}

TEST(nobody_waits_behind_a_busy_interpreter_while_another_idles) {
  InterpreterManager manager(2);
  std::optional busy(manager.at(0).acquire_session());
  const std::jthread insists([&] { manager.at(0).acquire_session(); });
  wait_until([&] { return manager.waiting() == 1; });
  std::vector<std::jthread> threads;
  for (int t = 0; t < 6; ++t) {
    threads.emplace_back([&] {
      for (int i = 0; i < 20; ++i) {
        CHECK(manager.acquire_one().interpreter_name() == manager.at(1).name());
      }
    });
  }
  threads.clear();
  busy.reset();
}

TEST(a_time_out_throws_and_gives_up_its_place) {
  InterpreterManager manager(0);
  const Interpreter only = manager.add_interpreter("only");
  {
    const InterpreterSession held = manager.acquire_one();
    thrown<TimeoutError>("no interpreter was free within 0.01", [&] { manager.acquire_one(10ms); });
    thrown<TimeoutError>("\"only\" was not free", [&] { only.acquire_session(0s); });
    thrown<TimeoutError>("only", [&] { manager.remove_interpreter(only, 0s); });
    thrown<TimeoutError>("free", [&] { held.create_movable(held.eval("int"))({}, {}, 0s); });
    thrown("zero or more", [&] { manager.acquire_one(-1s); });
    held.run([&] { thrown("a call that is running in it", [&] { manager.acquire_one(); }); });
  }
  CHECK(manager.waiting() == 0);
  manager.acquire_one(0s);
}

TEST(interpreters_are_added_and_removed_while_others_wait) {
  InterpreterManager manager(1), other(0);
  const Interpreter old = manager.at(0);
  std::optional held(old.acquire_session());
  std::jthread waiter([&] { CHECK(manager.acquire_one().interpreter_name() == "new"); });
  wait_until([&] { return manager.waiting() == 1; });
  const Interpreter added = manager.add_interpreter("new");
  waiter.join();

  std::jthread remover([&] { manager.remove_interpreter(old); });
  wait_until([&] { return manager.waiting() == 1; });
  std::jthread late([&] { thrown("has been removed", [&] { old.acquire_session(); }); });
  wait_until([&] { return manager.waiting() == 2; });
  CHECK(held->eval("1 + 1").to_value() == 2);
  held.reset();
  remover.join();
  late.join();
  CHECK(manager.size() == 1 && manager.at(0).id() == added.id());
  thrown("out of range", [&] { manager.at(1); });
  thrown("another manager's", [&] { other.remove_interpreter(added); });
  thrown("has no interpreters", [&] { other.acquire_one(); });
  thrown("0 to 1024", [] { InterpreterManager(-1); });
}

TEST(an_interrupt_stops_a_call_and_spares_the_next) {
  InterpreterManager manager(1);
  std::jthread spinner = start_spinning(manager.at(0));
  manager.at(0).interrupt();
  spinner.join();
  CHECK(manager.acquire_one().eval("sum(range(100))").to_value() == 4950);
}

TEST(destroying_a_manager_fails_its_calls_waiters_and_sessions) {
  std::optional<InterpreterManager> manager(2);
  const Interpreter first = manager->at(0);
  const InterpreterSession idle = manager->at(1).acquire_session();
  const Obj object = idle.eval("[]");
  const ReplicatedObj model = idle.create_movable(idle.eval("int"));
  const std::jthread spinner = start_spinning(first);
  const std::jthread waiter([&] { thrown("destroyed", [&] { model(); }); });
  wait_until([&] { return manager->waiting() == 1; });
  manager.reset();
  thrown("is closed", [&] { idle.exec(""); });
  thrown("is closed", [&] { object.str(); });
  thrown("destroyed", [&] { first.acquire_session(); });
}

TEST(managers_come_and_go_on_any_thread) {
  const auto cycle = [] {
    for (int i = 0; i < 3; ++i) {
      InterpreterManager manager(1);
      const InterpreterSession session = manager.acquire_one();
      CHECK(number(session.call_operator("aten::neg", {scalar(1)})) == -1);
      override_neg(session, i);
      CHECK(number(session.call_operator("aten::neg", {scalar(1)})) == i);
    }
  };
  {
    const std::jthread a(cycle), b(cycle);
  }
  cycle();
}

TEST(registered_modules_reach_every_interpreter_of_one_manager) {
  InterpreterManager manager(1), other(1);
  manager.register_module_source("pack.sub", "from . import base\nvalue = base + 1");
  manager.register_module_source("pack", "base = 1");
  manager.register_module_source("bare.leaf", "value = 5");
  thrown<PythonException>("SyntaxError", [&] { manager.register_module_source("pack", "("); });
  thrown("not a module name", [&] { manager.register_module_source("a b", ""); });
  manager.add_interpreter();
  for (const Interpreter& interpreter : manager.all_instances()) {
    CHECK(interpreter.acquire_session().global("pack.sub", "value").to_value() == 2);
    CHECK(interpreter.acquire_session().global("bare.leaf", "value").to_value() == 5);
  }
  manager.register_module_source("bare.leaf", "value = 6");
  CHECK(manager.acquire_one().global("bare.leaf", "value").to_value() == 6);
  thrown("ModuleNotFoundError", [&] { other.acquire_one().import("pack"); });
}

// The argument is a folder that test_cpp.py has filled.
SCENARIO(paths_and_environments) {
  const std::string root = case_argument;
  InterpreterManager manager(1, {{root + "/first", root + "/second"}, root + "/venv"}), other(1);
  const auto origin = [&](const char* module) {
    return manager.add_interpreter().acquire_session().global(module, "origin").str();
  };
  CHECK(origin("shadowed") == "first" && origin("installed") == "venv");
  CHECK(origin("linked") == "pth");
  manager.add_import_path(root + "/second");
  CHECK(origin("shadowed") == "second");
  thrown("absent", [&] { manager.add_import_path(root + "/absent"); });
  thrown("is no environment", [&] { manager.add_virtual_env(root); });

  manager.register_module_source("settings", "shift = 1");
  const ReplicatedObj model = manager.load_model(root + "/model.py");
  CHECK(model({scalar(2)}).items()[1] == "venv" && number(model({scalar(2)}).items()[0]) == 7);
  thrown("frozen", [&] { model({scalar(2)}, {{"write", true}}); });
  thrown("settings", [&] { other.load_model(root + "/model.py"); });
  thrown("absent.pt2", [&] { other.load_model(root + "/absent.pt2"); });
  thrown("ModuleNotFoundError",
         [&] { other.add_interpreter().acquire_session().import("linked"); });

  const InterpreterSession session = manager.acquire_one();
  session.run_path(root + "/first/shadowed.py");
  CHECK(session.eval("origin").str() == "first");
}

SCENARIO(python_leaves_the_hosts_signals_and_locale_alone) {
  signal(SIGINT, SIG_DFL);
  InterpreterManager manager(1);
  manager.acquire_main().import("signal");
  CHECK(signal(SIGINT, SIG_DFL) == SIG_DFL);
  CHECK(std::string_view(std::setlocale(LC_CTYPE, nullptr)) == "C");
}

static void say_goodbye(const InterpreterSession& session) {
  override_neg(session, 0);
  session.exec("import atexit\nprint('é', end='')\natexit.register(print, '!', end='')");
}

SCENARIO(exit_with_a_static_manager) {
  static InterpreterManager manager(1);
  static const InterpreterSession session = manager.acquire_one();
  static const Obj object = session.eval("[]");
  say_goodbye(session);
}

SCENARIO(exit_with_a_manager_that_outlives_the_exit_functions) {
  static std::optional<InterpreterManager> manager;
  static std::optional<ReplicatedObj> model;
  const InterpreterSession session = manager.emplace(1).acquire_one();
  session.from_movable(*(model = session.create_movable(session.eval("[]"))));
  say_goodbye(session);
}

SCENARIO(exit_while_a_call_runs) {
  InterpreterManager manager(2);
  say_goodbye(manager.at(0).acquire_session());
  start_spinning(manager.at(1)).detach();
  std::exit(0);
}

SCENARIO(exit_after_the_thread_that_started_python) {
  std::jthread([] { say_goodbye((new InterpreterManager(1))->acquire_main()); }).join();
}
