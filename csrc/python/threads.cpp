// The process's threads, cores and memory.
#include "core/large_blocks.h"
#include "core/machine.h"
#include "core/reserve.h"
#include "kernels/parallel.h"
#include "pyinterp/caller.h"
#include "python/capi.h"

namespace pyinterp::python {
namespace {

PyRef get_num_threads(PyObject*, PyArgs) { return py_int(thread_limit()); }

void set_num_threads(PyObject*, PyArgs args) {
  int32_t threads;
  ok(PyLong_AsInt32(args[0], &threads));
  set_thread_limit(threads);
}

PyRef helped_pieces(PyObject*, PyArgs) { return py_int(helped_piece_count()); }

PyRef get_usable_cores(PyObject*, PyArgs) { return py_int(usable_cores()); }

PyRef get_usable_memory(PyObject*, PyArgs) { return py_int(usable_memory()); }

// require_memory(nbytes, what)
void check_memory(PyObject*, PyArgs args) {
  require_memory(to_int64(args[0]), std::string(utf8(args[1])).c_str());
}

void trim(PyObject*, PyArgs) {
  const ReleaseGil released;
  trim_memory();
}

PyRef number_or_none(std::optional<double> number) {
  return number ? PyRef::take(PyFloat_FromDouble(*number)) : py_none();
}

// cgroup_limits(root) gives (cores, memory).
PyRef get_cgroup_limits(PyObject*, PyArgs args) {
  const CgroupLimits limits = cgroup_limits(std::string(utf8(args[0])));
  return py_tuple(number_or_none(limits.cores), number_or_none(limits.memory));
}

}  // namespace

void add_threads(State&, PyObject* module) {
  static PyMethodDef functions[] = {def<get_num_threads, 0>("get_num_threads"),
                                    def<set_num_threads, 1>("set_num_threads"),
                                    def<helped_pieces, 0>("helped_pieces"),
                                    def<get_usable_cores, 0>("usable_cores"),
                                    def<get_usable_memory, 0>("usable_memory"),
                                    def<check_memory, 2>("require_memory"),
                                    def<get_cgroup_limits, 1>("cgroup_limits"),
                                    def<trim, 0>("trim_memory"),
                                    {}};
  ok(PyModule_AddFunctions(module, functions));
}

}  // namespace pyinterp::python
