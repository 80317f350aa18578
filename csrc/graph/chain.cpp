#include "graph/chain.h"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace pyinterp::graph {
namespace {

using nn::Activation;

// An in-place addition may be replaced by one into new memory only if nobody can see the old.
bool is_private(const Operand& operand, const Uses& uses) {
  if (!operand.is_slot() || uses.readers[operand.slot] != 1) return false;
  const Node* producer = uses.producer[operand.slot];
  return producer && (producer->is("aten::batch_norm") || producer->is("aten::conv2d") ||
                      producer->is("aten::linear") || producer->is("aten::relu"));
}

const Operand* take_residual(Chain& chain) {
  for (size_t position : {0, 1}) {
    const Node* add = chain.follow({"aten::add.Tensor", "aten::add_.Tensor"}, position);
    if (!add || !is_number(add->args[2], 1)) continue;
    const Operand& other = add->args[1 - position];
    if (position == 1 && add->is("aten::add_.Tensor") && !is_private(other, chain.uses())) continue;
    if (other.is_slot() && chain.take()) return &other;
  }
  return nullptr;
}

const Operand* take_gate(Chain& chain) {
  for (size_t position : {0, 1}) {
    const Node* matmul = chain.follow({"aten::mul.Tensor"}, position);
    if (!matmul) continue;
    const Operand& other = matmul->args[1 - position];
    if (other.is_slot() && chain.take()) return &other;
  }
  return nullptr;
}

// Takes the next node if it is `name(slot, ...)` and its other arguments suit `accepts`.
template <class Accepts>
bool take_call(Chain& chain, std::string_view name, size_t slot, Accepts accepts) {
  const Node* node = chain.peek({name});
  if (!node || !node->args[0].is_slot(slot) || !accepts(*node)) return false;
  if (node->is("aten::add.Tensor") && !is_number(node->args[2], 1)) return false;
  return chain.take();
}

// GPT-2 spells it out: 0.5 * x * (1 + tanh(sqrt(2 / pi) * (x + 0.044715 * x^3))).
bool take_spelled_gelu(Chain& chain) {
  const size_t x = chain.value();
  if (chain.uses().readers[x] != 3) return false;
  Chain trial = chain;
  const auto by_number = [](double number) {
    return [number](const Node& node) { return is_number(node.args[1], number); };
  };
  const auto by_last = [&](const Node& node) { return node.args[1].is_slot(trial.value()); };
  const auto alone = [](const Node&) { return true; };
  // Each value in between must have one reader, since the fusion never makes it.
  const auto step = [&](std::string_view name, size_t slot, auto accepts) {
    return take_call(trial, name, slot, accepts) && chain.uses().readers[trial.value()] == 1;
  };
  if (!step("aten::mul.Tensor", x, by_number(0.5))) return false;
  const size_t half = trial.value();
  const bool matched =
      step("aten::pow.Tensor_Scalar", x, by_number(3)) &&
      step("aten::mul.Tensor", trial.value(), by_number(0.044715)) &&
      step("aten::add.Tensor", x, by_last) &&
      step("aten::mul.Tensor", trial.value(), by_number(std::sqrt(2 / std::numbers::pi))) &&
      step("aten::tanh", trial.value(), alone) &&
      step("aten::add.Tensor", trial.value(), by_number(1)) &&
      take_call(trial, "aten::mul.Tensor", half, by_last);
  if (matched) chain = trial;
  return matched;
}

Activation take_activation(Chain& chain) {
  if (chain.follow({"aten::relu", "aten::relu_"}) && chain.take()) return Activation::Relu;
  if (chain.follow({"aten::silu", "aten::silu_"}) && chain.take()) return Activation::Silu;
  if (const Node* gelu = chain.follow({"aten::gelu"})) {
    const Value& approximate = gelu->args[1].value;
    if (approximate == Value("none") && chain.take()) return Activation::Gelu;
    if (approximate == Value("tanh") && chain.take()) return Activation::GeluTanh;
  }
  return take_spelled_gelu(chain) ? Activation::GeluTanh : Activation::None;
}

}  // namespace

Uses::Uses(const Graph& graph) : producer(graph.slots), readers(graph.slots) {
  const auto count = [&](size_t slot) { ++readers[slot]; };
  for (const Node& node : graph.nodes) {
    node.for_each_read(count);
    node.results.for_each_slot([&](size_t slot) { producer[slot] = &node; });
  }
  graph.result.for_each_slot(count);
}

size_t Chain::next() const {
  size_t index = end_;
  while (index < graph_->nodes.size() && !graph_->nodes[index].target) ++index;
  return index;
}

const Node* Chain::peek(std::initializer_list<std::string_view> names) const {
  if (next() == graph_->nodes.size()) return nullptr;
  const Node& node = graph_->nodes[next()];
  const bool named = std::ranges::any_of(names, [&](auto name) { return node.is(name); });
  return named && !node.autocast ? &node : nullptr;
}

const Node* Chain::follow(std::initializer_list<std::string_view> names, size_t position) const {
  const Node* node = peek(names);
  const bool reads = node && position < node->args.size() && node->args[position].is_slot(value_);
  return reads && uses_->readers[value_] == 1 ? node : nullptr;
}

bool Chain::take() {
  const Node& node = graph_->nodes[next()];
  const Operand& first = node.results.items.empty() ? node.results : node.results.items[0];
  bool usable = first.is_slot();
  node.results.for_each_slot(
      [&](size_t slot) { usable &= first.is_slot(slot) || uses_->readers[slot] == 0; });
  if (!usable) return false;
  value_ = first.slot;
  end_ = next() + 1;
  add_reach(node.target->name, skipped_);
  return true;
}

Fusion Chain::fusion(std::function<Tensor(const Frame&)> run) const {
  return {.end = end_, .slot = value_, .skipped = skipped_, .run = std::move(run)};
}

bool EpilogueNodes::extend(Chain& chain) {
  if (gate || activation != Activation::None) return false;
  if (!residual) {
    residual = take_residual(chain);
    if (residual) return true;
  }
  activation = take_activation(chain);
  if (activation != Activation::None) return true;
  if (!residual) gate = take_gate(chain);
  return gate != nullptr;
}

std::optional<nn::Epilogue> EpilogueNodes::evaluate(const Frame& frame) const {
  nn::Epilogue epilogue{.activation = activation};
  const Operand* operand = gate ? gate : residual;
  if (!operand) return epilogue;
  const Value& value = value_of(*operand, frame);
  if (!value.is_tensor()) return std::nullopt;
  if (gate) {
    epilogue.gate = value.to_tensor();
  } else {
    epilogue.residual = value.to_tensor();
  }
  return epilogue;
}

const Value& value_of(const Operand& operand, const Frame& frame) {
  return operand.is_slot() ? frame[operand.slot] : operand.value;
}

std::optional<double> number_in(const Operand& operand) {
  const Value& value = operand.value;
  if (value.is_number()) return value.to_double();
  if (!value.is_tensor() || !value.to_tensor().is_wrapped_number()) return std::nullopt;
  if (is_complex(value.to_tensor().dtype())) return std::nullopt;
  return value.to_tensor().item().to<double>();
}

}  // namespace pyinterp::graph
