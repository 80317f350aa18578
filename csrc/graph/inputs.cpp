// Matches a call's arguments to a graph's inputs, and checks them.
#include <algorithm>

#include "graph/graph.h"

namespace pyinterp::graph {
namespace {

using Tag = Value::Tag;

std::string parameter_names(const Graph& graph) {
  std::string names;
  for (const Keyword& parameter : graph.parameters) {
    names += concat(names.empty() ? "" : ", ", parameter.name);
  }
  return concat("(", names, ")");
}

void check_input(const Input& input, const Value& value) {
  if (!input.dtype) {
    PYINTERP_CHECK_AS(Type, value.is_number(), "input '", input.name, "' must be a number, not ",
                      name_of(value.tag()));
    return;
  }
  PYINTERP_CHECK_AS(Type, value.is_tensor(), "input '", input.name,
                    "' must be a tensor or a NumPy array, not ",
                    value.tag() == Tag::Pickled ? "another object" : name_of(value.tag()));
  const Tensor& tensor = value.to_tensor();
  PYINTERP_CHECK_AS(Type, tensor.dtype() == *input.dtype, "input '", input.name,
                    "' must have dtype ", *input.dtype, ", not ", tensor.dtype());
  PYINTERP_CHECK_AS(Value, tensor.dim() == input.rank, "input '", input.name, "' must have ",
                    input.rank, " dimensions, but its shape is ", tensor.shape());
}

void check_fixed(std::string_view name, const Value& fixed, const Value& value) {
  const bool numbers = fixed.is_number() && value.is_number();
  if (numbers ? fixed.to_double() == value.to_double() : fixed == value) return;
  std::string text = fixed.is_number() ? concat(fixed.to_scalar()) : concat(name_of(fixed.tag()));
  if (fixed.tag() == Tag::String) text = concat("'", fixed.to_string(), "'");
  fail(ErrorKind::Value, "input '", name, "' was fixed to ", text, " when the program was made");
}

// Walks an argument beside the tree of inputs that it must match.
void unpack(const Graph& graph, std::string_view name, const Operand& tree, const Value& value,
            Frame& frame) {
  if (tree.is_literal()) return check_fixed(name, tree.value, value);
  if (tree.is_slot()) {
    check_input(graph.inputs[tree.slot], value);
    frame[tree.slot] = value.borrowed();
    return;
  }
  const bool is_dict = tree.tag == Tag::Dict;
  const bool same_kind =
      is_dict ? value.tag() == Tag::Dict : value.tag() == Tag::List || value.tag() == Tag::Tuple;
  PYINTERP_CHECK_AS(Type, same_kind && value.items().size() == tree.items.size(), "input '", name,
                    "' needs a ", is_dict ? "dict" : "list or tuple", " of ",
                    tree.items.size() / (is_dict ? 2 : 1), " items");
  const Args items = value.items();
  for (size_t i = is_dict; i < items.size(); i += is_dict ? 2 : 1) {
    size_t at = i;
    if (is_dict) {
      const Value& key = tree.items[i - 1].value;
      for (at = 1; at < items.size() && items[at - 1] != key;) at += 2;
      PYINTERP_CHECK_AS(Type, at < items.size(), "input '", name, "' lacks the key ",
                        key.is_number() ? concat(key.to_scalar()) : concat(key.to_string()));
    }
    unpack(graph, name, tree.items[i], items[at], frame);
  }
}

bool holds(const Check& check, const Frame& frame) {
  try {
    return check.condition.evaluate(frame).to_double() != 0;
  } catch (const Error&) {
    return false;  // It divides by a size of zero, for instance.
  }
}

std::string describe_inputs(const Graph& graph, const Frame& frame) {
  std::string text;
  for (size_t i = 0; i < graph.inputs.size(); ++i) {
    const Value& value = frame[i];
    if (value.is_none()) continue;
    text +=
        concat(text.empty() ? "" : ", ", graph.inputs[i].name, " ",
               value.is_tensor() ? concat(value.to_tensor().shape()) : concat(value.to_scalar()));
  }
  return text;
}

}  // namespace

Frame bind_inputs(const Graph& graph, Args positional, Args keywords) {
  const std::vector<Keyword>& parameters = graph.parameters;
  PYINTERP_CHECK_AS(Type, positional.size() <= parameters.size(), "the program takes ",
                    parameter_names(graph), ", but got ", positional.size(), " inputs");
  std::vector<const Value*> given(parameters.size());
  for (size_t i = 0; i < positional.size(); ++i) given[i] = &positional[i];
  for (size_t i = 0; i + 1 < keywords.size(); i += 2) {
    const std::string_view name = keywords[i].to_string();
    const size_t at = std::ranges::find(parameters, name, &Keyword::name) - parameters.begin();
    PYINTERP_CHECK_AS(Type, at < given.size(), "the program has no input '", name, "'; it takes ",
                      parameter_names(graph));
    PYINTERP_CHECK_AS(Type, !given[at], "input '", name, "' was given twice");
    given[at] = &keywords[i + 1];
  }

  Frame frame(graph.slots);
  for (size_t i = 0; i < parameters.size(); ++i) {
    const auto& [name, tree] = parameters[i];
    PYINTERP_CHECK_AS(Type, given[i] || tree.is_literal(), "input '", name,
                      "' is missing; the program takes ", parameter_names(graph));
    if (given[i]) unpack(graph, name, tree, *given[i], frame);
  }
  for (const Check& check : graph.checks) {
    PYINTERP_CHECK_AS(Value, holds(check, frame), check.message, "; got ",
                      describe_inputs(graph, frame));
  }
  return frame;
}

}  // namespace pyinterp::graph
