// Recurrent layers: lstm, gru, rnn_tanh and rnn_relu, spelled out as PyTorch's own CPU path does.
#include "kernels/aten.h"
#include "kernels/ops/nn_common.h"

namespace pyinterp::nn {
namespace {

using Tensors = std::vector<Tensor>;

/// One direction of one layer. The biases and the projection may be undefined.
struct Weights {
  Tensor input, hidden, input_bias = {}, hidden_bias = {}, projection = {};
};

/// Takes the state, whose first tensor is the output, one step on. `x` is the input after its
/// linear layer.
using Cell = Tensors (*)(const Tensor& x, const Tensors& state, const Weights& weights);

Tensors slices(const Tensor& tensor) { return aten::unbind.call<Tensors>(tensor); }

Tensors gates(const Tensor& all, size_t count) {
  const Tensors parts = aten::chunk.call<Tensors>(all, count, -1);
  PYINTERP_CHECK(parts.size() == count && all.size(-1) % count == 0, "cannot divide ", all.shape(),
                 " into ", count, " gates");
  return parts;
}

Tensor from_hidden(const Tensors& state, const Weights& weights) {
  return aten::linear(state[0], weights.hidden, weights.hidden_bias);
}

Tensors lstm_step(const Tensor& x, const Tensors& state, const Weights& weights) {
  const Tensors parts = gates(aten::add_(from_hidden(state, weights), x), 4);
  const Tensor admit = aten::sigmoid_(parts[0]), keep = aten::sigmoid_(parts[1]);
  const Tensor candidate = aten::tanh_(parts[2]), show = aten::sigmoid_(parts[3]);
  const Tensor kept = aten::mul(keep, state[1]);
  const Tensor cell = aten::add_(kept, aten::mul(admit, candidate)),
               h = aten::mul(show, aten::tanh(cell));
  return {weights.projection.defined() ? aten::linear(h, weights.projection) : h, cell};
}

Tensors gru_step(const Tensor& x, const Tensors& state, const Weights& weights) {
  const Tensors xs = gates(x, 3), hs = gates(from_hidden(state, weights), 3);
  const Tensor reset = aten::sigmoid_(aten::add_(hs[0], xs[0])),
               keep = aten::sigmoid_(aten::add_(hs[1], xs[1]));
  const Tensor candidate = aten::tanh_(aten::add(xs[2], aten::mul_(hs[2], reset)));
  return {aten::add_(aten::mul_(aten::sub(state[0], candidate), keep), candidate)};
}

template <const Op& Activation>
Tensors plain_step(const Tensor& x, const Tensors& state, const Weights& weights) {
  return {Activation(aten::add_(from_hidden(state, weights), x))};
}

/// Runs a cell over (steps, batch, features). Returns its outputs, and leaves its last state.
Tensor scan(Cell cell, const Tensor& input, const Weights& weights, bool backwards,
            Tensors& state) {
  Tensors steps = slices(aten::linear(input, weights.input, weights.input_bias));
  for (size_t i = 0; i < steps.size(); ++i) {
    Tensor& step = steps[backwards ? steps.size() - 1 - i : i];
    state = cell(step, state, weights);
    step = state[0];
  }
  return aten::stack(steps);
}

struct Options {
  bool has_biases;
  int64_t layers;
  double dropout;
  bool train, bidirectional, batch_first;
};

/// Returns the outputs, and then the last value of each part of the state.
Tensors run(Cell cell, const Tensor& input, const Tensors& initial, TensorList parameters,
            const Options& options) {
  PYINTERP_CHECK(input.dim() == 3 && input.size(options.batch_first) > 0,
                 "expected a 3-D input with at least one step, got ", input.shape());
  const int64_t directions = 1 + options.bidirectional;
  const int64_t count = product({options.layers, directions});
  const Dims leading{count, input.size(!options.batch_first)};
  for (const Tensor& part : initial) {
    PYINTERP_CHECK(count > 0 && part.dim() == 3 && same_shape(part.shape().first(2), leading),
                   "expected a 3-D state that starts with ", leading, ", got ", part.shape());
  }
  const bool projects = initial.front().size(2) != initial.back().size(2);
  const int64_t each = 2 + 2 * options.has_biases + projects;
  PYINTERP_CHECK(std::ssize(parameters) == product({count, each}), "expected ", each,
                 " parameters for each of ", count, " layers and directions, got ",
                 parameters.size());

  Tensor x = options.batch_first ? aten::transpose(input, 0, 1) : input;
  std::vector<Tensors> states;
  for (const Tensor& part : initial) states.push_back(slices(part));
  for (int64_t layer = 0; layer < options.layers; ++layer) {
    if (layer > 0) x = aten::dropout(x, options.dropout, options.train);
    Tensors outputs;
    for (int64_t i = layer * directions; i < (layer + 1) * directions; ++i) {
      const auto parameter = [&](int64_t j) { return parameters[i * each + j]; };
      Weights weights{parameter(0), parameter(1)};
      if (options.has_biases) weights.input_bias = parameter(2), weights.hidden_bias = parameter(3);
      if (projects) weights.projection = parameter(each - 1);
      Tensors state;
      for (const Tensors& part : states) state.push_back(part.at(i));
      outputs.push_back(scan(cell, x, weights, i % directions == 1, state));
      for (size_t j = 0; j < state.size(); ++j) states[j][i] = state[j];
    }
    x = options.bidirectional ? aten::cat(outputs, -1) : outputs[0];
  }
  Tensors results{options.batch_first ? aten::transpose(x, 0, 1) : x};
  for (const Tensors& part : states) results.push_back(aten::stack(part));
  return results;
}

const Tensors& both_states(const Tensors& state) {
  PYINTERP_CHECK(state.size() == 2, "hx must have 2 tensors, got ", state.size());
  return state;
}

std::tuple<Tensor, Tensor, Tensor> lstm(const Tensor& input, const Tensors& state,
                                        TensorList parameters, bool has_biases, int64_t layers,
                                        double dropout, bool train, bool both, bool batch_first) {
  const Tensors results = run(lstm_step, input, both_states(state), parameters,
                              {has_biases, layers, dropout, train, both, batch_first});
  return {results[0], results[1], results[2]};
}

template <Cell Step>
std::tuple<Tensor, Tensor> with_one_state(const Tensor& input, const Tensor& state,
                                          TensorList parameters, bool has_biases, int64_t layers,
                                          double dropout, bool train, bool both, bool batch_first) {
  const Tensors results = run(Step, input, {state}, parameters,
                              {has_biases, layers, dropout, train, both, batch_first});
  return {results[0], results[1]};
}

Tensors step_once(Cell cell, const Tensor& input, const Tensors& state, const Tensor& w_ih,
                  const Tensor& w_hh, OptionalTensor b_ih, OptionalTensor b_hh) {
  return cell(aten::linear(input, w_ih, b_ih), state, {w_ih, w_hh, {}, b_hh ? *b_hh : Tensor()});
}

template <Cell Step>
Tensor cell_with_one_state(const Tensor& input, const Tensor& state, const Tensor& w_ih,
                           const Tensor& w_hh, OptionalTensor b_ih, OptionalTensor b_hh) {
  return step_once(Step, input, {state}, w_ih, w_hh, b_ih, b_hh)[0];
}

}  // namespace

PYINTERP_BUILTINS(m) {
  const char* layers =
      " hx, Tensor[] params, bool has_biases, int num_layers, float dropout, bool train, bool "
      "bidirectional, bool batch_first) -> (Tensor, Tensor";
  m.composite(concat("lstm.input(Tensor input, Tensor[]", layers, ", Tensor)").c_str(), lstm);
  for (const auto& [name, kernel] : {std::pair{"gru", &with_one_state<gru_step>},
                                     {"rnn_tanh", &with_one_state<plain_step<aten::tanh>>},
                                     {"rnn_relu", &with_one_state<plain_step<aten::relu>>}}) {
    m.composite(concat(name, ".input(Tensor input, Tensor", layers, ")").c_str(), kernel);
  }
  const char* cell = " hx, Tensor w_ih, Tensor w_hh, Tensor? b_ih=None, Tensor? b_hh=None) -> ";
  m.composite(concat("lstm_cell(Tensor input, Tensor[]", cell, "(Tensor, Tensor)").c_str(),
              [](const Tensor& x, const Tensors& state, const Tensor& w_ih, const Tensor& w_hh,
                 OptionalTensor b_ih, OptionalTensor b_hh) {
                const Tensors next =
                    step_once(lstm_step, x, both_states(state), w_ih, w_hh, b_ih, b_hh);
                return std::tuple{next[0], next[1]};
              });
  for (const auto& [name, kernel] : {std::pair{"gru", &cell_with_one_state<gru_step>},
                                     {"rnn_tanh", &cell_with_one_state<plain_step<aten::tanh>>},
                                     {"rnn_relu", &cell_with_one_state<plain_step<aten::relu>>}}) {
    m.composite(concat(name, "_cell(Tensor input, Tensor", cell, "Tensor").c_str(), kernel);
  }
}

}  // namespace pyinterp::nn
