// A convolution with its batch normalisation, then a residual addition and an activation.
#include <algorithm>

#include "graph/chain.h"

namespace pyinterp::graph {
namespace {

struct Convolution {
  const Node* convolution;
  bool channels_last;
  nn::BatchNorm norm = {};
  Tail tail = {};

  Tensor operator()(const Frame& frame) const {
    const std::vector<Operand>& args = convolution->args;
    const Value& input = value_of(args[0], frame);
    const std::optional<nn::Epilogue> epilogue = tail.evaluate(frame);
    if (!input.is_tensor() || input.to_tensor().dim() != 4 || !epilogue) return {};
    return nn::fused_convolution(input.to_tensor(), args[1].value.to_tensor(),
                                 args[2].value.to_optional_tensor(), args[3].value.to_ints(),
                                 args[4].value.to_ints(), args[5].value.to_ints(),
                                 args.back().value.to_int(), norm, *epilogue, channels_last);
  }
};

bool is_constant_after_input(const Node& node) {
  return std::all_of(node.args.begin() + 1, node.args.end(), std::mem_fn(&Operand::is_literal));
}

std::optional<nn::BatchNorm> take_batch_norm(Chain& chain) {
  const Node* node =
      chain.follow({"aten::batch_norm", "aten::_native_batch_norm_legit_no_training"});
  if (!node || !is_constant_after_input(*node)) return std::nullopt;
  const auto arg = [&](size_t i) -> const Value& { return node->args[i].value; };
  const bool has_flag = node->is("aten::batch_norm");
  if ((has_flag && arg(5).to_bool()) || arg(3).is_none() || arg(4).is_none() || !chain.take()) {
    return std::nullopt;
  }
  return nn::BatchNorm{arg(1).to_optional_tensor(), arg(2).to_optional_tensor(), arg(3).to_tensor(),
                       arg(4).to_tensor(), arg(6 + has_flag).to_double()};
}

}  // namespace

std::vector<Shortcut> match_convolution(Chain chain, bool channels_last) {
  const Node* node = chain.peek({"aten::conv2d", "aten::convolution"});
  if (!node || !is_constant_after_input(*node)) return {};
  if (node->args[1].value.to_tensor().dim() != 4) return {};
  const bool transposed = node->is("aten::convolution") && node->args[6].value.to_bool();
  if (transposed || !chain.take()) return {};

  Convolution convolution{node, channels_last};
  std::vector<Shortcut> shortcuts{chain.shortcut(convolution)};
  if (const std::optional<nn::BatchNorm> norm = take_batch_norm(chain)) {
    convolution.norm = *norm;
    shortcuts.push_back(chain.shortcut(convolution));
  }
  while (convolution.tail.extend(chain)) shortcuts.push_back(chain.shortcut(convolution));
  for (Shortcut& shortcut : shortcuts) shortcut.channels_last = channels_last;
  return shortcuts;
}

}  // namespace pyinterp::graph
