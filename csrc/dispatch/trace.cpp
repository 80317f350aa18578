// PYINTERP_SHOW_DISPATCH_TRACE: one line on stderr for each call and redispatch.
#include <cstdio>
#include <cstdlib>

#include "dispatch/dispatcher.h"

namespace pyinterp {
namespace {

thread_local size_t trace_depth = 0;

struct Indent {
  Indent() { ++trace_depth; }
  ~Indent() { --trace_depth; }
};

bool read_switch() {
  const char* value = std::getenv("PYINTERP_SHOW_DISPATCH_TRACE");
  return value && *value && std::string_view(value) != "0";
}

}  // namespace

const bool show_dispatch_trace = read_switch();

Value call_with_trace(const char* verb, ThreadState& thread, const Operator& op,
                      DispatchKeySet keys, Args args) {
  // The caller's own table, so that no line shows a key that only another interpreter uses.
  const Table& table = table_for(*thread.context, op);
  keys = keys & table.live;
  const std::string line =
      concat(std::string(trace_depth, ' '), '[', verb, "] op=[", op.name(), "], key=[",
             keys.highest(), "], interpreter=[", thread.context->name, "]\n");
  std::fwrite(line.data(), 1, line.size(), stderr);
  const Indent indent;
  return table.top[static_cast<int>(keys.highest())]->call(op, keys, args);
}

}  // namespace pyinterp
