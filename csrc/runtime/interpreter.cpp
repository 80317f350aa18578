// Makes interpreters, adopts those that others made, and releases objects in them.
#include "runtime/interpreter.h"

#include "core/reserve.h"
#include "dispatch/registry.h"
#include "runtime/allocators.h"
#include "runtime/entry.h"
#include "runtime/interpreter_list.h"
#include "runtime/numpy_loops.h"
#include "runtime/python_error.h"
#include "runtime/tracemalloc.h"

namespace pyinterp {
namespace {

constexpr const char* kCapsule = "pyinterp.interpreter";
constexpr size_t kInterpreterBytes = 8 << 20;

// Set while `create` runs, since start-up code such as sitecustomize may import pyinterp.
thread_local const std::optional<std::string>* being_created = nullptr;

std::vector<std::string> read_sys_path() {
  const PyRef path = PyRef::take(PySequence_Tuple(import_module("sys").attr("path").get()));
  std::vector<std::string> folders;
  for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(path.get()); ++i) {
    PyObject* folder = PyTuple_GET_ITEM(path.get(), i);
    if (!PyUnicode_Check(folder)) continue;
    folders.push_back(path_bytes(folder));
  }
  return folders;
}

void write_sys_path(const std::vector<std::string>& folders) {
  const PyRef path = PyRef::take(PyList_New(0));
  for (const std::string& folder : folders) {
    ok(PyList_Append(path.get(), PyRef::take(PyUnicode_DecodeFSDefault(folder.c_str())).get()));
  }
  ok(PySys_SetObject("path", path.get()));
}

// Called with the main interpreter's GIL, which CPython gives up while the new one starts.
std::shared_ptr<Interpreter> start(const std::optional<std::string>& name) {
  const PyInterpreterConfig config = {.use_main_obmalloc = 0,
                                      .allow_fork = 0,
                                      .allow_exec = 0,
                                      .allow_threads = 1,
                                      .allow_daemon_threads = 0,
                                      .check_multi_interp_extensions = 1,
                                      .gil = PyInterpreterConfig_OWN_GIL};
  PyThreadState* const creator = PyThreadState_Get();
  PyThreadState* first = nullptr;
  being_created = &name;
  const PyStatus status = Py_NewInterpreterFromConfig(&first, &config);
  const auto interpreter = first ? Interpreter::current().shared_from_this() : nullptr;
  being_created = nullptr;
  PYINTERP_CHECK_AS(Interpreter, interpreter, "cannot create an interpreter: ",
                    status.err_msg ? status.err_msg : "CPython gave no reason");
  PyThreadState_Clear(first);
  PyThreadState_Swap(creator);
  PyThreadState_Delete(first);
  return interpreter;
}

}  // namespace

Interpreter::Interpreter(PyInterpreterState* state, std::string name, bool ours)
    : state_(state), id_(PyInterpreterState_GetID(state)), ours_(ours), context_(std::move(name)) {}

Interpreter& Interpreter::main() {
  static Interpreter& main = *InterpreterList::instance().add(
      std::make_shared<Interpreter>(PyInterpreterState_Main(), "main", false));
  return main;
}

Interpreter& Interpreter::current() {
  if (Interpreter* known = attached()) return *known;
  PyInterpreterState* state = PyInterpreterState_Get();
  if (state == PyInterpreterState_Main()) return main();

  const std::string number = std::to_string(PyInterpreterState_GetID(state));
  const bool ours = being_created != nullptr;
  const std::string name = ours ? being_created->value_or(number) : number;
  const auto made = std::make_shared<Interpreter>(state, name, ours);
  Interpreter& interpreter = *InterpreterList::instance().add(made);
  if (&interpreter != made.get()) return interpreter;

  // The interpreter's dict is cleared last, even when m_free is skipped.
  const auto ended = [](PyObject* capsule) {
    auto& self = *static_cast<Interpreter*>(PyCapsule_GetPointer(capsule, kCapsule));
    self.at_exit();
    // A closer keeps it listed until CPython has finished, so that exit waits for that.
    if (!self.threads_gone_) InterpreterList::instance().remove(self);
  };
  const PyRef capsule = PyRef::take(PyCapsule_New(&interpreter, kCapsule, ended));
  ok(PyDict_SetItemString(PyInterpreterState_GetDict(state), kCapsule, capsule.get()));
  return interpreter;
}

std::vector<std::shared_ptr<Interpreter>> Interpreter::created() {
  return InterpreterList::instance().created();
}

std::shared_ptr<Interpreter> Interpreter::create(std::optional<std::string> name) {
  const InterpreterList::Reservation place;
  const Entry in_main(main());
  stop_tracemalloc();
  back_allocators_with_reserve();
  require_memory(kInterpreterBytes, "a new interpreter");
  load_numpy_loops();
  const std::vector<std::string> path = read_sys_path();
  const std::shared_ptr<Interpreter> interpreter = start(name);
  try {
    const Entry inside(*interpreter);
    try {
      write_sys_path(path);
      protect_imports();
      import_module("pyinterp");
    } catch (const PythonError& error) {
      throw error.to_data();
    }
  } catch (...) {
    interpreter->close(Seconds(5));
    throw;
  }
  return interpreter;
}

void Interpreter::release(void (*function)(void*), void* data) noexcept {
  if (is_attached()) return function(data);
  if (phase_ == Phase::Abandoned) return;
  std::unique_lock lock(mutex_);
  if (takes_releases_) queue_release({function, data}, std::move(lock));
}

void Interpreter::queue_release(Release release, std::unique_lock<std::mutex> lock) {
  releases_.push_back(release);
  const bool first = !has_releases_.exchange(true);
  lock.unlock();  // Adding a pending call may wait for a GIL.
  // The main interpreter may never call pyinterp again, and its objects can be large arrays.
  if (first && id_ == 0) {
    const auto run = [](void*) {
      main().run_releases();
      return 0;
    };
    Py_AddPendingCall(run, nullptr);
  }
}

void Interpreter::drain_releases() {
  std::vector<Release> batch;
  {
    const std::lock_guard lock(mutex_);
    batch.swap(releases_);
    has_releases_ = false;
  }
  for (const Release& release : batch) release.function(release.data);
}

void Interpreter::delete_thread_state(void* state) {
  PyThreadState_Clear(static_cast<PyThreadState*>(state));
  PyThreadState_Delete(static_cast<PyThreadState*>(state));
}

void Interpreter::at_exit() {
  if (id_ == 0) close_all();
  {
    const std::lock_guard lock(mutex_);
    if (phase_ == Phase::Open) phase_ = Phase::Closing;
    takes_releases_ = false;
  }
  drain_releases();
  close_context(context_);
}

}  // namespace pyinterp
