#include "graph/graph.h"

#include <algorithm>

#include "dispatch/thread_state.h"

namespace pyinterp::graph {

std::shared_ptr<const Operator> Target::resolve() const {
  if (!entry) return nullptr;
  ThreadState& thread = calling_thread();
  const ReadGuard guard(thread);
  return thread.context->table(*entry).op;
}

const WeightSlot* Graph::weight_in(size_t slot) const {
  const auto found = std::ranges::lower_bound(weights, slot, {}, &WeightSlot::slot);
  return found != weights.end() && found->slot == slot ? &*found : nullptr;
}

Tensor Graph::exported_weight(const Operand& operand) const {
  const WeightSlot* weight = operand.is_slot() ? weight_in(operand.slot) : nullptr;
  return weight && !weight->is_state ? weight->exported : Tensor();
}

}  // namespace pyinterp::graph
