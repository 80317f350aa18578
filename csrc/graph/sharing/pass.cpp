#include "graph/sharing/pass.h"

#include <algorithm>

#include "dispatch/profiler.h"

namespace pyinterp::graph {

Request* Pass::next_to_advance() {
  return advanced_ < stack_.size() ? stack_[advanced_++] : nullptr;
}

void Pass::remove(Request& request) {
  std::erase(members, &request);
  std::erase(seated, &request);
  std::erase(arrivals, &request);
  stack_.erase(std::remove(stack_.begin() + advanced_, stack_.end(), &request), stack_.end());
}

void Pass::multiply() {
  const auto position_of = [](const Request* request) { return request->run.position(); };
  const Run& last = std::ranges::min(members, {}, position_of)->run;
  const ReadyMatmul& matmul = *last.matmul();
  stack_.clear();
  advanced_ = 0;
  for (Request* request : members) {
    const Run& run = request->run;
    if (run.position() == last.position() && run.matmul()->stacks_with(matmul)) {
      stack_.push_back(request);
    }
  }
  // Several weights or precisions at one node count once.
  if (std::exchange(latest_position_, last.position()) != last.position()) ++matmuls_done;

  const int64_t start = profile_clock();
  try {
    // This gives the matmul the highest of their limits on threads, and nothing else of theirs.
    const CallingScope scope(*std::ranges::max(stack_, {}, &Request::threads)->caller.context);
    for (const Request* request : stack_) calls_.push_back(request->run.matmul()->call);
    std::vector<Tensor> results =
        nn::stacked_linear(calls_, *matmul.weight, matmul.order, matmul.precision);
    for (size_t i = 0; i < stack_.size(); ++i) stack_[i]->run.supply(std::move(results[i]));
  } catch (const std::exception&) {
    // Memory ran out. Each run now tries its own matmul, and so gets its own error, if any.
  }
  calls_.clear();
  const int64_t end = profile_clock();
  for (Request* request : stack_) request->add_matmul_time(end - start);
  record_spans(start, end);
}

void Pass::record_spans(int64_t start, int64_t end) const {
  for (const Request* request : stack_) {
    if (!is_profiled(request->caller)) continue;
    const Run& run = request->run;
    record_span(*request->caller.context, run.fusion().name, run.fusion_scope().module, start, end,
                static_cast<int>(stack_.size()));
  }
}

}  // namespace pyinterp::graph
