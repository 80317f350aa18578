// One CPython interpreter, as the rest of pyinterp knows it. Its phases, and the threads that move
// it between them, are drawn in docs/internals/runtime.md.
#pragma once

#include <chrono>
#include <condition_variable>
#include <mutex>
#include <unordered_map>
#include <unordered_set>

#include "dispatch/context.h"
#include "runtime/py_ref.h"

namespace pyinterp {

class ProxyThread;
class PythonRequest;

/// Converts between one interpreter's objects and plain data. pyinterp._C supplies it. Every
/// method needs that interpreter's GIL.
class Bridge {
 public:
  virtual ~Bridge() = default;
  /// Anything that can cross. Tensors stay shared; what has no Value of its own is pickled.
  virtual Value pack(PyObject* object) = 0;
  /// The same, for a value that only `unpack` will read. An object that appears many times in it
  /// crosses once.
  virtual Value pack_for_python(PyObject* object) = 0;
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
  /// Holds interrupts back from this thread's call for a scope, but none for over two seconds.
  /// Needs the GIL.
  class Undisturbed {
   public:
    explicit Undisturbed(Interpreter& interpreter);
    Undisturbed(const Undisturbed&) = delete;
    ~Undisturbed();

   private:
    Interpreter& interpreter_;
    bool counted_ = false;
  };
  /// Stops one request, and no other that its threads go on to. True if it was running Python.
  bool interrupt(PythonRequest& request);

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
  friend class HomeRef;
  friend class InterpreterList;
  friend class ProxyThread;
  friend class PythonRequest;
  friend struct VisitedInterpreters;
  using Clock = std::chrono::steady_clock;
  enum class Phase { Open, Closing, Closed, Abandoned };

  /// How long code has to finish on its own between one interrupt and the next, while closing.
  static constexpr std::chrono::milliseconds kGrace{100};

  /// One outside thread's cached way in.
  struct Visitor {
    /// Null until the thread has first got the GIL.
    PyThreadState* state = nullptr;
    /// The thread's entries. They nest when an extension releases the GIL by itself, and then
    /// calls an operator that has a Python handler.
    int calls = 0;
    /// The request that the thread is working for.
    PythonRequest* acting_for = nullptr;
    /// When an interrupt was asked for that has not been raised yet.
    std::optional<Clock::time_point> stop_asked;
    /// How many Undisturbed scopes the thread is in.
    int undisturbed = 0;

    bool is_running() const { return calls > 0; }
    void ask_to_stop() {
      if (!stop_asked) stop_asked = Clock::now();
    }
    bool is_due_an_interrupt() const;
  };
  struct Release {
    void (*function)(void*);
    void* data;
  };

  // interpreter.cpp
  void queue_release(Release release, std::unique_lock<std::mutex> lock);
  void drain_releases();
  static void delete_thread_state(void* state);
  // home_ref.cpp
  void release_held_objects();
  // python_request.cpp
  void clear_requests();
  // interrupt.cpp. The first three need the mutex.
  Visitor* own_visitor();
  bool needs_interrupter() const;
  void start_interrupter();
  void run_interrupter();
  void send_interrupts(Phase phase, const std::vector<unsigned long>& own_threads);
  static void protect_imports();
  // close.cpp
  void mark_closing();
  std::vector<unsigned long> own_threads();
  void wait_for_own_threads();
  void run_closer();
  bool abandon();
  bool close_without_threads();
  static void close_all();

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
  std::unordered_map<unsigned long, Visitor> visitors_;  // By thread id.
  int entries_ = 0;  // Those of all visitors, and of the runtime's own threads.
  std::unordered_set<PythonRequest*> requests_;
  std::vector<std::shared_ptr<ProxyThread>> spare_proxies_;
  std::list<PyObject*> held_objects_;  // Each HomeRef's, or null once that has been released.
  std::vector<Release> releases_;
  bool takes_releases_ = true;
  bool interrupter_running_ = false;
  bool threads_gone_ = false;  // The closer has seen every call and thread end.
  bool running_atexit_ = false;
  bool parked_ = false;  // The threads of an abandoned interpreter have been told to stop for good.
  unsigned long closer_ = 0;  // The closer's thread id.
};

}  // namespace pyinterp
