// The slow way of a call: PYINTERP_SHOW_DISPATCH_TRACE's line on stderr, and a profile's span.
#include <cstdio>
#include <cstdlib>

#include "dispatch/dispatcher.h"
#include "dispatch/profiler.h"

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

Value call_with_trace(Verb verb, ThreadState& thread, const Operator& op, DispatchKeySet keys,
                      Args args) {
  // The caller's own table, so that no line shows a key that only another interpreter uses.
  const Table& table = table_for(thread, op);
  keys = keys & table.live;
  const std::string line = concat(
      std::string(trace_depth, ' '), verb == Verb::Call ? "[call]" : "[redispatch]", " op=[",
      op.name(), "], key=[", keys.highest(), "], interpreter=[", thread.context->name, "]\n");
  std::fwrite(line.data(), 1, line.size(), stderr);
  const Indent indent;
  return table.top[static_cast<int>(keys.highest())]->call(op, keys, args);
}

Value call_untimed(Verb verb, ThreadState& thread, const Operator& op, DispatchKeySet keys,
                   Args args) {
  if (show_dispatch_trace) return call_with_trace(verb, thread, op, keys, args);
  return run_entry(op, op.entry(), keys, args);
}

}  // namespace

const bool show_dispatch_trace = read_switch();

Value call_watched(Verb verb, ThreadState& thread, const Operator& op, DispatchKeySet keys,
                   Args args) {
  if (verb == Verb::Redispatch) return call_untimed(verb, thread, op, keys, args);
  const Span span(thread, op.entry().name.c_str());
  return call_untimed(verb, thread, op, keys, args);
}

}  // namespace pyinterp
