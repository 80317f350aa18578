// Connects a call that waits for workers (dispatch/waiting_call.h) to its interpreter.
#include "dispatch/waiting_call.h"
#include "runtime/entry.h"
#include "runtime/interpreter_list.h"

namespace pyinterp {
namespace {

// Null for the base. Otherwise a call is under way in it, so it is listed.
std::shared_ptr<Interpreter> home_of(const WaitingCall& call) {
  return InterpreterList::instance().owner_of(call.home());
}

bool listen(WaitingCall& call) {
  const auto home = home_of(call);
  return home && home->add_waiter(call);
}

void stop_listening(WaitingCall& call) { home_of(call)->remove_waiter(call); }

void throw_interrupt(WaitingCall& call) {
  const auto home = home_of(call);
  const Entry inside(*home);
  PyErr_SetNone(PyExc_KeyboardInterrupt);
  throw_python_error();
}

void enter_and_leave_scopes(ThreadState& thread, size_t keep) noexcept {
  const auto home = InterpreterList::instance().owner_of(*thread.home);
  const Entry inside(*home, Entry::ForRuntime{});
  leave_scopes(thread, keep);
}

constexpr WaitingHooks kWaitingHooks = {
    .listen = listen,
    .stop_listening = stop_listening,
    .throw_interrupt = throw_interrupt,
    .leave_scopes = enter_and_leave_scopes,
};

}  // namespace

void install_waiting_call_hooks() { install_waiting_hooks(&kWaitingHooks); }

}  // namespace pyinterp
