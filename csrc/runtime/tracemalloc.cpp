#include "runtime/tracemalloc.h"

#include "runtime/py_ref.h"

namespace pyinterp {
namespace {

// Untracking a block that was never tracked does nothing, and is the C API's one way to ask.
bool is_tracing() {
  constexpr int kNotTracing = -2;
  return PyTraceMalloc_Untrack(0, 0) != kNotTracing;
}

}  // namespace

void stop_tracemalloc() {
  if (!is_tracing()) return;
  import_module("tracemalloc").attr("stop")();
  ok(PyErr_WarnEx(PyExc_RuntimeWarning,
                  "pyinterp stopped tracemalloc, because CPython crashes when it traces a "
                  "subinterpreter; trace only while no interpreter is in use",
                  2));
}

}  // namespace pyinterp
