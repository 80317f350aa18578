// One CPython interpreter, as the rest of pyinterp knows it.
#pragma once

#include <chrono>
#include <condition_variable>
#include <mutex>
#include <unordered_map>

#include "dispatch/context.h"
#include "runtime/py_ref.h"

namespace pyinterp {

/// Converts between one interpreter's objects and plain data. pyinterp._C supplies it. Every
/// method needs that interpreter's GIL.
class Bridge {
 public:
  virtual ~Bridge() = default;
  /// Anything that can cross. Tensors stay shared; what has no Value of its own is pickled.
  virtual Value pack(PyObject* object) = 0;
  virtual PyRef unpack(const Value& value) = 0;
  /// The tensor of a pyinterp.Tensor; undefined for any other object.
  virtual Tensor tensor_of(PyObject* object) = 0;
  /// Sets the Python exception for the C++ exception that is being handled.
  virtual void raise_current() noexcept = 0;
};

class Interpreter : public std::enable_shared_from_this<Interpreter> {
 public:
  /// How many interpreters made by `create` may be alive at once.
  static constexpr int kLimit = 1024;
  using Seconds = std::chrono::duration<double>;

  /// A new interpreter with its own GIL, the main one's sys.path, and pyinterp imported. It lives
  /// until it is closed. Any thread may call this, with or without a GIL.
  static std::shared_ptr<Interpreter> create(std::optional<std::string> name);
  static Interpreter& main();
  /// The interpreter whose GIL this thread holds, whoever made it.
  static Interpreter& current();
  /// The same, but null if the thread holds no GIL or the interpreter has never used pyinterp.
  static Interpreter* attached();
  /// Those made by `create` that have not finished closing.
  static std::vector<std::shared_ptr<Interpreter>> created();

  Interpreter(PyInterpreterState* state, std::string name, bool ours);

  /// CPython's id, which unlike its address is never used again.
  int64_t id() const { return id_; }
  Context& context() { return context_; }
  bool is_open() const { return phase_ == Phase::Open; }
  bool is_attached() const {
    const PyThreadState* thread = PyThreadState_GetUnchecked();
    return thread && thread->interp == state_ && PyInterpreterState_GetID(thread->interp) == id_;
  }
  /// Null until pyinterp is imported there.
  Bridge* bridge() const { return bridge_.get(); }
  void set_bridge(std::unique_ptr<Bridge> bridge) { bridge_ = std::move(bridge); }

  /// Runs `function(data)` under this interpreter's GIL: now if the thread holds it, else when the
  /// interpreter next runs. Once it has ended, nothing runs and the data leaks, which keeps memory
  /// that it lent valid.
  void release(void (*function)(void*), void* data) noexcept;
  /// Runs what `release` has queued. Needs the GIL.
  void run_releases() {
    if (has_releases_.load(std::memory_order_relaxed)) [[unlikely]]
      drain_releases();
  }

  /// Raises KeyboardInterrupt in the calls that are running now, or in one thread's. Never blocks.
  /// False if there was no such call.
  bool interrupt(std::optional<unsigned long> thread_id = std::nullopt);
  /// Holds interrupts back from this thread's call for a scope, but for a few seconds at most.
  class Undisturbed {
   public:
    explicit Undisturbed(Interpreter& interpreter);
    Undisturbed(const Undisturbed&) = delete;
    ~Undisturbed();

   private:
    void spare_until(std::chrono::steady_clock::time_point time);
    Interpreter& interpreter_;
  };
  /// Refuses new entries, and starts to interrupt, drain and destroy the interpreter.
  void begin_close();
  /// Begins to close, and waits. After false it is set aside, and is destroyed if it ever stops.
  bool close(Seconds timeout);
  /// Throws if this thread is inside the interpreter, where `close` would wait for itself.
  void check_outside() const;
  /// The interpreter's atexit hook: drops its registrations. The main one's first closes all that
  /// `create` made. Needs the GIL.
  void at_exit();

 private:
  friend class Entry;
  friend struct VisitedInterpreters;
  friend class InterpreterList;
  enum class Phase { Open, Closing, Closed, Abandoned };

  /// One thread's cached way in.
  struct Seat {
    PyThreadState* state = nullptr;
    bool running = false;
    bool stop = false;
    std::chrono::steady_clock::time_point spared_until;
  };
  struct Release {
    void (*function)(void*);
    void* data;
  };

  void queue_release(Release release, std::unique_lock<std::mutex> lock);
  void drain_releases();
  void start_interrupter();
  void run_interrupter();
  std::vector<unsigned long> own_threads();
  void wait_for_own_threads();
  void run_closer();
  static void close_all();
  bool abandon();
  static void delete_thread_state(void* state);

  PyInterpreterState* const state_;
  const int64_t id_;
  const bool ours_;
  Context context_;
  std::unique_ptr<Bridge> bridge_;
  std::atomic<bool> has_releases_{false};
  std::atomic<Phase> phase_{Phase::Open};

  // Nobody waits for a GIL while holding this mutex.
  alignas(64) std::mutex mutex_;
  std::condition_variable changed_;
  std::unordered_map<unsigned long, Seat> seats_;  // By thread id.
  int entries_ = 0;
  std::vector<Release> releases_;
  bool takes_releases_ = true;
  bool interrupter_running_ = false;
  bool threads_gone_ = false;
  bool running_atexit_ = false;
  bool parked_ = false;
  unsigned long closer_ = 0;
};

}  // namespace pyinterp
