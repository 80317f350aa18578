// The functions under pyinterp.Program.
#include "pyinterp/program.h"

#include <algorithm>
#include <cstring>

#include "graph/shortcut.h"
#include "python/constants.h"
#include "python/convert.h"
#include "python/crossing.h"

namespace pyinterp::python {
namespace {

const Program& program_in(State& state, PyObject* object) {
  const bool shared = PyObject_TypeCheck(object, state.objects.object_type);
  const auto* program =
      shared ? dynamic_cast<const Program*>(cast<SharedObject>(object).object.get()) : nullptr;
  PYINTERP_CHECK_AS(Type, program, "expected a Program, got ", type_name(object));
  return *program;
}

PyRef build_program(PyObject*, PyArgs args) {
  State& state = State::current();
  const Value description = state.pack(args[0]);
  return state.unpack(Ref<Object>::adopt(new Program(description)));
}

// call_program(program, args, kwargs)
PyRef call_program(PyObject*, PyArgs args) {
  State& state = State::current();
  PYINTERP_CHECK_AS(Type, PyTuple_Check(args[1]) && PyDict_Check(args[2]),
                    "expected a tuple and a dict");
  const auto input = [&](PyObject* object) {
    return is_tensor(state, object) ? tensor_value(state, object) : state.pack(object);
  };
  std::vector<Value> positional, keywords;
  for (PyObject* object : tuple_items(args[1])) positional.push_back(input(object));
  PyObject *name, *object;
  for (Py_ssize_t position = 0; PyDict_Next(args[2], &position, &name, &object);) {
    keywords.emplace_back(utf8(name));
    keywords.push_back(input(object));
  }
  const PythonCall call(state, tuple_items(args[1]));
  return to_python(state, &call, program_in(state, args[0]).call(positional, keywords));
}

// describe_program(program, field)
PyRef describe_program(PyObject*, PyArgs args) {
  State& state = State::current();
  const Args fields = program_in(state, args[0]).description().items();
  for (size_t i = 0; i < fields.size(); i += 2) {
    if (fields[i].to_string() == utf8(args[1])) return state.unpack(fields[i + 1]);
  }
  fail(ErrorKind::Value, "a program has no ", utf8(args[1]));
}

PyRef missing_operators(PyObject*, PyArgs args) {
  return list_of(program_in(State::current(), args[0]).missing_operators(), py_str);
}

Dims dims_of(const Value& list) {
  Dims dims;
  for (const Value& item : list.items()) dims.push_back(item.to_int());
  return dims;
}

// Kernels may count on a bool being 0 or 1.
void check_bools(const Tensor& tensor) {
  const Tensor bytes = tensor.deep_copy();
  const uint8_t* data = bytes.data<uint8_t>();
  PYINTERP_CHECK_AS(Value, std::all_of(data, data + bytes.numel(), [](uint8_t x) { return x < 2; }),
                    "a bool tensor holds a byte that is neither 0 nor 1");
}

// read_frozen(read, nbytes, [(dtype, shape, strides, offset), ...]) gives views of one new storage.
// It reads in small pieces, so the data is never in memory twice, and calls no operator.
PyRef read_frozen(PyObject*, PyArgs args) {
  constexpr int64_t kPiece = 64 << 10;
  State& state = State::current();
  const Ref<Storage> storage = Storage::allocate(to_int64(args[1]), Device::CPU);
  for (int64_t done = 0; done < storage->nbytes();) {
    const int64_t wanted = std::min(kPiece, storage->nbytes() - done);
    const PyRef piece = PyRef::share(args[0])(py_int(wanted).get());
    const int64_t got = ok(PyBytes_Size(piece.get()));
    PYINTERP_CHECK_AS(Value, got > 0 && got <= wanted, "a weight is truncated after ", done, " of ",
                      storage->nbytes(), " bytes");
    std::memcpy(static_cast<char*>(storage->data()) + done, PyBytes_AS_STRING(piece.get()), got);
    done += got;
  }
  storage->try_freeze();
  const Value layouts = state.pack(args[2]);
  return list_of(layouts.items(), [&](const Value& layout) {
    const auto [dtype, shape, strides, offset] =
        Box<std::tuple<DType, Value, Value, int64_t>>::from(layout);
    Tensor tensor = Tensor::from_storage(storage, dtype, dims_of(shape), dims_of(strides), offset);
    if (dtype == DType::Bool) check_bools(tensor);
    return new_tensor_object(state, std::move(tensor));
  });
}

PyRef fused_nodes(PyObject*, PyArgs) { return py_int(graph::fused_node_count()); }

// Several Python objects may stand for one tensor.
PyRef tensor_identity(PyObject*, PyArgs args) {
  PYINTERP_CHECK_AS(Type, is_tensor(State::current(), args[0]), "expected a tensor");
  return PyRef::take(PyLong_FromVoidPtr(tensor_in(args[0]).impl()));
}

}  // namespace

void add_programs(State&, PyObject* module) {
  static PyMethodDef functions[] = {
      def<build_program, 1>("build_program"),       def<call_program, 3>("call_program"),
      def<describe_program, 2>("describe_program"), def<missing_operators, 1>("missing_operators"),
      def<fused_nodes, 0>("fused_nodes"),           def<read_frozen, 3>("read_frozen"),
      def<tensor_identity, 1>("tensor_identity"),   {}};
  ok(PyModule_AddFunctions(module, functions));
}

}  // namespace pyinterp::python
