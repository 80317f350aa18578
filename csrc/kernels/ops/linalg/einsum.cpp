// einsum. Every operand is given the same dimensions, the output's and then the summed ones, and
// they are contracted from left to right with bmm.
#include <algorithm>

#include "kernels/aten.h"
#include "kernels/ops/nn_common.h"

namespace pyinterp::nn {
namespace {

/// A label for each dimension: a letter, or -n for the nth from the end of those under "...".
using Labels = std::vector<int>;

bool has(const Labels& labels, int label) { return std::ranges::count(labels, label) > 0; }

/// Reads one term. `dots(letters)` says how many dimensions its "..." stands for.
template <class Dots>
Labels parse_term(std::string_view term, Dots dots) {
  Labels labels;
  const size_t at = term.find("...");
  for (size_t i = 0; i < term.size(); ++i) {
    if (i == at) {
      for (int64_t n = dots(std::ssize(term) - 3); n > 0; --n) labels.push_back(-n);
      i += 2;
      continue;
    }
    const char lower = term[i] | 0x20;
    PYINTERP_CHECK(lower >= 'a' && lower <= 'z',
                   "subscripts must be letters or one \"...\", got \"", term, "\"");
    labels.push_back(term[i]);
  }
  return labels;
}

struct Equation {
  std::vector<Labels> inputs;
  Labels order;  // The output's labels, and then the rest.
  size_t output_rank;
};

Equation parse(std::string_view equation, TensorList operands) {
  std::string text(equation);
  std::erase(text, ' ');
  const size_t arrow = text.find("->");
  std::string_view left = std::string_view(text).substr(0, arrow);
  const size_t terms = std::ranges::count(left, ',') + 1;
  PYINTERP_CHECK(terms == operands.size(), "the equation has ", terms, " operands, got ",
                 operands.size());

  Equation result;
  Labels all;
  for (const Tensor& operand : operands) {
    const std::string_view term = left.substr(0, left.find(','));
    left.remove_prefix(std::min(left.size(), term.size() + 1));
    const Labels labels = parse_term(term, [&](int64_t n) { return operand.dim() - n; });
    PYINTERP_CHECK(std::ssize(labels) == operand.dim(), "subscripts \"", term,
                   "\" do not fit an operand of shape ", operand.shape());
    result.inputs.push_back(labels);
    all.insert(all.end(), labels.begin(), labels.end());
  }
  std::ranges::sort(all);

  Labels& order = result.order;
  if (arrow != text.npos) {
    const int dots = all.empty() ? 0 : -all.front();
    order = parse_term(std::string_view(text).substr(arrow + 2), [&](int64_t) { return dots; });
  }
  for (const int label : order) {
    PYINTERP_CHECK(has(all, label) && std::ranges::count(order, label) == 1, "output subscript ",
                   static_cast<char>(label), " must appear once there, and in some operand");
  }
  for (const int label : all) {
    const bool kept = arrow == text.npos && (label < 0 || std::ranges::count(all, label) == 1);
    if (kept && !has(order, label)) order.push_back(label);
  }
  result.output_rank = order.size();
  for (const int label : all) {
    if (!has(order, label)) order.push_back(label);
  }
  return result;
}

/// Gives `operand` a dimension for each label of `order`, of size 1 where it has none.
Tensor align(Tensor operand, Labels labels, const Labels& order) {
  for (int64_t i = 1; i < std::ssize(labels); ++i) {
    const int64_t first = std::ranges::find(labels, labels[i]) - labels.begin();
    if (first == i) continue;
    PYINTERP_CHECK(operand.size(first) == operand.size(i), "a repeated subscript has sizes ",
                   operand.size(first), " and ", operand.size(i));
    operand = aten::diagonal(operand, 0, first, i);
    labels.push_back(labels[i]);
    labels.erase(labels.begin() + i);
    labels.erase(labels.begin() + first);
    i = 0;
  }
  Dims dims;
  for (const int label : order) {
    dims.push_back(std::ranges::find(labels, label) - labels.begin());
    if (has(labels, label)) continue;
    operand = aten::unsqueeze(operand, operand.dim());
    labels.push_back(label);
  }
  return aten::permute(operand, dims);
}

/// The product of two aligned operands, summed over the dimensions that `summed` marks.
Tensor contract(Tensor a, Tensor b, const std::vector<bool>& summed) {
  enum { kBatch, kRows, kInner, kColumns };
  Dims groups[4], only_a, only_b;
  for (int64_t dim = 0; dim < a.dim(); ++dim) {
    const bool in_a = a.size(dim) != 1, in_b = b.size(dim) != 1;
    if (summed[dim] && in_a != in_b) (in_a ? only_a : only_b).push_back(dim);
    const int kept = in_a && in_b ? kBatch : in_a && !summed[dim] ? kRows : kColumns;
    groups[summed[dim] && in_a && in_b ? kInner : kept].push_back(dim);
  }
  if (!only_a.empty()) a = aten::sum_dim_intlist(a, only_a, true);
  if (!only_b.empty()) b = aten::sum_dim_intlist(b, only_b, true);
  if (groups[kInner].empty()) return aten::mul(a, b);

  // One order serves both, since each has size 1 in the group that is the other's alone.
  Dims order, shape, back(a.dim());
  int64_t sizes[] = {1, 1, 1, 1};
  for (int group = kBatch; group <= kColumns; ++group) {
    for (const int64_t dim : groups[group]) {
      const int64_t size = (group == kColumns ? b : a).size(dim);
      sizes[group] = product({sizes[group], size});
      back[dim] = order.size();
      order.push_back(dim);
      shape.push_back(group == kInner ? 1 : size);
    }
  }
  a = aten::reshape(aten::permute(a, order), Dims{sizes[kBatch], sizes[kRows], sizes[kInner]});
  b = aten::reshape(aten::permute(b, order), Dims{sizes[kBatch], sizes[kInner], sizes[kColumns]});
  return aten::permute(aten::view(aten::bmm(a, b), shape), back);
}

/// `path` only advises on the order of contraction, which changes no result.
Tensor einsum(std::string_view text, TensorList tensors, std::optional<IntSpan>) {
  const Equation equation = parse(text, tensors);
  const size_t rank = equation.order.size();
  std::vector<Tensor> operands;
  Dims sizes(rank, 1), last_use(rank, 0);
  for (size_t i = 0; i < tensors.size(); ++i) {
    operands.push_back(align(tensors[i], equation.inputs[i], equation.order));
    for (size_t dim = 0; dim < rank; ++dim) {
      const int64_t size = operands[i].size(dim);
      if (size == 1) continue;
      const int label = equation.order[dim];
      PYINTERP_CHECK(sizes[dim] == 1 || sizes[dim] == size, "subscript ",
                     label < 0 ? "..." : std::string(1, label), " has size ", size, " in operand ",
                     i, ", and ", sizes[dim], " in an earlier one");
      sizes[dim] = size;
      last_use[dim] = i;
    }
  }

  Tensor result = operands[0];
  for (int64_t i = 1; i < std::ssize(operands); ++i) {
    std::vector<bool> summed(rank);
    for (size_t dim = equation.output_rank; dim < rank; ++dim) summed[dim] = last_use[dim] <= i;
    result = contract(result, operands[i], summed);
  }
  if (equation.output_rank == rank) return result;
  if (operands.size() > 1) return aten::view(result, result.shape().first(equation.output_rank));
  Dims rest;
  for (size_t dim = equation.output_rank; dim < rank; ++dim) rest.push_back(dim);
  return aten::sum_dim_intlist(result, rest);
}

}  // namespace

PYINTERP_BUILTINS(m) {
  m.composite("einsum(str equation, Tensor[] tensors, *, int[]? path=None) -> Tensor", einsum);
}

}  // namespace pyinterp::nn
