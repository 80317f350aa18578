#include "graph/sharing/queue.h"

#include <algorithm>

#include "core/machine.h"

namespace pyinterp::graph {
namespace {

// Long requests, such as pieces of a prompt, have a limit of their own in each pass. Otherwise a
// few of them would fill it, and keep out the short ones that cost next to nothing.
bool is_long(const Request& request) { return request.rows > 16; }

// How many rows a pass should have before a second one starts on another core.
int64_t rows_before_splitting(const Plan& plan, const Request& request) {
  // Weights that stay in cache cost little to read twice.
  if (plan.matmul_bytes < (4 << 20)) return 1;
  // Otherwise the first few rows cost no more than one. Further ones cost arithmetic, which a spare
  // core does better inside the matmul than by reading the weight again, if it is allowed to.
  return request.threads == 1 ? 4 : 16;
}

int64_t rows_among(const std::vector<Request*>& requests, bool long_ones) {
  int64_t rows = 0;
  for (const Request* request : requests) {
    if (is_long(*request) == long_ones) rows += request->rows;
  }
  return rows;
}

}  // namespace

void Queue::add(Request& request) {
  uint64_t latest = turn_;
  for (const Request* other : waiting_) {
    if (other->caller.context == request.caller.context) latest = std::max(latest, other->turn);
  }
  request.turn = latest + 1;
  waiting_.insert(std::ranges::upper_bound(waiting_, request.turn, {}, &Request::turn), &request);
}

bool Queue::withdraw(Request& request) { return std::erase(waiting_, &request) > 0; }

std::vector<Request*> Queue::withdraw_all_of(const Context& tenant) {
  std::vector<Request*> withdrawn;
  for (Request* request : std::exchange(waiting_, {})) {
    (request->caller.context == &tenant ? withdrawn : waiting_).push_back(request);
  }
  return withdrawn;
}

int64_t Queue::rows_for_each_core(bool long_ones) const {
  int64_t rows = rows_among(waiting_, long_ones);
  for (const Pass& pass : passes_) rows += rows_among(pass.seated, long_ones);
  return (rows + usable_cores() - 1) / usable_cores();
}

Pass* Queue::pass_with_room(const Request& request, int64_t even_share) {
  const int64_t limit = std::clamp(even_share, rows_before_splitting(plan, request), kMostRows);
  for (Pass& pass : passes_) {
    if (pass.matmuls_done >= joining_window(plan)) continue;
    const int64_t rows = rows_among(pass.seated, is_long(request));
    if (rows == 0 || rows + request.rows <= limit) return &pass;
  }
  return nullptr;
}

std::vector<Pass*> Queue::seat_waiting() {
  const int64_t short_share = rows_for_each_core(false);
  const int64_t long_share = rows_for_each_core(true);
  std::vector<Pass*> begun;
  for (Request* request : std::exchange(waiting_, {})) {
    const bool core_is_free = std::ssize(passes_) < usable_cores();
    const bool prefers_own_core = is_long(*request) && core_is_free;
    Pass* pass = nullptr;
    if (!prefers_own_core) {
      pass = pass_with_room(*request, is_long(*request) ? long_share : short_share);
    }
    if (!pass && core_is_free) {
      pass = &passes_.emplace_back(*this);
      begun.push_back(pass);
    }
    if (!pass) {
      waiting_.push_back(request);
      continue;
    }
    pass->seated.push_back(request);
    pass->arrivals.push_back(request);
    pass->has_arrivals = true;
    ++pass->served;
    turn_ = std::max(turn_, request->turn);
  }
  return begun;
}

void Queue::end(Pass& pass) {
  plan.count_pass(pass.served);
  passes_.remove_if([&](const Pass& other) { return &other == &pass; });
}

}  // namespace pyinterp::graph
