// The runtime's own threads. Nobody joins them, since any of them may get stuck in an interpreter.
#pragma once

#include <system_error>
#include <thread>

#include "pyinterp/error.h"

namespace pyinterp {

/// Throws an InterpreterError if the system has no thread to give.
template <class Body>
void start_thread(Body body) {
  try {
    std::thread(std::move(body)).detach();
  } catch (const std::system_error& error) {
    fail(ErrorKind::Interpreter, "cannot start a thread: ", error.what());
  }
}

}  // namespace pyinterp
