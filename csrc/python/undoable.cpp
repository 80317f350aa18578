#include "python/undoable.h"

#include "python/scopes.h"

namespace pyinterp::python {
namespace {

struct Undoable {
  PyObject_HEAD PyObject* steps;  // A list, or null for none.
  /// What later calls are told if its collection removed something that they miss. May be null.
  PyObject* epitaph;
  bool undone;
  FieldLock lock;
};

void take_step(State& state, PyObject* step, std::string_view reason) {
  if (is_undoable(state, step)) return undo(step, reason);
  if (Py_IS_TYPE(step, state.objects.handle_type)) return withdraw_handle(step, reason);
  const PyArgs call = tuple_items(step);
  PyRef::take(PyObject_Vectorcall(call[0], call.data() + 1, call.size() - 1, nullptr));
}

// The collector finalises the objects of a cycle in any order, so a step may go before its owner.
void pass_epitaph_on(State& state, PyObject* epitaph, PyObject* step) {
  if (is_undoable(state, step)) {
    Py_XSETREF(cast<Undoable>(step).epitaph, Py_NewRef(epitaph));
  } else if (Py_IS_TYPE(step, state.objects.handle_type)) {
    set_handle_epitaph(step, path_bytes(epitaph));
  }
}

void add_step(PyObject* self, PyArgs args) {
  State& state = State::current();
  PyObject* step = args[0];
  const bool is_call = PyTuple_Check(step) && PyTuple_GET_SIZE(step) > 0;
  PYINTERP_CHECK_AS(
      Type, is_call || is_undoable(state, step) || Py_IS_TYPE(step, state.objects.handle_type),
      "expected a registration, got ", type_name(step));
  auto& undoable = cast<Undoable>(self);
  if (undoable.epitaph) pass_epitaph_on(state, undoable.epitaph, step);
  PyRef first = PyRef::take(PyList_New(0));
  const std::lock_guard guard(undoable.lock);
  if (!undoable.steps) undoable.steps = first.release();
  ok(PyList_Append(undoable.steps, step));
}

void undo_now(PyObject* self, PyArgs) { undo(self, {}); }

PyRef enter(PyObject* self, PyArgs) {
  const auto leave = [](ThreadState&, PyObject* owner) { undo(owner, {}); };
  open_scope(State::current(), {PyRef::share(self), leave});
  return PyRef::share(self);
}

PyRef is_undone(PyObject* self) {
  const std::lock_guard guard(cast<Undoable>(self).lock);
  return py_bool(cast<Undoable>(self).undone);
}

void finalize(PyObject* self) {
  clean_up([&](State&) {
    const PyRef epitaph = PyRef::share(cast<Undoable>(self).epitaph);
    undo(self, epitaph ? path_bytes(epitaph.get()) : "");
  });
}

int traverse(PyObject* self, visitproc visit, void* arg) {
  Py_VISIT(cast<Undoable>(self).steps);
  return traverse_type(self, visit, arg);
}

int clear(PyObject* self) {
  Py_CLEAR(cast<Undoable>(self).steps);
  Py_CLEAR(cast<Undoable>(self).epitaph);
  return 0;
}

// Only Python subclasses have instances, and their own deallocator has called `finalize`.
void deallocate_undoable(PyObject* self) {
  PyTypeObject* type = Py_TYPE(self);
  PyObject_GC_UnTrack(self);
  clear(self);
  type->tp_free(self);
  Py_DECREF(type);
}

}  // namespace

void undo(PyObject* self, std::string_view reason) {
  // A finaliser may get here after the shutdown, which has removed every registration.
  State& state = *static_cast<State*>(Interpreter::current().bridge());
  if (!state.objects.tensor_type) return;
  auto& undoable = cast<Undoable>(self);
  PyRef steps;
  {
    const std::lock_guard guard(undoable.lock);
    undoable.undone = true;
    steps = PyRef::adopt(std::exchange(undoable.steps, nullptr));
  }
  if (!steps) return;
  for (Py_ssize_t i = PyList_GET_SIZE(steps.get()); i-- > 0;) {
    take_step(state, PyList_GET_ITEM(steps.get(), i), reason);
  }
}

void add_undoable(State& state, PyObject* module, PyObject* exit) {
  static PyMethodDef methods[] = {
      def<add_step, 1>("_on_undo"),
      def<undo_now, 0>("_undo", "Undo it. Calls under way finish, and a second time does nothing."),
      def<enter, 0>("__enter__"),
      {}};
  static PyGetSetDef properties[] = {property<is_undone>("_undone"), {}};
  static PyMemberDef members[] = {
      {"_epitaph", Py_T_OBJECT_EX, offsetof(Undoable, epitaph), 0, nullptr}, {}};
  state.objects.undoable_type = add_type(
      module, "pyinterp._C.Undoable", sizeof(Undoable), Py_TPFLAGS_BASETYPE,
      {slot(Py_tp_dealloc, deallocate_undoable), slot(Py_tp_traverse, traverse),
       slot(Py_tp_clear, clear), slot(Py_tp_finalize, finalize), slot(Py_tp_methods, methods),
       slot(Py_tp_getset, properties), slot(Py_tp_members, members)});
  ok(PyObject_SetAttrString(as_object(state.objects.undoable_type), "__exit__", exit));
}

}  // namespace pyinterp::python
