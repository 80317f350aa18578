// `_C.Recording`, which holds the spans of a `pyinterp.profile()`.
#include "dispatch/recorder.h"
#include "python/capi.h"

namespace pyinterp::python {
namespace {

struct RecordingObject {
  PyObject_HEAD Context* context;
  Recording recording;
  bool on;
  FieldLock lock;

  void turn(bool wanted) {
    if (wanted == on) return;
    if (wanted) {
      Recorder::start(*context, recording);
    } else {
      Recorder::stop(*context, recording);
    }
    on = wanted;
  }

  /// Stops it meanwhile, since other threads may be adding to it.
  template <class Reader>
  auto read(Reader reader) {
    const std::lock_guard guard(lock);
    const bool was_on = on;
    turn(false);
    auto result = reader(recording);
    turn(was_on);
    return result;
  }

  ~RecordingObject() { turn(false); }
};

PyObject* create(PyTypeObject* type, PyObject*, PyObject*) {
  return guarded([&] {
    Context& context = State::current().interpreter.context();
    PyRef self = allocate(type);
    new (&cast<RecordingObject>(self.get()).recording) Recording;
    cast<RecordingObject>(self.get()).context = &context;
    return self;
  });
}

void turn(PyObject* self, PyArgs args) {
  const bool wanted = is_true(args[0]);
  const std::lock_guard guard(cast<RecordingObject>(self).lock);
  cast<RecordingObject>(self).turn(wanted);
}

PyRef path_of(const Module* module) { return module ? py_str(module->path) : py_none(); }

// totals() -> [(name, module path or None, calls, nanoseconds, nanoseconds without inner spans)]
PyRef totals(PyObject* self, PyArgs) {
  const auto all = cast<RecordingObject>(self).read([](Recording& r) { return r.totals(); });
  return list_of(all, [](const auto& item) {
    const auto& [name, module] = item.first;
    const Recording::Total& total = item.second;
    return py_tuple(py_str(name), path_of(module), py_int(total.calls), py_int(total.duration),
                    py_int(total.self));
  });
}

// spans() -> [(name, module path or None, start, nanoseconds, thread, callers that shared it)]
PyRef spans(PyObject* self, PyArgs) {
  const auto all = cast<RecordingObject>(self).read([](Recording& r) { return r.spans; });
  return list_of(all, [](const SpanRecord& span) {
    return py_tuple(py_str(span.name), path_of(span.module), py_int(span.start),
                    py_int(span.duration), py_int(span.thread), py_int(span.shared_by));
  });
}

PyRef count(PyObject* self, PyArgs) {
  return py_int(cast<RecordingObject>(self).read([](Recording& r) { return r.count; }));
}

}  // namespace

void add_recording(State&, PyObject* module) {
  static PyMethodDef methods[] = {def<turn, 1>("turn"),
                                  def<totals, 0>("totals"),
                                  def<spans, 0>("spans"),
                                  def<count, 0>("count"),
                                  {}};
  Py_DECREF(add_type(module, "pyinterp._C.Recording", sizeof(RecordingObject), 0,
                     {slot(Py_tp_new, create), slot(Py_tp_dealloc, deallocate<RecordingObject>),
                      slot(Py_tp_traverse, traverse_type), slot(Py_tp_methods, methods)}));
}

}  // namespace pyinterp::python
