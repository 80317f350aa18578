// CPython's tracemalloc is one table for the whole process, and keeps the file name of each
// allocation as an object of whichever interpreter made it. It crashes once that one has closed.
#pragma once

namespace pyinterp {

/// Stops tracemalloc with a RuntimeWarning, if it is tracing. Call it with the main interpreter's
/// GIL, before making another interpreter run.
void stop_tracemalloc();

}  // namespace pyinterp
