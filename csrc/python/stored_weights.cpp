// The functions under pyinterp/_program/stored.py and quantising.py. None calls an operator.
#include <algorithm>

#include "graph/packing.h"
#include "kernels/ops/linalg/multiplier.h"
#include "kernels/ops/linalg/stored_weight.h"
#include "python/convert.h"
#include "python/crossing.h"

namespace pyinterp::python {
namespace {

nn::Packing packing_named(std::string_view name) {
  const auto* found = std::ranges::find(nn::kWeightFormats, name, &nn::WeightFormat::name);
  PYINTERP_CHECK_AS(Value, found != std::end(nn::kWeightFormats) && found->column_scales,
                    "there is no quantised format called ", name);
  return static_cast<nn::Packing>(found - nn::kWeightFormats);
}

const Program& program_of(const Value& value) {
  const auto* program = dynamic_cast<const Program*>(&value.to_object());
  PYINTERP_CHECK_AS(Type, program, "expected a Program");
  return *program;
}

nn::WeightOrder order_of(bool transposed) {
  return transposed ? nn::WeightOrder::Linear : nn::WeightOrder::Addmm;
}

// weights_in_file(descriptor, path, [(offset, nbytes, dtype, format, transposed, shape), ...])
PyRef weights_in_file(PyObject*, PyArgs args) {
  State& state = State::current();
  const auto file = std::make_shared<nn::WeightFile>(to_int64(args[0]),
                                                     std::string(state.pack(args[1]).to_string()));
  const Value entries = state.pack(args[2]);
  return list_of(entries.items(), [&](const Value& entry) {
    const auto [offset, nbytes, dtype, format, transposed, sizes] =
        Box<std::tuple<int64_t, int64_t, DType, Value, bool, Value>>::from(entry);
    nn::StoredLayout layout{offset, nbytes, dtype, std::nullopt, transposed};
    if (!format.is_none()) layout.packing = packing_named(format.to_string());
    Dims shape;
    for (const Value& size : sizes.items()) shape.push_back(size.to_int());
    return new_tensor_object(state, nn::tensor_in_file(file, layout, shape));
  });
}

PyRef copy_of_weight(PyObject*, PyArgs args) {
  State& state = State::current();
  return new_tensor_object(state, nn::copy_of_weight(state.pack(args[0]).to_tensor()));
}

PyRef note_tied_tables(PyObject*, PyArgs args) {
  graph::note_tied_tables(program_of(State::current().pack(args[0])).plan());
  return py_none();
}

PyRef load_weights_ahead(PyObject*, PyArgs args) {
  graph::load_weights_ahead(program_of(State::current().pack(args[0])));
  return py_none();
}

// quantised_weights(program, precision) gives [(name, format, transposed, nbytes), ...].
PyRef quantised_weights(PyObject*, PyArgs args) {
  State& state = State::current();
  const graph::Plan& plan = program_of(state.pack(args[0])).plan();
  const bool is_int4 = packing_named(state.pack(args[1]).to_string()) == nn::Packing::Int4;
  const auto found =
      graph::quantised_weights(plan, is_int4 ? nn::Precision::Int4 : nn::Precision::Int8);
  return list_of(found, [&](const graph::QuantisedWeight& weight) {
    const bool transposed = weight.order == nn::WeightOrder::Linear;
    return py_tuple(py_str(weight.name), py_str(nn::format_of(weight.packing).name),
                    py_bool(transposed), py_int(weight.nbytes));
  });
}

// packed_bytes(weight, format, transposed)
PyRef packed_bytes(PyObject*, PyArgs args) {
  State& state = State::current();
  const Tensor weight = state.pack(args[0]).to_tensor();
  PYINTERP_CHECK_AS(Value,
                    weight.dim() == 2 && weight.numel() > 0 && weight.dtype() == DType::Float32 &&
                        weight.device() == Device::CPU,
                    "expected a float32 matrix");
  const nn::Gemm gemm = nn::matmul_by(weight, order_of(args[2] == Py_True));
  const nn::Packing packing = packing_named(state.pack(args[1]).to_string());
  return new_tensor_object(state, nn::packed_bytes(gemm, weight.storage(), packing));
}

}  // namespace

void add_stored_weights(State&, PyObject* module) {
  static PyMethodDef functions[] = {def<weights_in_file, 3>("weights_in_file"),
                                    def<copy_of_weight, 1>("copy_of_weight"),
                                    def<note_tied_tables, 1>("note_tied_tables"),
                                    def<load_weights_ahead, 1>("load_weights_ahead"),
                                    def<quantised_weights, 2>("quantised_weights"),
                                    def<packed_bytes, 3>("packed_bytes"),
                                    {}};
  ok(PyModule_AddFunctions(module, functions));
}

}  // namespace pyinterp::python
