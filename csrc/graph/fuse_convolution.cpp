// A convolution with its batch normalisation, then a residual addition and an activation.
#include <algorithm>

#include "graph/chain.h"

namespace pyinterp::graph {
namespace {

// Empty if the operand is neither a tensor nor None.
std::optional<OptionalTensor> optional_tensor(const Operand& operand, const Frame& frame) {
  const Value& value = value_of(operand, frame);
  if (!value.is_tensor() && !value.is_none()) return std::nullopt;
  return std::optional<OptionalTensor>(std::in_place, value.to_optional_tensor());
}

std::optional<nn::BatchNorm> evaluate_norm(const Node* node, const Frame& frame) {
  if (!node) return nn::BatchNorm{};
  const auto weight = optional_tensor(node->args[1], frame);
  const auto bias = optional_tensor(node->args[2], frame);
  const Value& mean = value_of(node->args[3], frame);
  const Value& variance = value_of(node->args[4], frame);
  if (!weight || !bias || !mean.is_tensor() || !variance.is_tensor()) return std::nullopt;
  const size_t eps_position = node->is("aten::batch_norm") ? 7 : 6;
  return nn::BatchNorm{*weight, *bias, mean.to_tensor(), variance.to_tensor(),
                       node->args[eps_position].value.to_double()};
}

struct Convolution {
  const Node* convolution;
  bool channels_last;
  const Node* norm = nullptr;
  EpilogueNodes epilogue_nodes = {};

  Tensor operator()(const Frame& frame, nn::Precision precision) const {
    const std::vector<Operand>& args = convolution->args;
    const Value& input = value_of(args[0], frame);
    const Value& weight = value_of(args[1], frame);
    const auto bias = optional_tensor(args[2], frame);
    const std::optional<nn::BatchNorm> batch_norm = evaluate_norm(norm, frame);
    const std::optional<nn::Epilogue> epilogue = epilogue_nodes.evaluate(frame);
    if (!input.is_tensor() || !weight.is_tensor() || !bias || !batch_norm || !epilogue) return {};
    if (input.to_tensor().dim() != 4 || weight.to_tensor().dim() != 4) return {};
    return nn::fused_convolution(input.to_tensor(), weight.to_tensor(), *bias,
                                 args[3].value.to_ints(), args[4].value.to_ints(),
                                 args[5].value.to_ints(), args.back().value.to_int(), *batch_norm,
                                 *epilogue, channels_last, precision);
  }
};

bool has_literals_from(const Node& node, size_t first) {
  return std::all_of(node.args.begin() + first, node.args.end(), std::mem_fn(&Operand::is_literal));
}

const Node* take_batch_norm(Chain& chain) {
  const Node* node =
      chain.follow({"aten::batch_norm", "aten::_native_batch_norm_legit_no_training"});
  if (!node || !has_literals_from(*node, 5)) return nullptr;
  const bool training = node->is("aten::batch_norm") && node->args[5].value.to_bool();
  return !training && chain.take() ? node : nullptr;
}

Fusion fusion_for(const Convolution& convolution, const Chain& chain) {
  Fusion fusion = chain.fusion(nullptr);
  fusion.run_at_precision = convolution;
  fusion.channels_last = convolution.channels_last;
  return fusion;
}

}  // namespace

std::vector<Fusion> match_convolution(Chain chain, bool channels_last) {
  const Node* node = chain.peek({"aten::conv2d", "aten::convolution"});
  if (!node || !has_literals_from(*node, 3)) return {};
  const bool transposed = node->is("aten::convolution") && node->args[6].value.to_bool();
  if (transposed || !chain.take()) return {};

  Convolution convolution{node, channels_last};
  std::vector<Fusion> fusions{fusion_for(convolution, chain)};
  convolution.norm = take_batch_norm(chain);
  if (convolution.norm) fusions.push_back(fusion_for(convolution, chain));
  while (convolution.epilogue_nodes.extend(chain))
    fusions.push_back(fusion_for(convolution, chain));
  return fusions;
}

}  // namespace pyinterp::graph
