// Programs and their instances, from C++.
#include "check.h"

// The program adds relu(x) to a buffer, and returns the sum so far.
SCENARIO(instances_keep_their_own_state_and_meet_their_sessions_overrides) {
  InterpreterManager manager(2);
  const Ref<Program> program = manager.load_program(case_argument);
  const InterpreterSession plain = manager.at(0).acquire_session();
  const InterpreterSession tenfold = manager.at(1).acquire_session();
  tenfold.exec("import pyinterp; pyinterp.override('aten::relu')(lambda base, x: x * 10)");
  const Value inputs[] = {scalar(1)};
  const auto call = [&](const InterpreterSession& session, const Ref<Instance>& instance) {
    Value result;
    session.run([&] { result = instance->call(inputs); });
    return number(result);
  };

  const Ref<Instance> first = program->instantiate(), second = program->instantiate();
  CHECK(call(plain, first) == 1);
  CHECK(call(tenfold, second) == 10);
  CHECK(call(tenfold, first) == 11);
  CHECK(call(plain, first->copy()) == 12);
  CHECK(number(first->call(inputs)) == 12);
  CHECK(number(plain.from_value(Ref<Object>::share(first.get()))({inputs[0]}).to_value()) == 13);
  first->reset();
  CHECK(call(plain, first) == 1);
  thrown("instantiate", [&] { program->call(inputs); });
  thrown<PythonException>("absent.pt2", [&] { manager.load_program("absent.pt2"); });
}
