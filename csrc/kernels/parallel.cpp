#include "kernels/parallel.h"

#include <pthread.h>

#include <algorithm>
#include <cfenv>
#include <chrono>
#include <condition_variable>
#include <csignal>
#include <mutex>
#include <thread>

#include "core/machine.h"
#include "core/reserve.h"
#include "dispatch/thread_state.h"

namespace pyinterp {
namespace {

/// About 10 microseconds. A helper costs more than it saves on less.
constexpr int64_t kWorkPerThread = 1 << 18;
/// A model's next kernel usually comes within this time, and waking a thread takes as long.
constexpr std::chrono::microseconds kSpinTime{150};

/// The threads inside a UsingCore, and the helpers that are working.
alignas(64) constinit std::atomic<int> cores_in_use{0};
constinit thread_local int using_core_depth = 0;
constinit thread_local bool inside_piece = false;
constinit thread_local bool retiring = false;
constinit thread_local int shared_limit = 0;

int free_cores() { return usable_cores() - cores_in_use.load(std::memory_order_relaxed); }

/// Returns whether `done()` came true within the spin time.
template <class Done>
bool spin_until(Done done) {
  const auto deadline = std::chrono::steady_clock::now() + kSpinTime;
  while (!done()) {
    if (std::chrono::steady_clock::now() > deadline) return false;
#ifdef __x86_64__
    __builtin_ia32_pause();
#endif
  }
  return true;
}

/// The pool's lock is held for nanoseconds, and a thread that slept for it would take microseconds.
void lock_without_sleeping(std::unique_lock<std::mutex>& lock) {
  if (!lock.try_lock() && !spin_until([&] { return lock.try_lock(); })) lock.lock();
}

/// One call of parallel_for. It lives on its caller's stack, which waits for the helpers to leave.
struct ParallelLoop {
  int64_t pieces;
  void (*run)(const void*, int64_t);
  const void* body;
  int most_helpers;
  /// Helpers take the caller's rounding and flushing of subnormals, or its bits would differ.
  std::fenv_t environment = {};
  std::atomic<int64_t> next{0};
  std::atomic<int> helpers{0};
  std::atomic_flag failed = {};
  std::exception_ptr error = nullptr;

  bool wants_help() const { return next < pieces && helpers < most_helpers; }

  /// Returns false if no piece was left.
  bool run_one() noexcept {
    const int64_t piece = next.fetch_add(1, std::memory_order_relaxed);
    if (piece >= pieces) return false;
    inside_piece = true;
    try {
      run(body, piece);
    } catch (...) {
      if (!failed.test_and_set()) error = std::current_exception();
      next = pieces;
    }
    inside_piece = false;
    return true;
  }
};

class Pool {
 public:
  void run(ParallelLoop& loop) {
    offer(loop);
    while (loop.run_one()) {
    }
    std::unique_lock lock(mutex_, std::defer_lock);
    lock_without_sleeping(lock);
    std::erase(loops_, &loop);
    lock.unlock();
    const auto alone = [&] { return loop.helpers == 0; };
    if (spin_until(alone)) return;
    --cores_in_use;  // A helper may be stuck in a handler for good.
    lock.lock();
    helper_left_.wait(lock, alone);
    ++cores_in_use;
  }

  std::atomic<int64_t> helped_pieces{0};

 private:
  void offer(ParallelLoop& loop) {
    std::unique_lock lock(mutex_, std::defer_lock);
    lock_without_sleeping(lock);
    loops_.push_back(&loop);
    const int missing = std::min(loop.most_helpers - idle_, usable_cores() - 1 - threads_);
    for (int i = 0; i < missing; ++i) start_helper();
    const int awake = idle_ - asleep_;
    lock.unlock();
    ++offers_;
    for (int i = awake; i < loop.most_helpers; ++i) offered_.notify_one();
  }

  void start_helper() {
    // The new thread inherits the mask. Signals are for the threads that can act on them.
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    const auto main = [](void* pool) -> void* {
      prepare_to_throw();
      static_cast<Pool*>(pool)->serve();
      return nullptr;
    };
    pthread_t thread;
    // Under a limit on threads this fails, and callers do their own work.
    if (pthread_create(&thread, nullptr, main, this) == 0) {
      pthread_setname_np(thread, "pyinterp-helper");
      pthread_detach(thread);
      ++threads_;
      ++idle_;
    }
    pthread_sigmask(SIG_SETMASK, &before, nullptr);
  }

  void serve() {
    std::unique_lock lock(mutex_);
    uint64_t seen = offers_;
    while (!retiring) {
      const auto loop = std::ranges::find_if(loops_, &ParallelLoop::wants_help);
      if (loop != loops_.end() && free_cores() > 0) {
        help(**loop, lock);
      } else {
        wait_for_offer(seen, lock);
        seen = offers_;
      }
    }
    --threads_;
    --idle_;
  }

  void help(ParallelLoop& loop, std::unique_lock<std::mutex>& lock) {
    --idle_;
    ++loop.helpers;
    ++cores_in_use;
    lock.unlock();
    std::fesetenv(&loop.environment);
    int64_t done = 0;
    while (free_cores() >= 0 && loop.run_one()) ++done;
    helped_pieces += done;
    --cores_in_use;
    lock_without_sleeping(lock);
    ++idle_;
    --loop.helpers;  // The loop may be gone from here on.
    helper_left_.notify_all();
  }

  void wait_for_offer(uint64_t seen, std::unique_lock<std::mutex>& lock) {
    const auto offered = [&] { return offers_ != seen; };
    lock.unlock();
    spin_until([&] { return offered() || free_cores() <= 0; });
    lock_without_sleeping(lock);
    // An offer that is listed but not yet counted found this thread awake, and will not wake it.
    if (offered()) return;
    if (free_cores() > 0 && std::ranges::any_of(loops_, &ParallelLoop::wants_help)) return;
    ++asleep_;
    offered_.wait(lock);
    --asleep_;
  }

  std::mutex mutex_;
  std::condition_variable offered_, helper_left_;
  std::vector<ParallelLoop*> loops_;
  int threads_ = 0;
  int idle_ = 0;  ///< Those on no loop: spinning, or asleep.
  int asleep_ = 0;
  /// Spinning helpers watch this, and so stay off the mutex.
  alignas(64) std::atomic<uint64_t> offers_{0};
};

// It is never destroyed, since helpers wait on it until the process ends.
Pool* pool = new Pool;

// A forked child has no helpers, and the old pool's mutex may be locked there for good.
[[maybe_unused]] const int restarts_in_child = pthread_atfork(nullptr, nullptr, [] {
  pool = new Pool;
  cores_in_use = using_core_depth > 0 ? 1 : 0;
});

const int threads_from_environment = [] {
  const char* text = std::getenv("OMP_NUM_THREADS");
  return text ? std::atoi(text) : 0;
}();

}  // namespace

UsingCore::UsingCore() {
  if (using_core_depth++ == 0) ++cores_in_use;
}

UsingCore::~UsingCore() {
  if (--using_core_depth == 0) --cores_in_use;
}

int thread_limit() {
  const int own = calling_thread().context->thread_limit.load(std::memory_order_relaxed);
  if (own > 0) return own;
  return threads_from_environment > 0 ? threads_from_environment : usable_cores();
}

void set_thread_limit(int threads) {
  PYINTERP_CHECK_AS(Value, threads > 0, "the number of threads must be positive, got ", threads);
  calling_thread().context->thread_limit = threads;
}

SharedThreadLimit::SharedThreadLimit(int threads) { shared_limit = threads; }
SharedThreadLimit::~SharedThreadLimit() { shared_limit = 0; }

void retire_helper() { retiring = true; }

int threads_for(int64_t work) {
  if (work < 2 * kWorkPerThread || inside_piece) return 1;
  const int available = free_cores() + (using_core_depth > 0 ? 1 : 0);
  const int limit = shared_limit > 0 ? shared_limit : thread_limit();
  const int64_t threads = std::min<int64_t>({work / kWorkPerThread, available, limit});
  return std::max(1, static_cast<int>(threads));
}

int64_t helped_piece_count() { return pool->helped_pieces; }

void detail::run_pieces(int64_t pieces, int64_t work, void (*run)(const void*, int64_t),
                        const void* body) {
  std::optional<UsingCore> core;
  if (work >= 2 * kWorkPerThread && !inside_piece) core.emplace();
  const int64_t threads = std::min<int64_t>(threads_for(work), pieces);
  if (threads <= 1) {
    for (int64_t piece = 0; piece < pieces; ++piece) run(body, piece);
    return;
  }
  ParallelLoop loop{pieces, run, body, static_cast<int>(threads) - 1};
  std::fegetenv(&loop.environment);
  pool->run(loop);
  if (loop.error) std::rethrow_exception(loop.error);
}

}  // namespace pyinterp
