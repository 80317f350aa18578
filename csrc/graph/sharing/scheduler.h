// The threads of shared passes: a worker for each pass under way, and one that watches them.
//
// One mutex guards the scheduler, its queues, and the marked fields of passes and requests. Nobody
// calls an operator or waits for a GIL while holding it. A worker takes it when a request arrives
// or leaves, and not for each matmul.
#pragma once

#include <sys/types.h>

#include <deque>
#include <map>

#include "graph/sharing/queue.h"

namespace pyinterp::graph {

/// Why a tenant's requests stay out of passes, until one of them shows that they need not.
enum class Record { Slow, LongHandlers };

/// Lowers a thread's priority for good, to about one request's share of a core that also serves
/// `others` in a pass.
void make_way_for(int others, pid_t thread);

class Scheduler {
 public:
  static Scheduler& instance();

  /// Counts a run as in flight for a scope, so that other runs of its plan know they have company.
  class Ticket {
   public:
    Ticket(Scheduler& scheduler, const Plan& plan, int64_t tenant);
    Ticket(const Ticket&) = delete;
    ~Ticket();

    /// How many other runs would share with this one.
    int others() const { return queue_->sharers - (is_sharer_ ? 1 : 0); }
    /// Says that this run will finish alone.
    void stand_apart();
    /// That of its tenant, which stands apart from the start if it has one.
    std::optional<Record> record;

   private:
    friend class Scheduler;
    Scheduler& scheduler_;
    Queue* queue_;
    bool is_sharer_ = false;
  };

  /// Waits while workers step the request. They give it back when it is over, and earlier if it is
  /// interrupted, holds up others, or no worker can be started.
  void share(const Ticket& ticket, Request& request);
  /// Makes `share` look at the request's interrupt.
  void wake(Request& request);
  /// Notes whether the next request of this one's tenant should stand apart.
  void keep_record(const Request& request);

 private:
  struct Worker;

  void seat_waiting(Queue& queue);
  bool find_worker(Pass& pass);
  void abandon(Pass& pass);
  void give_back(Request& request, Pass* pass);

  void work();
  bool drive(Worker& worker, std::unique_lock<std::mutex>& lock);
  enum class Pause { Arrival, Leaving, Taken };
  Pause step(Worker& worker);
  bool advance(Worker& worker, Request& request);
  void watch();
  void take_pass_from(Worker& worker);

  std::mutex mutex_;
  std::map<const Plan*, Queue> queues_;
  struct Dated {
    Record record;
    int64_t time;
  };
  std::map<int64_t, Dated> records_;

  /// The passes that an idle worker is about to take.
  std::deque<Pass*> unclaimed_;
  std::condition_variable pass_offered_;
  size_t idle_workers_ = 0;
  std::vector<Worker*> busy_workers_;

  bool has_watcher_ = false;
  bool watcher_is_asleep_ = false;
  std::condition_variable worker_started_;
};

}  // namespace pyinterp::graph
