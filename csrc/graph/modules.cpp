#include "graph/modules.h"

#include <algorithm>
#include <map>
#include <set>

#include "graph/aliasing.h"

namespace pyinterp::graph {
namespace {

// Export puts such a node wherever a size is first known or needed, in any module or in none. So it
// neither extends a module nor splits one.
bool is_size_node(const Node& node) {
  if (!node.target) return true;
  const std::string& name = node.target->name;
  return name.starts_with("aten::sym_") || name == "aten::_assert_scalar" ||
         name == "aten::_assert_tensor_metadata";
}

bool gives_tensors(const Node& node) {
  if (!node.target || !node.target->builtin) return false;
  return std::ranges::all_of(node.target->builtin->schema().returns, [](const Argument& result) {
    return result.type.kind == Type::Kind::Tensor;
  });
}

bool is_inside(const Module* module, const Module& outer) {
  while (module && module != &outer) module = module->parent;
  return module != nullptr;
}

/// Where the nodes of one call lie, those of the calls inside it included and size nodes apart.
struct Extent {
  size_t first = kNone;
  size_t end = 0;
  size_t count = 0;
};

class Cutter {
 public:
  Cutter(const Graph& graph, const std::vector<ModuleCall>& calls)
      : graph_(graph),
        calls_(calls),
        made_by_(graph.slots, kNone),
        last_read_(graph.slots, 0),
        weight_slot_(graph.slots, kNone),
        work_before_{0} {
    for (const WeightSlot& weight : graph.weights) weight_slot_[weight.slot] = weight.slot;
    for (size_t i = 0; i < graph.nodes.size(); ++i) note(i);
    graph.result.for_each_slot([&](size_t slot) { last_read_[slot] = graph.nodes.size(); });
  }

  std::vector<Cut> cuts(const Module* outer) const {
    std::vector<Cut> cuts;
    for (const auto& [call, extent] : extents_) {
      if (!is_inside(outer, *calls_[call].module)) cuts.push_back(cut(call, extent));
    }
    // A call comes after its parent, and stays there if they begin at the same node.
    std::ranges::stable_sort(cuts, {}, &Cut::first);
    return cuts;
  }

 private:
  void note(size_t index) {
    const Node& node = graph_.nodes[index];
    node.for_each_read([&](size_t slot) { last_read_[slot] = index; });
    node.results.for_each_slot([&](size_t slot) { made_by_[slot] = index; });
    if (const Operand* written = returned_argument(node); written && written->is_slot()) {
      weight_slot_[node.results.slot] = weight_slot_[written->slot];
    }
    const bool does_work = !is_size_node(node);
    work_before_.push_back(work_before_.back() + (does_work ? 1 : 0));
    for (size_t call = node.call; call != kNone; call = calls_[call].parent) {
      Extent& extent = extents_[call];
      if (!does_work) continue;
      extent.first = std::min(extent.first, index);
      extent.end = index + 1;
      ++extent.count;
    }
  }

  bool belongs_to(const Node& node, size_t call) const {
    size_t around = node.call;
    while (around != kNone && around != call) around = calls_[around].parent;
    return around == call;
  }

  Cut cut(size_t call, const Extent& extent) const {
    Cut cut;
    cut.module = calls_[call].module;
    cut.obstacle = obstacle(call, extent);
    if (!cut.obstacle.empty()) return cut;
    cut.first = extent.first;
    cut.end = extent.end;
    // A module often begins by asserting its input's dtype, and so does its fusion.
    while (cut.first > 0) {
      const Node& before = graph_.nodes[cut.first - 1];
      if (!is_size_node(before) || !before.results.is_literal() || !belongs_to(before, call)) break;
      --cut.first;
    }
    find_inputs(cut);
    find_outputs(cut);
    return cut;
  }

  std::string obstacle(size_t call, const Extent& extent) const {
    if (!calls_[call].obstacle.empty()) return calls_[call].obstacle;
    if (extent.count == 0) return "the exported graph has no operator of it that computes a tensor";
    if (work_before_[extent.end] - work_before_[extent.first] == extent.count) return {};
    const Node* stranger = &graph_.nodes[extent.first];
    while (is_size_node(*stranger) || belongs_to(*stranger, call)) ++stranger;
    const bool is_named = stranger->module && !stranger->module->path.empty();
    return concat("its operators are not consecutive in the graph: ", stranger->target->name,
                  is_named ? concat(" of '", stranger->module->path, "'") : " of the model itself",
                  " runs between them");
  }

  bool is_made_outside(size_t slot, const Cut& cut) const {
    return made_by_[slot] == kNone || made_by_[slot] < cut.first;
  }

  void find_inputs(Cut& cut) const {
    // A size node counts only if the module's own work depends on it.
    std::set<size_t> needed;
    std::vector<const Node*> readers;
    for (size_t i = cut.end; i-- > cut.first;) {
      const Node& node = graph_.nodes[i];
      bool counts = !is_size_node(node);
      node.results.for_each_slot([&](size_t slot) { counts |= needed.contains(slot); });
      if (!counts) continue;
      readers.push_back(&node);
      node.for_each_read([&](size_t slot) { needed.insert(slot); });
    }
    std::ranges::reverse(readers);
    for (const Node* node : readers) {
      node->for_each_read([&](size_t slot) {
        const bool is_input = is_made_outside(slot, cut) && weight_slot_[slot] == kNone;
        if (is_input && needed.erase(slot) > 0) cut.inputs.push_back(slot);
      });
    }
  }

  void find_outputs(Cut& cut) const {
    std::set<size_t> filled;  // The module's slots that have a value once it has been replaced.
    for (size_t i = cut.first; i < cut.end; ++i) {
      const Node& node = graph_.nodes[i];
      bool can_run = is_size_node(node);
      node.for_each_read(
          [&](size_t slot) { can_run &= is_made_outside(slot, cut) || filled.contains(slot); });
      if (can_run) cut.size_nodes.push_back(i);
      node.results.for_each_slot([&](size_t slot) {
        const bool is_read_afterwards = last_read_[slot] >= cut.end;
        if (can_run || is_read_afterwards) filled.insert(slot);
        if (can_run || !is_read_afterwards) return;
        if (weight_slot_[slot] != kNone) {
          cut.written_state.emplace_back(slot, weight_slot_[slot]);
        } else {
          cut.outputs.push_back({slot, gives_tensors(node)});
        }
      });
    }
  }

  const Graph& graph_;
  const std::vector<ModuleCall>& calls_;
  std::map<size_t, Extent> extents_;
  // These three are by slot.
  std::vector<size_t> made_by_;
  std::vector<size_t> last_read_;
  /// The slot of the weight or state that it is, perhaps as the result of a write in place.
  std::vector<size_t> weight_slot_;
  /// By node: how many before it are not size nodes.
  std::vector<size_t> work_before_;
};

}  // namespace

std::vector<Cut> find_cuts(const Graph& graph, const std::vector<ModuleCall>& calls,
                           const Module* outer) {
  return Cutter(graph, calls).cuts(outer);
}

}  // namespace pyinterp::graph
