// Programs with state, from a C++ host.
#include <pyinterp/program.h>

#include "check.h"

namespace {

// total += -x
constexpr const char* kProgram = R"(
import pyinterp
def node(target, args, result):
    return {"target": target, "args": args, "kwargs": {}, "results": result, "autocast": None}
program = pyinterp._C.build_program({
    "parameters": {"x": b"x"},
    "inputs": [{"name": "x", "value": b"x", "dtype": pyinterp.float32, "shape": []}],
    "checks": [],
    "weights": {"total": pyinterp.tensor(10.0)},
    "nodes": [node("aten::neg", [b"x"], b"y"), node("aten::add_.Tensor", [b"@total", b"y"], b"z")],
    "result": b"z",
    "outputs": [],
})
)";

}  // namespace

TEST(instances_carry_state_between_a_host_and_its_interpreters) {
  InterpreterManager manager(1);
  const InterpreterSession session = manager.acquire_one();
  session.exec(kProgram);
  override_neg(session, 100);
  const Value held = session.eval("program").to_value();
  const auto& program = dynamic_cast<const Program&>(held.to_object());
  const Value one[] = {scalar(1)};
  thrown("instantiate()", [&] { program.call(one); });

  const Ref<Instance> instance = program.instantiate();
  CHECK(&Value(instance).to_object() == instance.get());
  CHECK(number(instance->call(one)) == 9);
  const Ref<Instance> fork = instance->copy();
  const Obj inside = session.from_value(Ref<Object>::share(instance.get()));
  CHECK(number(inside({one[0]}).to_value()) == 109);
  CHECK(number(fork->call(one)) == 8);
  instance->reset();
  CHECK(number(instance->state().at(0).second) == 10);
}
