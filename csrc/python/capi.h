// Small aids to defining types and functions with the C API.
#pragma once

#include "python/state.h"

namespace pyinterp::python {

using PyArgs = std::span<PyObject* const>;

inline PyArgs tuple_items(PyObject* tuple) {
  return {&PyTuple_GET_ITEM(tuple, 0), static_cast<size_t>(PyTuple_GET_SIZE(tuple))};
}

template <class T>
PyObject* as_object(T* object) {
  return reinterpret_cast<PyObject*>(object);
}
template <class T>
T& cast(PyObject* object) {
  return *reinterpret_cast<T*>(object);
}

inline PyRef py_none() { return PyRef::share(Py_None); }
inline PyRef py_bool(bool value) { return PyRef::share(value ? Py_True : Py_False); }
inline PyRef py_int(int64_t value) { return PyRef::take(PyLong_FromLongLong(value)); }
inline int64_t to_int64(PyObject* number) {
  int64_t value;
  ok(PyLong_AsInt64(number, &value));
  return value;
}
inline bool is_true(PyObject* object) { return ok(PyObject_IsTrue(object)); }
inline const char* type_name(PyObject* object) {
  return Py_IsNone(object) ? "None" : Py_TYPE(object)->tp_name;
}

template <class... Refs>
PyRef py_tuple(const Refs&... items) {
  return PyRef::take(PyTuple_Pack(sizeof...(items), items.get()...));
}

/// A tuple, or a list, of `convert(item)` for each item.
template <class Items, class Convert>
PyRef tuple_of(const Items& items, Convert convert) {
  PyRef tuple = PyRef::take(PyTuple_New(std::ssize(items)));
  Py_ssize_t i = 0;
  for (const auto& item : items) PyTuple_SET_ITEM(tuple.get(), i++, convert(item).release());
  return tuple;
}
template <class Items, class Convert>
PyRef list_of(const Items& items, Convert convert) {
  PyRef list = PyRef::take(PyList_New(0));
  for (const auto& item : items) ok(PyList_Append(list.get(), convert(item).get()));
  return list;
}

/// A method-table row for `Result function(PyObject* self, PyArgs args)`, where Result is a PyRef
/// or void, which takes exactly `count` positional arguments.
template <auto function, Py_ssize_t count>
PyMethodDef def(const char* name, const char* doc = nullptr) {
  const PyCFunctionFast call = [](PyObject* self, PyObject* const* args, Py_ssize_t given) {
    return guarded([&] {
      PYINTERP_CHECK_AS(Type, given == count, "expected ", count, " arguments, got ", given);
      return function(self, PyArgs(args, count));
    });
  };
  return {name, reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(call)), METH_FASTCALL,
          doc};
}

/// The same for `PyRef function(PyObject* self, PyObject* args, PyObject* kwargs)`.
template <auto function>
PyMethodDef def_keywords(const char* name, const char* doc = nullptr) {
  const PyCFunctionWithKeywords call = [](PyObject* self, PyObject* args, PyObject* kwargs) {
    return guarded([&] { return function(self, args, kwargs); });
  };
  return {name, reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(call)),
          METH_VARARGS | METH_KEYWORDS, doc};
}

/// A read-only attribute computed by `PyRef function(PyObject* self)`.
template <auto function>
PyGetSetDef property(const char* name, const char* doc = nullptr) {
  const getter get = [](PyObject* self, void*) { return guarded([&] { return function(self); }); };
  return {name, get, nullptr, doc, nullptr};
}

template <class... Outputs>
void parse_args(PyObject* args, PyObject* kwargs, const char* format,
                std::initializer_list<const char*> names_then_null, Outputs... outputs) {
  if (!PyArg_ParseTupleAndKeywords(args, kwargs, format, names_then_null.begin(), outputs...)) {
    throw_python_error();
  }
}

template <class T>
PyType_Slot slot(int id, T* pointer) {
  return {id, (void*)pointer};  // Functions and constant strings both go in a void*.
}

/// Makes a heap type that the collector tracks, and adds it to the module. Python may add methods.
PyTypeObject* add_type(PyObject* module, const char* name, size_t size, unsigned flags,
                       std::initializer_list<PyType_Slot> slots);
/// `methods` ends with an empty row, and lives for ever.
void add_methods(PyTypeObject* type, PyMethodDef* methods);

/// A new, zeroed instance of `type`, with its C++ members not yet constructed.
inline PyRef allocate(PyTypeObject* type) { return PyRef::take(type->tp_alloc(type, 0)); }

/// tp_dealloc for a struct T with C++ members and, if the type has one, a tp_clear.
template <class T>
void deallocate(PyObject* self) {
  PyTypeObject* type = Py_TYPE(self);
  PyObject_GC_UnTrack(self);
  if (type->tp_weaklistoffset) PyObject_ClearWeakRefs(self);
  if (type->tp_clear) type->tp_clear(self);
  cast<T>(self).~T();
  type->tp_free(self);
  Py_DECREF(type);
}

/// tp_traverse for a type whose instances hold no Python object.
int traverse_type(PyObject* self, visitproc visit, void* arg);

/// What the GIL gives for nothing, for the free-threaded build. Run no Python code under it.
class FieldLock {
 public:
#ifdef Py_GIL_DISABLED
  void lock() { PyMutex_Lock(&mutex_); }
  void unlock() { PyMutex_Unlock(&mutex_); }

 private:
  PyMutex mutex_{};
#else
  void lock() {}
  void unlock() {}
#endif
};

}  // namespace pyinterp::python
