// The runtime's own threads. Nobody joins them, since any of them may get stuck in an interpreter.
#pragma once

#include <system_error>
#include <thread>

#include "core/reserve.h"
#include "pyinterp/error.h"

namespace pyinterp {

/// Throws an InterpreterError if the system has no thread to give. Its stack may come from the
/// reserve, since closing an interpreter takes threads.
template <class Body>
void start_thread(const Body& body) {
  constexpr size_t kStackBytes = 8 << 20;
  try {
    std::thread(body).detach();
  } catch (const std::system_error& error) {
    if (spend_reserve(kStackBytes, Keep::FromThreads)) return start_thread(body);
    fail(ErrorKind::Interpreter, "cannot start a thread: ", error.what());
  }
}

}  // namespace pyinterp
