// Keeps the spans of an interpreter's profiles.
#pragma once

#include <mutex>

#include "dispatch/context.h"

namespace pyinterp {

struct SpanRecord {
  const char* name;
  const Module* module;
  /// In nanoseconds. `self` leaves out the spans inside this one.
  int64_t start, duration, self;
  int32_t thread;
  int32_t shared_by;
};

/// What one profile has seen.
struct Recording {
  /// Spans beyond this many are only added up, so that a long profile has a bounded size.
  static constexpr size_t kMaxSpans = 1'000'000;

  struct Total {
    int64_t calls = 0, duration = 0, self = 0;
  };
  using Totals = std::map<std::pair<const char*, const Module*>, Total>;

  void add(const SpanRecord& span);
  /// For each name and module, over all spans.
  Totals totals() const;

  std::deque<SpanRecord> spans;
  Totals overflow;
  int64_t count = 0;
};

/// An interpreter's profiles that are on. Only that interpreter's calls take its lock.
class Recorder {
 public:
  /// `recording` gets the spans of all of the context's threads, and must be left alone until
  /// `stop` returns.
  static void start(Context& context, Recording& recording);
  static void stop(Context& context, Recording& recording);

  void add(const SpanRecord& span);

 private:
  void tell_threads(Context& context);

  std::mutex mutex_;
  std::vector<Recording*> recordings_;
};

}  // namespace pyinterp
