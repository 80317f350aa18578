#include "dispatch/profiler.h"

#include <unistd.h>

#include <chrono>
#include <set>

#include "dispatch/dispatcher.h"
#include "dispatch/recorder.h"
#include "dispatch/registry_state.h"

namespace pyinterp {
namespace {

int32_t thread_number() {
  static thread_local const int32_t number = gettid();
  return number;
}

void add_to(Recording::Totals& totals, const SpanRecord& span) {
  Recording::Total& total = totals[{span.name, span.module}];
  total.calls += 1;
  total.duration += span.duration;
  total.self += span.self;
}

}  // namespace

int64_t profile_clock() {
  using namespace std::chrono;
  return duration_cast<nanoseconds>(steady_clock::now().time_since_epoch()).count();
}

const char* intern_span_name(std::string_view name) {
  static auto& names = *new std::set<std::string>;
  const RegistryLock registry;
  return names.emplace(name).first->c_str();
}

void record_span(Context& context, const char* name, const Module* module, int64_t start,
                 int64_t end, int shared_by) {
  if (Recorder* recorder = context.recorder.load()) {
    recorder->add({name, module, start, end - start, end - start, thread_number(), shared_by});
  }
}

void Span::begin(const char* name) {
  name_ = name;
  module_ = thread_.module_scope.module;
  timed_before_ = thread_.timed;
  start_ = profile_clock();
}

void Span::end() noexcept {
  Recorder* recorder = thread_.context->recorder.load();
  if (!recorder || cancelled_) return;
  const int64_t duration = profile_clock() - start_;
  const int64_t inner = thread_.timed - timed_before_;
  thread_.timed = timed_before_ + duration;
  try {
    recorder->add({name_, module_, start_, duration, duration - inner, thread_number(), 1});
  } catch (const std::bad_alloc&) {
    // The call matters more than its record.
  }
}

void Recording::add(const SpanRecord& span) {
  ++count;
  if (spans.size() < kMaxSpans) {
    spans.push_back(span);
  } else {
    add_to(overflow, span);
  }
}

Recording::Totals Recording::totals() const {
  Totals totals = overflow;
  for (const SpanRecord& span : spans) add_to(totals, span);
  return totals;
}

void Recorder::start(Context& context, Recording& recording) {
  const RegistryLock registry;
  if (!context.recorder.load()) context.recorder = new Recorder;
  Recorder& recorder = *context.recorder.load();
  const std::lock_guard lock(recorder.mutex_);
  recorder.recordings_.push_back(&recording);
  recorder.tell_threads(context);
}

void Recorder::stop(Context& context, Recording& recording) {
  const RegistryLock registry;
  Recorder& recorder = *context.recorder.load();
  const std::lock_guard lock(recorder.mutex_);
  std::erase(recorder.recordings_, &recording);
  recorder.tell_threads(context);
}

void Recorder::tell_threads(Context& context) {
  context.profiled = !recordings_.empty();
  for (const auto& thread : context.threads) {
    thread->watched = context.profiled || show_dispatch_trace;
  }
}

void Recorder::add(const SpanRecord& span) {
  const std::lock_guard lock(mutex_);
  for (Recording* recording : recordings_) recording->add(span);
}

}  // namespace pyinterp
