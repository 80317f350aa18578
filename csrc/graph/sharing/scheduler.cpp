#include "graph/sharing/scheduler.h"

#include <pthread.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <thread>

#include "core/float_mode.h"
#include "core/machine.h"
#include "dispatch/profiler.h"
#include "kernels/parallel.h"

namespace pyinterp::graph {
namespace {

/// A worker that is in one request's nodes at three looks in a row loses its pass: after 16 to 24
/// ms.
constexpr std::chrono::milliseconds kTimeBetweenLooks{8};
constexpr int kLooksUntilStalled = 3;

/// The record of a tenant that has closed is dropped after this long.
constexpr int64_t kRecordLifetime = 600'000 * kMillisecond;

// It is never destroyed, since its threads wait on it until the process ends.
Scheduler* scheduler = new Scheduler;

// A forked child has none of those threads, and the mutex may be locked there for good.
[[maybe_unused]] const int restarts_in_child =
    pthread_atfork(nullptr, nullptr, [] { scheduler = new Scheduler; });

/// Returns false if the process is at its limit on threads.
template <class Body>
bool start_thread(const char* name, Body body) {
  try {
    std::thread([=] {
      pthread_setname_np(pthread_self(), name);
      body();
    }).detach();
    return true;
  } catch (const std::system_error&) {
    return false;
  }
}

}  // namespace

void make_way_for(int others, pid_t thread) {
  if (others <= 1) return;
  // Each step of niceness leaves a thread 1.25 times less of a contended core.
  const int steps = static_cast<int>(std::lround(std::log(others) / std::log(1.25)));
  setpriority(PRIO_PROCESS, thread, getpriority(PRIO_PROCESS, thread) + steps);
}

// How a pass changes hands without a lock on the worker's path:
//
// `stretch` is odd while the worker runs the nodes of `request`, and it leaves the pass alone for
// that time. The worker ends a stretch by exchanging that odd number for the next, and the watcher
// takes the pass by exchanging it for kTaken. Only one of them can succeed. A worker that fails
// never touches the pass again.
struct Scheduler::Worker {
  static constexpr uint64_t kTaken = UINT64_MAX - 1;
  std::atomic<uint64_t> stretch{0};
  Request* request = nullptr;
  Pass* pass = nullptr;
  const pid_t thread = gettid();

  // The watcher's own.
  uint64_t stretch_seen = 0;
  int looks = 0;
};

Scheduler& Scheduler::instance() { return *scheduler; }

// Requests' threads

Scheduler::Ticket::Ticket(Scheduler& scheduler, const Plan& plan, int64_t tenant)
    : scheduler_(scheduler) {
  const std::lock_guard lock(scheduler.mutex_);
  queue_ = &scheduler.queues_.try_emplace(&plan, plan).first->second;
  ++queue_->tickets;
  if (const auto found = scheduler.records_.find(tenant); found != scheduler.records_.end()) {
    record = found->second.record;
  } else {
    is_sharer_ = true;
    ++queue_->sharers;
  }
}

Scheduler::Ticket::~Ticket() {
  stand_apart();
  const std::lock_guard lock(scheduler_.mutex_);
  if (--queue_->tickets == 0) scheduler_.queues_.erase(&queue_->plan);
}

void Scheduler::Ticket::stand_apart() {
  if (std::exchange(is_sharer_, false)) --queue_->sharers;
}

void Scheduler::share(const Ticket& ticket, Request& request) {
  Queue& queue = *ticket.queue_;
  std::unique_lock lock(mutex_);
  queue.add(request);
  seat_waiting(queue);
  while (!request.is_back) {
    // One that has a seat meets its interrupt at its next node.
    if (request.call->interrupted() && queue.withdraw(request)) return;
    request.changed.wait(lock);
  }
}

void Scheduler::wake(Request& request) {
  const std::lock_guard lock(mutex_);
  request.changed.notify_one();
}

void Scheduler::keep_record(const Request& request) {
  const int64_t tenant = request.caller.context->id;
  const std::lock_guard lock(mutex_);
  records_.erase(tenant);
  if (!request.holds_up_others()) return;
  const int64_t now = profile_clock();
  std::erase_if(records_,
                [&](const auto& item) { return now - item.second.time > kRecordLifetime; });
  records_[tenant] = {request.has_long_handlers() ? Record::LongHandlers : Record::Slow, now};
}

// Under the lock

void Scheduler::seat_waiting(Queue& queue) {
  bool has_failed = true;
  while (std::exchange(has_failed, false)) {
    for (Pass* pass : queue.seat_waiting()) {
      if (find_worker(*pass)) continue;
      abandon(*pass);
      has_failed = true;  // Its core is free again, and no worker will look at those still in line.
    }
  }
}

bool Scheduler::find_worker(Pass& pass) {
  if (!has_watcher_) has_watcher_ = start_thread("pyinterp-watch", [this] { watch(); });
  if (!has_watcher_) return false;
  if (idle_workers_ == unclaimed_.size()) {
    if (!start_thread("pyinterp-pass", [this] { work(); })) return false;
    ++idle_workers_;
  }
  unclaimed_.push_back(&pass);
  pass_offered_.notify_one();
  return true;
}

// Its requests finish on their own threads.
void Scheduler::abandon(Pass& pass) {
  while (!pass.seated.empty()) give_back(*pass.seated.back(), &pass);
  pass.queue.end(pass);
}

// The request may be gone as soon as the lock is released.
void Scheduler::give_back(Request& request, Pass* pass) {
  if (pass) pass->remove(request);
  request.is_back = true;
  request.changed.notify_one();
}

// Workers

void Scheduler::work() {
  Worker worker;
  reset_float_mode();  // It has that of the thread that started it.
  std::unique_lock lock(mutex_);
  while (true) {
    pass_offered_.wait(lock, [&] { return !unclaimed_.empty(); });
    --idle_workers_;
    worker.pass = unclaimed_.front();
    unclaimed_.pop_front();
    busy_workers_.push_back(&worker);
    if (watcher_is_asleep_) worker_started_.notify_one();

    if (!drive(worker, lock)) {
      // It stalled, and may have lost its priority, so the thread ends here.
      give_back(*worker.request, nullptr);
      return;
    }
    std::erase(busy_workers_, &worker);
    Queue& queue = worker.pass->queue;
    queue.end(*worker.pass);
    ++idle_workers_;
    seat_waiting(queue);
    if (idle_workers_ > unclaimed_.size() + usable_cores()) {
      --idle_workers_;
      return;
    }
  }
}

// Steps the pass until nobody is left in it. Returns false if the watcher took it away. The lock is
// held on entry and on return.
bool Scheduler::drive(Worker& worker, std::unique_lock<std::mutex>& lock) {
  Pass& pass = *worker.pass;
  const UsingCore core;
  while (!pass.seated.empty()) {
    pass.members.insert(pass.members.end(), pass.arrivals.begin(), pass.arrivals.end());
    pass.arrivals.clear();
    pass.has_arrivals = false;
    lock.unlock();
    const Pause pause = step(worker);
    lock.lock();
    if (pause == Pause::Taken) return false;
    if (pause == Pause::Leaving) give_back(*worker.request, &pass);
  }
  return true;
}

// Steps the pass until something needs the lock.
Scheduler::Pause Scheduler::step(Worker& worker) {
  Pass& pass = *worker.pass;
  while (true) {
    while (Request* request = pass.next_to_advance()) {
      if (!advance(worker, *request)) return Pause::Taken;
      if (request->is_over() || request->holds_up_others()) return Pause::Leaving;
      if (!suits_a_pass(*request->run.matmul())) return Pause::Leaving;
    }
    if (pass.has_arrivals) return Pause::Arrival;
    pass.multiply();
  }
}

bool Scheduler::advance(Worker& worker, Request& request) {
  worker.request = &request;
  uint64_t stretch = worker.stretch.load(std::memory_order_relaxed) + 1;
  worker.stretch.store(stretch, std::memory_order_release);
  request.act([&](ThreadState& thread) { request.advance(thread); });
  reset_float_mode();
  if (worker.stretch.compare_exchange_strong(stretch, stretch + 1)) return true;
  request.stalled = true;
  return false;
}

// The watcher

void Scheduler::watch() {
  std::unique_lock lock(mutex_);
  while (true) {
    watcher_is_asleep_ = true;
    worker_started_.wait(lock, [&] { return !busy_workers_.empty(); });
    watcher_is_asleep_ = false;
    lock.unlock();
    std::this_thread::sleep_for(kTimeBetweenLooks);
    lock.lock();
    for (Worker* worker : std::vector(busy_workers_)) {
      uint64_t stretch = worker->stretch.load();
      worker->looks = stretch == worker->stretch_seen ? worker->looks + 1 : 1;
      worker->stretch_seen = stretch;
      const bool is_stalled = stretch % 2 == 1 && worker->looks >= kLooksUntilStalled;
      if (is_stalled && worker->stretch.compare_exchange_strong(stretch, Worker::kTaken)) {
        take_pass_from(*worker);
      }
    }
  }
}

void Scheduler::take_pass_from(Worker& worker) {
  std::erase(busy_workers_, &worker);
  Pass& pass = *worker.pass;
  Queue& queue = pass.queue;
  pass.remove(*worker.request);
  const bool is_in_handler = worker.request->is_in_handler();
  if (is_in_handler) make_way_for(queue.sharers - 1, worker.thread);

  // The request may never return, and each other one of its tenant would stall the pass in turn.
  const Context& tenant = *worker.request->caller.context;
  records_[tenant.id] = {is_in_handler ? Record::LongHandlers : Record::Slow, profile_clock()};
  for (Request* request : std::vector(pass.seated)) {
    if (request->caller.context == &tenant) give_back(*request, &pass);
  }
  for (Request* request : queue.withdraw_all_of(tenant)) give_back(*request, nullptr);

  if (!pass.seated.empty() && find_worker(pass)) return;
  abandon(pass);
  seat_waiting(queue);
}

}  // namespace pyinterp::graph
