// Sessions, objects, errors and operators.
#include <pyinterp/library.h>

#include "check.h"

TEST(objects_have_attributes_items_and_calls) {
  InterpreterManager manager(1);
  const InterpreterSession session = manager.acquire_one();
  session.exec(R"(
      class Box:
          def describe(self, a, b=0, *, c):
              return {"parts": [a, b, c, self.label]}
  )");
  const Obj box = session.global("__main__", "Box")();
  CHECK(!box.has_attr("label"));
  box.set_attr("label", "é");
  CHECK(box.has_attr("label"));
  const Obj parts = box.attr("describe")({1, 2.5}, {{"c", session.from_value(true)}})["parts"];
  CHECK(parts.to_value() == Value::list({1, 2.5, true, "é"}));
  CHECK(parts[-1].str() == "é");
  CHECK(session.global("os", "path.join")({"a", "b"}).str() == "a/b");
  CHECK(session.import("os.path").attr("sep").str() == "/");
  thrown("twice", [&] { box.attr("describe")({1}, {{"c", 1}, {"c", 2}}); });
  thrown("expected a Tensor, got Box", [&] { box.to_tensor(); });
  thrown("empty", [] { Obj().str(); });
}

TEST(tensors_cross_without_a_copy_and_outlive_the_manager) {
  const Tensor mine = scalar(1);
  Tensor theirs;
  {
    InterpreterManager manager(1);
    const InterpreterSession session = manager.acquire_one();
    CHECK(session.from_value(mine).attr("add_")({2}).to_tensor().data() == mine.data());
    session.exec("import pyinterp\nclass Tagged(pyinterp.Tensor): pass");
    const Obj made = session.eval("pyinterp.full((), 7.0)");
    theirs = made.to_tensor();
    CHECK(made.attr("data_ptr")().to_value() == reinterpret_cast<intptr_t>(theirs.data()));
    const Tensor plain = made.attr("as_subclass")({session.eval("Tagged")}).to_tensor();
    CHECK(plain.data() == theirs.data() && !plain.subclass());
  }
  CHECK(number(mine) == 3 && number(theirs) == 7);
}

TEST(numpy_arrays_of_the_main_interpreter_become_tensors) {
  InterpreterManager manager(1);
  const InterpreterSession main = manager.acquire_main();
  const Obj array = main.global("numpy", "ones")({3, "float32"});
  manager.acquire_one().from_value(array.to_tensor()).attr("mul_")({4});
  CHECK(array.attr("tolist")().str() == "[4.0, 4.0, 4.0]");
}

TEST(an_object_in_another_session_names_both_interpreters) {
  InterpreterManager manager(0);
  const InterpreterSession red = manager.add_interpreter("red").acquire_session();
  const InterpreterSession blue = manager.add_interpreter("blue").acquire_session();
  const Obj list = red.eval("[1]");
  const std::string both = "\"red\" was used in another session, on interpreter \"blue\"";
  thrown(both, [&] { blue.eval("len")({list}); });
  thrown(both, [&] { blue.eval("dict")({}, {{"key", list}}); });
  thrown(both, [&] { blue.create_movable(list); });
  CHECK(blue.from_value(list.to_value()).str() == "[1]");
}

TEST(an_object_is_dead_after_its_session_and_is_still_released) {
  InterpreterManager manager(1);
  manager.acquire_one().exec("gone = []\nclass Noisy:\n  def __del__(self): gone.append(1)");
  Obj late = manager.acquire_one().eval("Noisy()");
  thrown("after its session ended", [&] { late.str(); });
  const InterpreterSession next = manager.acquire_one();
  thrown("another session", [&] { next.eval("id")({late}); });
  std::jthread([&] { late = {}; }).join();
  CHECK(next.eval("len(gone)").to_value() == 1);
  next.eval("Noisy()");
  CHECK(next.eval("len(gone)").to_value() == 2);
}

TEST(an_object_that_outlives_its_interpreter_is_released_when_that_closes) {
  const Tensor finalised = scalar(0);
  Obj object;
  {
    InterpreterManager manager(1);
    const InterpreterSession session = manager.acquire_one();
    session.exec("class Witness:\n def __del__(self): self.flag[()] = 1.0");
    object = session.eval("Witness()");
    object.set_attr("flag", session.global("builtins", "memoryview")({finalised}));
  }
  CHECK(number(finalised) == 1);
  thrown("after its session ended", [&] { object.str(); });
}

TEST(sessions_move_between_threads_and_end_in_any_order) {
  InterpreterManager manager(2);
  std::optional first(manager.acquire_one());
  InterpreterSession second = manager.acquire_one();
  first->exec("x = 1");
  second.exec("x = 2");
  const Obj x = second.eval("[x]");
  first.reset();
  std::jthread([moved = std::move(second), &x] { CHECK(x.str() == "[2]"); }).join();
  thrown("moved from", [&] { second.exec(""); });
  second = manager.acquire_one(0s);
  second = manager.acquire_one(0s);
  manager.acquire_one(0s);
}

TEST(python_errors_are_data_that_outlive_their_interpreter) {
  std::exception_ptr kept;
  {
    InterpreterManager manager(1);
    manager.register_module_source("faulty", "def fail():\n    raise KeyError('lost')");
    try {
      manager.acquire_one().global("faulty", "fail")();
    } catch (...) {
      kept = std::current_exception();
    }
  }
  std::jthread([kept = std::move(kept)] {
    const auto error = thrown<PythonException>("KeyError", [&] { std::rethrow_exception(kept); });
    CHECK(error.type() == "KeyError" && error.message() == "'lost'");
    CHECK(error.traceback().find("File \"<faulty>\", line 2, in fail") != std::string::npos);
  }).join();
}

TEST(system_exit_and_bad_source_leave_the_session_usable) {
  InterpreterManager manager(1);
  for (const InterpreterSession& session : {manager.acquire_one(), manager.acquire_main()}) {
    thrown<PythonException>("SystemExit: 3", [&] { session.exec("raise SystemExit(3)"); });
    thrown<PythonException>("SyntaxError", [&] { session.exec("def"); });
    thrown<PythonException>("absent.py", [&] { session.run_path("absent.py"); });
    thrown<PythonException>("RecursionError", [&] { session.exec("def f(): f()\nf()"); });
    session.exec("\xEF\xBB\xBFif True:\r\n  x = 4\r\n");
    CHECK(session.eval("x").to_value() == 4);
  }
}

TEST(operators_meet_the_overrides_of_their_session_alone) {
  static const Op neg("aten::neg");
  InterpreterManager manager(2);
  const InterpreterSession changed = manager.acquire_one(), plain = manager.acquire_one();
  override_neg(changed, 9);
  const Tensor x = scalar(1);
  CHECK(number(changed.call_operator("aten::neg", {x})) == 9);
  CHECK(number(plain.call_operator("aten::neg", {x})) == -1);
  CHECK(number(plain.call_operator("aten::add.Tensor", {x, x}, {{"alpha", 3}})) == 4);
  changed.run([&] {
    CHECK(number(neg(x)) == 9);
    plain.run([&] { CHECK(number(neg(x)) == -1); });
    CHECK(number(neg(x)) == 9);
  });
  CHECK(number(neg(x)) == -1);
  thrown<PythonException>("absent", [&] { plain.call_operator("aten::absent"); });
  thrown<PythonException>("aten::neg", [&] { plain.call_operator("aten::neg", {"text"}); });
}

TEST(an_error_in_an_override_reaches_a_typed_caller) {
  InterpreterManager manager(1);
  const InterpreterSession session = manager.acquire_one();
  session.exec("import pyinterp\npyinterp.override('aten::neg')(lambda base, x: 1 / 0)");
  thrown<PythonException>("ZeroDivisionError",
                          [&] { session.run([] { Op("aten::neg")(scalar(1)); }); });
  thrown<std::out_of_range>("mine", [&] { session.run([] { throw std::out_of_range("mine"); }); });
}

TEST(a_kernel_of_the_host_calls_what_each_interpreter_defined) {
  Library library("host");
  library.def("ask(Tensor x) -> Tensor", [](const Tensor& x) { return Op("own::answer")(x); });
  InterpreterManager manager(3);
  for (int i : {0, 1}) {
    manager.at(i).acquire_session().exec(concat(R"(
        import pyinterp
        lib = pyinterp.library.Library("own", "DEF")
        lib.define("answer(Tensor x) -> Tensor")
        lib.impl("answer", lambda x: x + )",
                                                i, ", 'CPU')"));
  }
  const auto ask = [&](int i) {
    return number(manager.at(i).acquire_session().call_operator("host::ask", {scalar(10)}));
  };
  CHECK(ask(0) == 10 && ask(1) == 11);
  thrown("own::answer: no such operator", [&] { ask(2); });
}

TEST(a_kernel_that_disagrees_with_its_schema_is_refused) {
  Library library("host");
  thrown("host::f", [&] { library.def("f(Tensor x) -> int", [](const Tensor& x) { return x; }); });
  CHECK(!find_operator("host::f"));
}

TEST(replicas_are_made_once_in_each_interpreter_over_shared_tensors) {
  InterpreterManager manager(1);
  const Tensor weight = scalar(2);
  const ReplicatedObj model = [&] {
    const InterpreterSession session = manager.acquire_one();
    session.exec(R"(
        class Model:
            def __init__(self, weight):
                self.weight, self.calls = weight, 0
            def __call__(self, x, shift=0):
                self.calls += 1
                return x * self.weight + shift
    )");
    return session.create_movable(session.eval("Model")({weight}));
  }();
  manager.add_interpreter();
  std::vector<std::jthread> threads;
  for (int t = 0; t < 4; ++t) {
    threads.emplace_back([&, t] {
      for (int i = 0; i < 50; ++i) CHECK(number(model({scalar(i)}, {{"shift", t}})) == 2 * i + t);
    });
  }
  threads.clear();
  int64_t calls = 0;
  for (const Interpreter& interpreter : manager.all_instances()) {
    const InterpreterSession session = interpreter.acquire_session();
    const Obj replica = session.from_movable(model);
    CHECK(replica.attr("weight").to_tensor().data() == weight.data());
    calls += replica.attr("calls").to_value().to_int();
  }
  CHECK(calls == 200);
}

TEST(dropping_a_replicated_object_frees_its_tensors) {
  static float weight = 0;
  std::atomic<bool> freed{false};
  const auto note = [](void* flag) { *static_cast<std::atomic<bool>*>(flag) = true; };
  InterpreterManager manager(2);
  std::optional<ReplicatedObj> model;
  {
    const InterpreterSession a = manager.acquire_one(), b = manager.acquire_one();
    model = a.create_movable(a.from_value(
        Tensor::from_storage(Storage::borrow(&weight, sizeof weight, Device::CPU, note, &freed),
                             DType::Float32, {}, {})));
    a.from_movable(*model);
    b.from_movable(*model);
  }
  CHECK(!freed);
  model.reset();
  CHECK(freed);
}
