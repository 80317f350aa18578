#include "python/scopes.h"

#include "python/constants.h"
#include "python/overload.h"
#include "python/undoable.h"

namespace pyinterp::python {
namespace {

struct ScopeList {
  std::vector<OpenScope> open;
  uint64_t entered = 0;
};

// It is kept in the thread state's dict, so that it ends with the thread or the interpreter.
ScopeList& scope_list(State& state) {
  PyObject* dict = PyThreadState_GetDict();
  PyObject* found;
  ok(PyDict_GetItemRef(dict, state.objects.scopes_key, &found));
  PyRef capsule = PyRef::adopt(found);
  if (!capsule) {
    const auto destroy = [](PyObject* dying) {
      delete static_cast<ScopeList*>(PyCapsule_GetPointer(dying, nullptr));
    };
    capsule = PyRef::take(PyCapsule_New(new ScopeList, nullptr, destroy));
    ok(PyDict_SetItem(dict, state.objects.scopes_key, capsule.get()));
  }
  return *static_cast<ScopeList*>(PyCapsule_GetPointer(capsule.get(), nullptr));
}

void leave_at(ThreadState& thread, ScopeList& list, size_t index) {
  const OpenScope scope = std::move(list.open[index]);
  list.open.erase(list.open.begin() + static_cast<ptrdiff_t>(index));
  thread.open_scopes = list.open.size();
  scope.leave(thread, scope.owner.get());
}

// Leaves the newest block of `owner` whose serial is above `after`. False if there is none.
bool leave_newest(State& state, PyObject* owner, uint64_t after) {
  ScopeList& list = scope_list(state);
  for (size_t i = list.open.size(); i-- > 0 && list.open[i].serial > after;) {
    if (list.open[i].owner.get() != owner) continue;
    leave_at(own_thread(state), list, i);
    return true;
  }
  return false;
}

void leave_down_to(ThreadState& thread, size_t keep) noexcept {
  clean_up([&](State& state) {
    ScopeList& list = scope_list(state);
    while (list.open.size() > keep) leave_at(thread, list, list.open.size() - 1);
    thread.open_scopes = list.open.size();
  });
}

// `_C.exit_scope` has no owner, and gives a bound one when it is looked up on an object.
struct Exit {
  PyObject_HEAD vectorcallfunc vectorcall;
  PyObject* owner;
  const ThreadState* thread;
  /// How many blocks that thread had entered when this was bound.
  uint64_t entered_before;
  bool called;
};

// Whether leave_scopes has already left the block that `exit` was bound for.
bool was_left_early(State& state, const Exit& exit) {
  return exit.thread == &own_thread(state) && scope_list(state).entered > exit.entered_before;
}

PyObject* call_exit(PyObject* self, PyObject* const* args, size_t nargsf, PyObject*) {
  return guarded([&] {
    State& state = State::current();
    Exit& exit = cast<Exit>(self);
    PYINTERP_CHECK_AS(Type, exit.owner || PyVectorcall_NARGS(nargsf) > 0,
                      "__exit__ needs the object to leave");
    PyObject* owner = exit.owner ? exit.owner : args[0];
    if (exit.owner) exit.called = true;
    if (leave_newest(state, owner, 0)) return;
    // A registration belongs to the whole interpreter, so any thread may end it.
    if (is_undoable(state, owner)) return undo(owner, {});
    PYINTERP_CHECK(was_left_early(state, exit),
                   "this thread cannot leave a scope that it did not enter");
  });
}

PyRef new_exit(PyTypeObject* type) {
  PyRef exit = allocate(type);
  cast<Exit>(exit.get()).vectorcall = call_exit;
  return exit;
}

PyObject* bind_exit(PyObject* self, PyObject* owner, PyObject*) {
  if (!owner || cast<Exit>(self).owner) return Py_NewRef(self);
  return guarded([&] {
    State& state = State::current();
    PyRef bound = new_exit(Py_TYPE(self));
    Exit& exit = cast<Exit>(bound.get());
    exit.entered_before = scope_list(state).entered;
    exit.thread = &own_thread(state);
    exit.owner = Py_NewRef(owner);
    return bound;
  });
}

int clear_exit(PyObject* self) {
  Exit& exit = cast<Exit>(self);
  const PyRef owner = PyRef::adopt(std::exchange(exit.owner, nullptr));
  if (!owner || exit.called) return 0;
  clean_up([&](State& state) {
    const ThreadState& thread = own_thread(state);
    if (exit.thread == &thread && thread.open_scopes > 0) {
      leave_newest(state, owner.get(), exit.entered_before);
    }
  });
  return 0;
}

int traverse_exit(PyObject* self, visitproc visit, void* arg) {
  Py_VISIT(cast<Exit>(self).owner);
  return traverse_type(self, visit, arg);
}

// enter_keys(owner, keys to include, keys to exclude, keys to stop excluding, autocast dtype or
// None)
void enter_keys(PyObject*, PyArgs args) {
  State& state = State::current();
  const DispatchKeySet include = keys_argument(args[1]);
  const DispatchKeySet exclude = keys_argument(args[2]);
  const DispatchKeySet admit = keys_argument(args[3]);
  LocalKeys& keys = own_thread(state).keys;
  const LocalKeys before = keys;
  const DType dtype = Py_IsNone(args[4]) ? before.autocast_dtype : dtype_argument(state, args[4]);

  // Only its own keys go back, since a mode that was entered meanwhile has changed another.
  const auto leave = [=](ThreadState& thread, PyObject*) {
    const DispatchKeySet changed = exclude | admit;
    thread.keys.included = (thread.keys.included - include) | (before.included & include);
    thread.keys.excluded = (thread.keys.excluded - changed) | (before.excluded & changed);
    thread.keys.autocast_dtype = before.autocast_dtype;
  };
  open_scope(state, {PyRef::share(args[0]), leave});
  keys = {before.included | include, (before.excluded - admit) | exclude, dtype};
}

// local_keys() -> (included, excluded, autocast dtype)
PyRef get_local_keys(PyObject*, PyArgs) {
  State& state = State::current();
  const LocalKeys& keys = own_thread(state).keys;
  return py_tuple(py_int(keys.included.bits()), py_int(keys.excluded.bits()),
                  constant_object(state, keys.autocast_dtype));
}

PyRef count_open(PyObject*, PyArgs) { return py_int(std::ssize(open_scopes(State::current()))); }

void leave_some(PyObject*, PyArgs args) {
  leave_scopes(own_thread(State::current()), static_cast<size_t>(to_int64(args[0])));
}

}  // namespace

void open_scope(State& state, OpenScope scope) {
  ScopeList& list = scope_list(state);
  scope.serial = ++list.entered;
  list.open.push_back(std::move(scope));
  own_thread(state).open_scopes = list.open.size();
}

std::span<const OpenScope> open_scopes(State& state) { return scope_list(state).open; }

void add_scopes(State& state, PyObject* module) {
  state.objects.scopes_key = py_str("pyinterp.scopes").release();
  state.interpreter.context().leave_scopes = leave_down_to;
  const PyRef type = PyRef::adopt(as_object(
      add_type(module, "pyinterp._C.ScopeExit", sizeof(Exit),
               Py_TPFLAGS_HAVE_VECTORCALL | Py_TPFLAGS_DISALLOW_INSTANTIATION,
               {slot(Py_tp_call, PyVectorcall_Call), slot(Py_tp_descr_get, bind_exit),
                slot(Py_tp_dealloc, deallocate<Exit>), slot(Py_tp_traverse, traverse_exit),
                slot(Py_tp_clear, clear_exit), slot(Py_tp_members, vectorcall_members)})));
  const PyRef exit = new_exit(&cast<PyTypeObject>(type.get()));
  ok(PyModule_AddObjectRef(module, "exit_scope", exit.get()));
  static PyMethodDef functions[] = {def<enter_keys, 5>("enter_keys"),
                                    def<get_local_keys, 0>("local_keys"),
                                    def<count_open, 0>("open_scopes"),
                                    def<leave_some, 1>("leave_scopes"),
                                    {}};
  ok(PyModule_AddFunctions(module, functions));
  add_undoable(state, module, exit.get());
}

}  // namespace pyinterp::python
