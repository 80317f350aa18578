// The tensors with which a plan runs: those of a program, of a variant of it, or of an instance.
#pragma once

#include "graph/graph.h"

namespace pyinterp::graph {

struct Weights : NamedWeights {
  /// In the order of Plan::weights.
  std::vector<Tensor> tensors;
};

/// A dict of tensors, with a frozen copy in place of each that is not frozen. Tensors that shared a
/// storage still do.
Value frozen_copies(const Value& dict);

std::shared_ptr<const Weights> exported_weights(const Plan& plan);

/// `replacements` holds name, tensor, name, tensor. Throws unless each fits the weight it names.
std::shared_ptr<const Weights> with_replacements(const Plan& plan, const Weights& weights,
                                                 Args replacements);

/// The same weights, with a writable copy of the state. Its zeros take no memory until written.
std::shared_ptr<const Weights> with_own_state(const Plan& plan, const Weights& weights);

/// Whether two tensors have the same dtype, shape, strides and offset.
bool is_same_view(const Tensor& a, const Tensor& b);

bool is_all_zero(std::string_view bytes);
/// Frozen zeros that take no memory, and that with_own_state() copies without reading.
Ref<Storage> frozen_zeros(int64_t nbytes);

}  // namespace pyinterp::graph
