// Runs Python in a C++ program, on many interpreters that each have their own GIL and overrides.
// Link pyinterp::deploy. Nothing here holds a GIL between calls.
#pragma once

#include <chrono>
#include <functional>
#include <optional>

#include "pyinterp/factories.h"
#include "pyinterp/program.h"
#include "pyinterp/value.h"

namespace pyinterp::deploy {

namespace detail {
class Pool;
struct Slot;
struct Lease;
struct Held;
class Replicas;
class Setup;
}  // namespace detail

/// How long to wait for an interpreter, such as `100ms`. Empty means for ever.
using Timeout = std::optional<std::chrono::duration<double>>;

/// No interpreter became free in time.
class TimeoutError : public Error {
 public:
  explicit TimeoutError(std::string message) : Error(ErrorKind::Interpreter, std::move(message)) {}
};

/// An exception from Python, SystemExit included. It is plain data: any thread may keep it.
class PythonException : public Error {
 public:
  PythonException(std::string type, std::string message, std::string traceback);
  /// The name of its class, such as "ValueError".
  const std::string& type() const { return type_; }
  const std::string& message() const { return text_; }
  /// As Python prints it.
  const std::string& traceback() const { return traceback_; }

 private:
  std::string type_, text_, traceback_;
};

class Argument;
using Arguments = std::vector<Argument>;
using Keywords = std::vector<std::pair<std::string, Argument>>;

/// A Python object, usable until its session ends. Any thread may destroy it at any time, and it is
/// released at the latest when its interpreter closes.
class Obj {
 public:
  Obj() = default;

  Obj attr(std::string_view name) const;
  bool has_attr(std::string_view name) const;
  void set_attr(std::string_view name, const Argument& value) const;
  /// `object[key]`
  Obj operator[](const Argument& key) const;
  /// `function({x, 2}, {{"dim", -1}})`
  Obj operator()(const Arguments& args = {}, const Keywords& kwargs = {}) const;

  /// These two share tensors' memory, and their results outlive the session.
  Value to_value() const;
  Tensor to_tensor() const;
  /// `str(object)`
  std::string str() const;

 private:
  friend struct detail::Lease;
  std::shared_ptr<const detail::Held> held_;
};

/// An Obj, or anything that makes a Value: a Tensor, a number, a string.
class Argument {
 public:
  Argument(Obj object) : object_(std::move(object)) {}
  template <std::convertible_to<Value> T>
  Argument(T&& value) : value_(std::forward<T>(value)) {}

 private:
  friend struct detail::Lease;
  Value value_;
  std::optional<Obj> object_;
};

class InterpreterSession;

/// An object that each interpreter rebuilds on first use, over one copy of its tensors.
/// Every method may be called from any thread.
class ReplicatedObj {
 public:
  /// Calls it on a free interpreter of the manager that it came from.
  Value operator()(const Arguments& args = {}, const Keywords& kwargs = {},
                   Timeout timeout = {}) const;

 private:
  friend class InterpreterManager;
  friend class InterpreterSession;
  explicit ReplicatedObj(std::shared_ptr<detail::Replicas> replicas)
      : replicas_(std::move(replicas)) {}
  std::shared_ptr<detail::Replicas> replicas_;
};

/// The sole use of one interpreter, until it is destroyed. Sessions may move between threads, and
/// end in any order.
class InterpreterSession {
 public:
  InterpreterSession(InterpreterSession&&) = default;
  InterpreterSession& operator=(InterpreterSession&& other) noexcept;
  ~InterpreterSession();

  const std::string& interpreter_name() const;

  Obj import(std::string_view module) const;
  /// A module's attribute, which may be dotted: `global("os", "path.join")`.
  Obj global(std::string_view module, std::string_view name) const;
  /// These three run in the interpreter's `__main__`, which outlasts the session.
  void exec(std::string_view source) const;
  Obj eval(std::string_view expression) const;
  void run_path(const std::string& path) const;

  Obj from_value(const Value& value) const;
  /// This interpreter's replica.
  Obj from_movable(const ReplicatedObj& object) const;
  /// Takes a snapshot of an object for all interpreters. Its tensors are shared, not copied.
  ReplicatedObj create_movable(const Obj& object) const;

  /// Calls "aten::add" or "aten::add.Tensor" as this interpreter's Python code would.
  Value call_operator(std::string_view name, const Arguments& args = {},
                      const Keywords& kwargs = {}) const;
  /// Runs C++ code as this interpreter, so that each `Op` that it calls meets the overrides.
  void run(const std::function<void()>& body) const;

 private:
  friend class Interpreter;
  friend class InterpreterManager;
  explicit InterpreterSession(std::shared_ptr<detail::Lease> lease) : lease_(std::move(lease)) {}
  detail::Lease& lease() const;
  std::shared_ptr<detail::Lease> lease_;
};

/// A handle on one of a manager's interpreters.
class Interpreter {
 public:
  /// CPython's id for it, which is never used again.
  int64_t id() const;
  const std::string& name() const;
  /// Waits in turn for this interpreter.
  InterpreterSession acquire_session(Timeout timeout = {}) const;
  /// Raises KeyboardInterrupt in the call that is running there, if any. Returns at once.
  void interrupt() const;

 private:
  friend class InterpreterManager;
  Interpreter(std::shared_ptr<detail::Pool> pool, std::shared_ptr<detail::Slot> slot)
      : pool_(std::move(pool)), slot_(std::move(slot)) {}
  std::shared_ptr<detail::Pool> pool_;
  std::shared_ptr<detail::Slot> slot_;
};

/// What a manager's interpreters can import, beyond the environment that holds pyinterp.
struct Environment {
  /// Searched in order, before the virtual environment.
  std::vector<std::string> import_paths = {};
  std::string virtual_env = {};
};

/// A pool of interpreters. The first one starts Python, unless the process runs it already.
/// Every method may be called from any thread.
class InterpreterManager {
 public:
  explicit InterpreterManager(int count = 2, const Environment& environment = {});
  InterpreterManager(const InterpreterManager&) = delete;
  /// Interrupts running calls and closes the interpreters. Sessions that remain throw when used.
  ~InterpreterManager();

  /// A session on a free interpreter. Callers that must wait are served in order of arrival.
  InterpreterSession acquire_one(Timeout timeout = {});
  /// A session on the process's main interpreter, the only one that can import NumPy. It is not
  /// exclusive, and the manager's import settings do not apply to it.
  InterpreterSession acquire_main();

  size_t size() const;
  /// How many callers are waiting for an interpreter.
  size_t waiting() const;
  Interpreter at(size_t index) const;
  std::vector<Interpreter> all_instances() const;
  Interpreter add_interpreter(std::optional<std::string> name = {});
  /// Waits in turn for the interpreter, and closes it.
  void remove_interpreter(const Interpreter& interpreter, Timeout timeout = {});

  /// These three apply to present and future interpreters. Later calls take precedence.
  void register_module_source(std::string_view name, std::string_view source);
  void add_import_path(const std::string& folder);
  void add_virtual_env(const std::string& folder);

  /// Loads a .pt2 file, or a .py file that defines `load()` and `forward(weights, ...)`, once.
  ReplicatedObj load_model(const std::string& path);
  /// Loads a .pt2 file, to call from C++ or to instantiate. Inside `InterpreterSession::run`, it
  /// and its instances meet that interpreter's overrides.
  Ref<Program> load_program(const std::string& path);

 private:
  std::shared_ptr<detail::Pool> pool_;
  std::unique_ptr<detail::Setup> setup_;
};

}  // namespace pyinterp::deploy
