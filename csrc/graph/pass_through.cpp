#include "graph/pass_through.h"

#include <cstring>

#include "dispatch/dispatcher.h"

namespace pyinterp::graph {

void check_passed_through(const Node& node, const Value& argument, const Value& result) {
  if (!argument.is_tensor() || !result.is_tensor()) return;
  const Tensor &given = argument.to_tensor(), &made = result.to_tensor();
  for (const Tensor* tensor : {&given, &made}) {
    if (tensor->device() != Device::CPU || tensor->subclass()) return;
  }
  if (made.dtype() != given.dtype() || made.data() == given.data() || made.numel() == 0) return;
  const size_t nbytes = made.numel() * item_size(made.dtype());
  if (made.numel() == given.numel() &&
      std::memcmp(made.deep_copy().data(), given.deep_copy().data(), nbytes) == 0) {
    return;
  }
  throw_attributed(
      ErrorKind::Runtime, ErrorOrigin::Override,
      concat(node.target->name, ": a hook or an override changed its result in '",
             node.module ? node.module->path : "", "'. There it returns its input unchanged, and ",
             "the export does not show which of the later readers mean its result and which its ",
             "input. Change the operator that makes that input, or one that reads the result"));
}

}  // namespace pyinterp::graph
