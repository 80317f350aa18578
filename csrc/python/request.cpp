// What `pyinterp.current_request()` reads and writes, inside a tenant.
#include "python/convert.h"
#include "runtime/python_request.h"

namespace pyinterp::python {
namespace {

Request& own_request(State& state) {
  Request* request = Request::current(state.interpreter.context());
  PYINTERP_CHECK(request, "this thread is not working for a request");
  return *request;
}

/// For what makes a step depend on more than its tokens and the params.
Request& inspected_request(State& state) {
  Request& request = own_request(state);
  request.was_inspected = true;
  return request;
}

// request_description() gives None outside a request.
PyRef request_description(PyObject*, PyArgs) {
  State& state = State::current();
  const Request* request = Request::current(state.interpreter.context());
  return request ? state.unpack(request->description) : py_none();
}

PyRef in_request(PyObject*, PyArgs) {
  const Request* request = Request::current(State::current().interpreter.context());
  return py_bool(request && !request->description.is_none());
}

PyRef request_positions(PyObject*, PyArgs) {
  const Request& request = own_request(State::current());
  return py_tuple(py_int(request.begin), py_int(request.end));
}

PyRef request_tokens(PyObject*, PyArgs) {
  return tuple_of(inspected_request(State::current()).tokens, py_int);
}

// inspect_request() gives the length of the prompt.
PyRef inspect_request(PyObject*, PyArgs) {
  return py_int(static_cast<int64_t>(inspected_request(State::current()).prompt_tokens));
}

void stop_request(PyObject*, PyArgs) { inspected_request(State::current()).stop_asked = true; }

// The handler may go on to change its tensors.
Value snapshot(const Value& value) {
  PYINTERP_CHECK_AS(
      Type, value.tag() != Value::Tag::Pickled && value.tag() != Value::Tag::Object,
      "emit takes tensors, numbers, text and None, alone or in lists, tuples and dicts");
  if (value.is_tensor()) {
    PYINTERP_CHECK_AS(Type, value.to_tensor().device() == Device::CPU,
                      "emit takes tensors on the CPU");
    return value.to_tensor().deep_copy();
  }
  if (!value.has_items()) return value;
  std::vector<Value> items;
  for (const Value& item : value.items()) items.push_back(snapshot(item));
  return Value::sequence(value.tag(), std::move(items));
}

// emit(name, value)
void emit(PyObject*, PyArgs args) {
  State& state = State::current();
  PYINTERP_CHECK_AS(Type, PyUnicode_Check(args[0]), "emit's name must be a str, not ",
                    type_name(args[0]));
  Value pair = Value::tuple({utf8(args[0]), snapshot(state.pack(args[1]))});
  inspected_request(state).emitted.push_back(std::move(pair));
}

// Gives the result of the request's last task, or raises its error.
PyRef task_result(PyObject*, PyArgs) {
  State& state = State::current();
  Request& request = own_request(state);
  if (request.error) std::rethrow_exception(std::exchange(request.error, nullptr));
  return to_python(state, nullptr, std::exchange(request.result, {}));
}

// Leaves the blocks that the request has open, and frees its thread locals.
void end_request(PyObject*, PyArgs) {
  leave_scopes(thread_state(own_request(State::current()).home), 0);
  cpython::ThreadLocals locals;
  cpython::swap_locals(PyThreadState_Get(), locals);
  locals.clear();
}

void change_version(PyObject*, PyArgs) { ++State::current().interpreter.context().version; }

}  // namespace

void add_requests(State&, PyObject* module) {
  static PyMethodDef functions[] = {def<in_request, 0>("in_request"),
                                    def<request_description, 0>("request_description"),
                                    def<request_positions, 0>("request_positions"),
                                    def<request_tokens, 0>("request_tokens"),
                                    def<inspect_request, 0>("inspect_request"),
                                    def<stop_request, 0>("stop_request"),
                                    def<emit, 2>("emit"),
                                    def<task_result, 0>("task_result"),
                                    def<end_request, 0>("end_request"),
                                    def<change_version, 0>("change_version"),
                                    {}};
  ok(PyModule_AddFunctions(module, functions));
}

}  // namespace pyinterp::python
