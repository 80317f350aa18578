#pragma once

namespace pyinterp::deploy::detail {

/// Starts CPython unless it is running, and imports pyinterp in the main interpreter.
/// CPython is never finalised: NumPy, like most extensions, cannot be imported a second time.
void start_python();

}  // namespace pyinterp::deploy::detail
