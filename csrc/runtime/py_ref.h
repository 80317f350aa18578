// Owned references to Python objects.
#pragma once

#include <Python.h>

#include <list>
#include <memory>
#include <string_view>
#include <utility>

namespace pyinterp {

class Interpreter;

/// Throws the exception that a C API call has just set, as a PythonError.
[[noreturn]] void throw_python_error();

/// For C API calls that return a negative number on failure.
template <class T>
T ok(T status) {
  if (status < 0) [[unlikely]]
    throw_python_error();
  return status;
}

/// A reference that lives and dies while its interpreter's GIL is held.
class PyRef {
 public:
  PyRef() = default;
  /// Takes the result of a C API call, and throws if the call failed.
  static PyRef take(PyObject* result) {
    if (!result) [[unlikely]]
      throw_python_error();
    return PyRef(result);
  }
  /// These two accept null.
  static PyRef adopt(PyObject* owned) { return PyRef(owned); }
  static PyRef share(PyObject* borrowed) { return PyRef(Py_XNewRef(borrowed)); }

  PyRef(PyRef&& other) noexcept : object_(other.release()) {}
  PyRef& operator=(PyRef other) noexcept {
    std::swap(object_, other.object_);
    return *this;
  }
  ~PyRef() { Py_XDECREF(object_); }

  PyObject* get() const { return object_; }
  explicit operator bool() const { return object_ != nullptr; }
  PyObject* release() { return std::exchange(object_, nullptr); }

  PyRef attr(const char* name) const { return take(PyObject_GetAttrString(object_, name)); }
  template <class... Objects>
  PyRef operator()(Objects*... args) const {
    PyObject* array[] = {nullptr, args...};
    return take(PyObject_Vectorcall(object_, array + 1,
                                    sizeof...(args) | PY_VECTORCALL_ARGUMENTS_OFFSET, nullptr));
  }

 private:
  explicit PyRef(PyObject* object) : object_(object) {}
  PyObject* object_ = nullptr;
};

/// A reference that any thread may hold and drop. It is released in its own interpreter, and at the
/// latest when that closes: one object left behind would keep megabytes of the interpreter.
class HomeRef {
 public:
  /// `object` belongs to the interpreter whose GIL this thread holds.
  explicit HomeRef(PyRef object);
  HomeRef(const HomeRef&) = delete;
  ~HomeRef();

  Interpreter& home() const { return *home_; }
  /// The object, or null if this thread does not hold the GIL of its interpreter.
  PyObject* get() const;

 private:
  std::shared_ptr<Interpreter> home_;
  std::list<PyObject*>::iterator place_;  // In the interpreter's list of held objects.
};

inline PyRef import_module(const char* name) { return PyRef::take(PyImport_ImportModule(name)); }

/// Something of the Python package, by its name in pyinterp/_from_cpp.py.
inline PyRef from_python(const char* name) {
  return import_module("pyinterp._from_cpp").attr(name);
}

/// Bytes that are not UTF-8, as in some file names, survive as surrogates.
inline PyRef py_str(std::string_view text) {
  return PyRef::take(PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "surrogateescape"));
}

/// A path as the file system spells it.
inline std::string path_bytes(PyObject* path) {
  return PyBytes_AS_STRING(PyRef::take(PyUnicode_EncodeFSDefault(path)).get());
}

/// Lasts as long as `text`.
inline std::string_view utf8(PyObject* text) {
  Py_ssize_t size;
  const char* data = PyUnicode_AsUTF8AndSize(text, &size);
  if (!data) throw_python_error();
  return {data, static_cast<size_t>(size)};
}

}  // namespace pyinterp
