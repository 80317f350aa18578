// Times the work of one interpreter, on the path that it takes anyway.
//
// The dispatcher times every call of an operator. Code that does an operator's work without calling
// it, such as a fusion, opens a Span.
#pragma once

#include "dispatch/thread_state.h"

namespace pyinterp {

/// Nanoseconds on the steady clock.
int64_t profile_clock();

/// A copy of `name` that lasts for the life of the process. It takes a lock, so keep the result.
const char* intern_span_name(std::string_view name);

/// Whether it is worth reading the clock for `record_span`.
inline bool is_profiled(const ThreadState& thread) {
  return thread.watched.load(std::memory_order_relaxed);
}

/// Records work that was done for `context` at `module`, together with that of other callers:
/// `shared_by` counts them all. It may be called on any thread. `name` is as for a Span.
void record_span(Context& context, const char* name, const Module* module, int64_t start,
                 int64_t end, int shared_by);

/// Times a scope, at the caller's present module. While no profile is on, it costs one test.
class Span {
 public:
  /// `name` is a literal, or comes from `intern_span_name`.
  Span(ThreadState& thread, const char* name) : thread_(thread) {
    if (is_profiled(thread)) [[unlikely]]
      begin(name);
  }
  Span(const Span&) = delete;
  ~Span() {
    if (name_) [[unlikely]]
      end();
  }

  /// Records nothing, for a short cut that turned out not to apply.
  void cancel() { cancelled_ = true; }

 private:
  void begin(const char* name);
  void end() noexcept;

  ThreadState& thread_;
  const char* name_ = nullptr;
  bool cancelled_ = false;
  const Module* module_ = nullptr;
  int64_t start_ = 0;
  int64_t timed_before_ = 0;
};

}  // namespace pyinterp
