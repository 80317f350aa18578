// The fusion for a matmul, in two steps, so that a run can wait between them for others.
#pragma once

#include "graph/chain.h"

namespace pyinterp::graph {

/// A matmul whose operands are all at hand, and suit the fused kernel. It borrows from the frame.
struct ReadyMatmul {
  nn::LinearCall call;
  const Tensor* weight;
  nn::WeightOrder order;
  nn::Precision precision;

  int64_t rows() const { return call.input.numel() / call.input.size(-1); }
  /// Whether one pass over the weight can serve both.
  bool stacks_with(const ReadyMatmul& other) const;
};

/// A matmul as the graph spells it, and the nodes after it that its kernel can do as well.
struct Matmul {
  /// The call of linear, addmm or mm.
  const Node* node = nullptr;
  /// The node that transposes the weight for it, if there is one.
  const Node* transpose = nullptr;
  const Operand* input = nullptr;
  const Operand* weight = nullptr;
  const Operand* bias = nullptr;
  nn::WeightOrder order = nn::WeightOrder::Linear;
  /// addmm and mm refuse an input of any other rank.
  bool takes_matrix = false;

  /// Whether it stops at `node`, so that its result is what an `after` hook must see.
  bool is_bare = true;
  const Node* view = nullptr;
  EpilogueNodes epilogue_nodes = {};

  /// Empty if the operands do not suit the fused kernel.
  std::optional<ReadyMatmul> prepare(const Frame& frame, nn::Precision precision) const;
};

}  // namespace pyinterp::graph
