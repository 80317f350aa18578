// Decides which requests of one plan go in which pass. The scheduler's lock guards all of it.
#pragma once

#include <list>

#include "graph/sharing/pass.h"

namespace pyinterp::graph {

class Queue {
 public:
  explicit Queue(const Plan& plan) : plan(plan) {}

  /// Puts a request in line: behind one of each other tenant for each of its own tenant's.
  void add(Request& request);
  /// Returns false if it is not in line.
  bool withdraw(Request& request);
  std::vector<Request*> withdraw_all_of(const Context& tenant);
  /// Seats all the requests that there is room for, and gives the passes that this began.
  std::vector<Pass*> seat_waiting();
  void end(Pass& pass);

  const Plan& plan;
  /// How many threads hold a ticket for it. It ends with the last, and so before its plan. A pass
  /// therefore ends before the lock is released on giving back its last request.
  int tickets = 0;
  /// How many of those would share. Any thread may read it.
  std::atomic<int> sharers{0};

 private:
  /// The rows of the long requests, or else of the short ones, divided among the cores.
  int64_t rows_for_each_core(bool long_ones) const;
  Pass* pass_with_room(const Request& request, int64_t even_share);

  std::vector<Request*> waiting_;
  std::list<Pass> passes_;
  /// The latest turn that has been seated.
  uint64_t turn_ = 0;
};

}  // namespace pyinterp::graph
