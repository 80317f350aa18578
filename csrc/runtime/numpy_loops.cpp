#include "runtime/numpy_loops.h"

#include "runtime/entry.h"
#include "runtime/python_error.h"

// Only the layout of a ufunc is needed, so nothing is linked or imported from NumPy's C API.
#define NPY_NO_DEPRECATED_API NPY_2_0_API_VERSION
#define NO_IMPORT_ARRAY
#define NO_IMPORT_UFUNC
#include <numpy/ndarraytypes.h>
#include <numpy/ufuncobject.h>

#include <atomic>
#include <map>

namespace pyinterp {
namespace {

using Loops = std::map<std::pair<std::string, DType>, UfuncLoop>;

/// Set once and never freed, so reading it takes no lock.
std::atomic<const Loops*> loaded{nullptr};

void add_loops(Loops& loops, const PyUFuncObject& ufunc) {
  for (int i = 0; i < ufunc.ntypes; ++i) {
    const std::string_view types(ufunc.types + i * ufunc.nargs, ufunc.nargs);
    const UfuncLoop loop{ufunc.functions[i], ufunc.data ? ufunc.data[i] : nullptr};
    if (types.find_first_not_of(char{NPY_FLOAT}) == types.npos)
      loops.try_emplace({ufunc.name, DType::Float32}, loop);
    if (types.find_first_not_of(char{NPY_DOUBLE}) == types.npos)
      loops.try_emplace({ufunc.name, DType::Float64}, loop);
  }
}

Loops read_loops() {
  const PyRef numpy = import_module("numpy");
  const PyRef members = PyRef::take(PyDict_Values(numpy.attr("__dict__").get()));
  Loops loops;
  for (Py_ssize_t i = 0; i < PyList_GET_SIZE(members.get()); ++i) {
    PyObject* member = PyList_GET_ITEM(members.get(), i);
    if (std::string_view(Py_TYPE(member)->tp_name) == "numpy.ufunc")
      add_loops(loops, *reinterpret_cast<PyUFuncObject*>(member));
  }
  return loops;
}

}  // namespace

void load_numpy_loops() {
  if (loaded.load() || !Interpreter::main().is_open() || Py_IsFinalizing()) return;
  const bool from_main = Entry::is_inside(Interpreter::main());
  const Entry in_main(Interpreter::main());
  auto loops = std::make_unique<Loops>();
  try {
    *loops = read_loops();
  } catch (const PythonError& error) {
    if (!PyErr_GivenExceptionMatches(error.exception(), PyExc_ImportError)) {
      if (from_main) throw;
      throw error.to_data();
    }
  }
  // The import lets go of the GIL, so another thread may have finished first.
  const Loops* none = nullptr;
  if (loaded.compare_exchange_strong(none, loops.get())) loops.release();
}

std::optional<UfuncLoop> find_numpy_loop(const char* name, DType dtype) {
  load_numpy_loops();
  const Loops* loops = loaded.load();
  if (!loops) return std::nullopt;
  const auto found = loops->find({name, dtype});
  return found == loops->end() ? std::nullopt : std::optional(found->second);
}

}  // namespace pyinterp
