// The functions under pyinterp.Program and its instances.
#include "pyinterp/program.h"

#include <algorithm>
#include <cstring>

#include "graph/weights.h"
#include "python/constants.h"
#include "python/convert.h"
#include "python/crossing.h"

namespace pyinterp::python {
namespace {

/// Null unless the object stands for a T.
template <class T>
T* shared_object(State& state, PyObject* object) {
  if (!PyObject_TypeCheck(object, state.objects.object_type)) return nullptr;
  return dynamic_cast<T*>(cast<SharedObject>(object).object.get());
}

const Program& program_in(State& state, PyObject* object) {
  const Program* program = shared_object<Program>(state, object);
  PYINTERP_CHECK_AS(Type, program, "expected a Program, got ", type_name(object));
  return *program;
}

Instance& instance_in(State& state, PyObject* object) {
  Instance* instance = shared_object<Instance>(state, object);
  PYINTERP_CHECK_AS(Type, instance, "expected an instance of a Program, got ", type_name(object));
  return *instance;
}

template <class T>
PyRef python_object(State& state, Ref<T> object) {
  return state.unpack(Ref<Object>::adopt(object.release()));
}

/// Converts one argument. The graph knows a namedtuple as a tuple, and any dict as a plain one.
class ArgumentReader {
 public:
  explicit ArgumentReader(State& state) : state_(state) {}

  Value read(PyObject* object, int depth = 0) {
    // A list that holds another twice, and so on down, would otherwise take for ever.
    PYINTERP_CHECK_AS(Value, ++values_ <= kMostValues && depth <= graph::kMaxNesting,
                      "an argument may hold at most ", kMostValues, " values, nested ",
                      graph::kMaxNesting, " deep");
    if (is_tensor(state_, object)) return tensor_value(state_, object);
    std::vector<Value> items;
    const auto add_items = [&](PyObject* tuple) {
      for (PyObject* item : tuple_items(tuple)) items.push_back(read(item, depth + 1));
    };
    if (PyTuple_Check(object) || PyList_Check(object)) {
      const PyRef tuple = PyRef::take(PySequence_Tuple(object));
      add_items(tuple.get());
      return Value::tuple(std::move(items));
    }
    if (!PyDict_Check(object)) return state_.pack(object);
    const PyRef pairs = PyRef::take(PyDict_Items(object));
    for (Py_ssize_t i = 0; i < PyList_GET_SIZE(pairs.get()); ++i) {
      add_items(PyList_GET_ITEM(pairs.get(), i));
    }
    return Value::sequence(Value::Tag::Dict, std::move(items));
  }

 private:
  static constexpr int kMostValues = 1 << 20;
  State& state_;
  int values_ = 0;
};

Value input_value(State& state, PyObject* object) { return ArgumentReader(state).read(object); }

// Gives name, value, name, value.
std::vector<Value> named_values(State& state, PyObject* dict) {
  PYINTERP_CHECK_AS(Type, PyDict_Check(dict), "expected a dict, got ", type_name(dict));
  std::vector<Value> values;
  PyObject *name, *object;
  for (Py_ssize_t position = 0; PyDict_Next(dict, &position, &name, &object);) {
    PYINTERP_CHECK_AS(Type, PyUnicode_Check(name), "a name must be a str, not ", type_name(name));
    values.emplace_back(utf8(name));
    values.push_back(input_value(state, object));
  }
  return values;
}

PyRef dict_of(State& state, const NamedTensors& tensors) {
  PyRef dict = PyRef::take(PyDict_New());
  for (const auto& [name, tensor] : tensors) {
    ok(PyDict_SetItem(dict.get(), py_str(name).get(), new_tensor_object(state, tensor).get()));
  }
  return dict;
}

PyRef build_program(PyObject*, PyArgs args) {
  State& state = State::current();
  return python_object(state, Ref<Program>::adopt(new Program(state.pack(args[0]))));
}

// call_program(program or instance, args, kwargs)
PyRef call_program(PyObject*, PyArgs args) {
  State& state = State::current();
  PYINTERP_CHECK_AS(Type, PyTuple_Check(args[1]), "expected a tuple, got ", type_name(args[1]));
  std::vector<Value> positional;
  for (PyObject* object : tuple_items(args[1])) positional.push_back(input_value(state, object));
  const std::vector<Value> keywords = named_values(state, args[2]);
  const PythonCall python_call(state, tuple_items(args[1]));
  Instance* instance = shared_object<Instance>(state, args[0]);
  Value result = instance ? instance->call(positional, keywords)
                          : program_in(state, args[0]).call(positional, keywords);
  return to_python(state, &python_call, std::move(result));
}

PyRef program_weights(PyObject*, PyArgs args) {
  State& state = State::current();
  return dict_of(state, program_in(state, args[0]).weights());
}

PyRef program_state_names(PyObject*, PyArgs args) {
  return tuple_of(program_in(State::current(), args[0]).state_names(), py_str);
}

// program_with_weights(program, dict)
PyRef program_with_weights(PyObject*, PyArgs args) {
  State& state = State::current();
  const std::vector<Value> replacements = named_values(state, args[1]);
  return python_object(state, program_in(state, args[0]).with_weights(replacements));
}

// A tuple for each call of a module: path, type, the parent's path, inputs, outputs, obstacle.
PyRef program_modules(PyObject*, PyArgs args) {
  State& state = State::current();
  const graph::Plan& plan = program_in(state, args[0]).plan();
  std::multimap<const Module*, Value> calls;
  plan.graph.for_each_graph([&](const graph::Graph& graph) {
    for (const graph::Cut& cut : graph.cuts) {
      std::vector<Value> inputs, outputs;
      for (size_t slot : cut.inputs) inputs.emplace_back(graph.slot_names[slot]);
      for (const auto& output : cut.outputs) outputs.emplace_back(graph.slot_names[output.slot]);
      const Module& module = *cut.module;
      calls.emplace(&module, Value::tuple({module.path, module.class_name(),
                                           module.parent ? Value(module.parent->path) : Value(),
                                           Value::tuple(inputs), Value::tuple(outputs),
                                           cut.obstacle.empty() ? Value() : Value(cut.obstacle)}));
    }
  });
  std::vector<Value> in_order;
  for (const graph::ModuleCall& call : plan.calls) {
    const auto [first, end] = calls.equal_range(call.module);
    for (auto found = first; found != end; ++found) in_order.push_back(found->second);
    calls.erase(first, end);
  }
  return state.unpack(Value::list(std::move(in_order)));
}

PyRef instantiate_program(PyObject*, PyArgs args) {
  State& state = State::current();
  return python_object(state, program_in(state, args[0]).instantiate());
}

PyRef instance_program(PyObject*, PyArgs args) {
  State& state = State::current();
  return python_object(state, instance_in(state, args[0]).program());
}

PyRef instance_state(PyObject*, PyArgs args) {
  State& state = State::current();
  return dict_of(state, instance_in(state, args[0]).state());
}

void reset_instance(PyObject*, PyArgs args) { instance_in(State::current(), args[0]).reset(); }

PyRef copy_instance(PyObject*, PyArgs args) {
  State& state = State::current();
  return python_object(state, instance_in(state, args[0]).copy());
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

// Reads in small pieces, so the data is never in memory twice. Nothing is allocated until a piece
// holds more than zeros, so an empty cache takes no memory.
Ref<Storage> read_storage(PyObject* read, int64_t nbytes) {
  constexpr int64_t kPiece = 64 << 10;
  PYINTERP_CHECK_AS(Value, nbytes >= 0, "cannot read ", nbytes, " bytes");
  if (read == Py_None) return graph::frozen_zeros(nbytes);
  Ref<Storage> storage;
  for (int64_t done = 0; done < nbytes;) {
    const int64_t wanted = std::min(kPiece, nbytes - done);
    const PyRef piece = PyRef::share(read)(py_int(wanted).get());
    const int64_t got = ok(PyBytes_Size(piece.get()));
    PYINTERP_CHECK_AS(Value, got > 0 && got <= wanted, "a weight is truncated after ", done, " of ",
                      nbytes, " bytes");
    const std::string_view bytes(PyBytes_AS_STRING(piece.get()), got);
    if (!storage && !graph::is_all_zero(bytes)) {
      storage = Storage::allocate(nbytes, Device::CPU);
      std::memset(storage->data(), 0, done);
    }
    if (storage) bytes.copy(static_cast<char*>(storage->data()) + done, got);
    done += got;
  }
  if (!storage) return graph::frozen_zeros(nbytes);
  storage->freeze_unread();
  return storage;
}

// read_frozen(read, nbytes, [(dtype, shape, strides, offset), ...]) gives views of one new storage.
// With None for `read`, it holds zeros. It calls no operator.
PyRef read_frozen(PyObject*, PyArgs args) {
  State& state = State::current();
  const Ref<Storage> storage = read_storage(args[0], to_int64(args[1]));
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
  static PyMethodDef functions[] = {def<build_program, 1>("build_program"),
                                    def<call_program, 3>("call_program"),
                                    def<describe_program, 2>("describe_program"),
                                    def<missing_operators, 1>("missing_operators"),
                                    def<program_weights, 1>("program_weights"),
                                    def<program_state_names, 1>("program_state_names"),
                                    def<program_with_weights, 2>("program_with_weights"),
                                    def<program_modules, 1>("program_modules"),
                                    def<instantiate_program, 1>("instantiate_program"),
                                    def<instance_program, 1>("instance_program"),
                                    def<instance_state, 1>("instance_state"),
                                    def<reset_instance, 1>("reset_instance"),
                                    def<copy_instance, 1>("copy_instance"),
                                    def<fused_nodes, 0>("fused_nodes"),
                                    def<read_frozen, 3>("read_frozen"),
                                    def<tensor_identity, 1>("tensor_identity"),
                                    {}};
  ok(PyModule_AddFunctions(module, functions));
}

}  // namespace pyinterp::python
