// Interrupts that must follow a call: through nested entries, and onto the workers that act for it.
#include <pyinterp/operator.h>

#include "check.h"

namespace {

const Op neg("aten::neg");

// Negating 0 loops for ever. Negating 1 enters autocast, and does not leave it.
void override_neg_badly(const InterpreterSession& session) {
  session.exec(R"(
      import pyinterp
      @pyinterp.override("aten::neg")
      def neg(base, x):
          if x.item() == 0:
              pyinterp.ops.spin.started()
              while True: pass
          if x.item() == 1:
              pyinterp.autocast("cpu").__enter__()
          return x + 100 + pyinterp.is_autocast_enabled("cpu")
  )");
}

std::jthread interrupt_once_spinning(Interpreter interpreter) {
  return std::jthread([interpreter, before = spinners.load()] {
    wait_until([&] { return spinners > before; });
    interpreter.interrupt();
  });
}

}  // namespace

// ctypes releases the GIL for this, and pyinterp does not know that it did.
extern "C" [[gnu::visibility("default")]] int negate_two() { return number(neg(scalar(2))); }

TEST(an_interrupt_stops_a_call_after_an_extension_has_entered_again) {
  InterpreterManager manager(1);
  const InterpreterSession session = manager.acquire_one();
  override_neg_badly(session);
  const std::jthread interrupter = interrupt_once_spinning(manager.at(0));
  thrown<PythonException>("KeyboardInterrupt", [&] {
    session.exec(R"(
        import ctypes
        assert ctypes.CDLL(None).negate_two() == 102
        pyinterp.ops.spin.started()
        while True: pass
    )");
  });
}

TEST(a_call_that_fails_leaves_the_scopes_that_it_entered) {
  InterpreterManager manager(1);
  const InterpreterSession session = manager.acquire_one();
  thrown("ZeroDivisionError",
         [&] { session.exec("import pyinterp; pyinterp.autocast('cpu').__enter__(); 1 / 0"); });
  CHECK(session.eval("pyinterp.is_autocast_enabled('cpu')").to_value() == false);
}
