// Matches a call's arguments to a graph's inputs, and checks them.
#include <algorithm>

#include "graph/graph.h"

namespace pyinterp::graph {
namespace {

using Tag = Value::Tag;

std::string parameter_names(const Plan& plan) {
  std::string names;
  for (const Keyword& parameter : plan.parameters) {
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

const Value& dict_item(std::string_view name, const Value& dict, const Value& key) {
  const Args items = dict.items();
  for (size_t i = 0; i + 1 < items.size(); i += 2) {
    if (items[i] == key) return items[i + 1];
  }
  fail(ErrorKind::Type, "input '", name, "' lacks the key ",
       key.is_number() ? concat(key.to_scalar()) : concat(key.to_string()));
}

// Walks an argument beside the tree of inputs that it must match.
void unpack(const Plan& plan, std::string_view name, const Operand& tree, const Value& value,
            Frame& frame) {
  if (tree.is_literal()) return check_fixed(name, tree.value, value);
  if (tree.is_slot()) {
    check_input(plan.inputs[tree.slot], value);
    frame[tree.slot] = value.borrowed();
    return;
  }
  if (tree.tag == Tag::Dict) {
    PYINTERP_CHECK_AS(Type, value.tag() == Tag::Dict && value.items().size() == tree.items.size(),
                      "input '", name, "' needs a dict of ", tree.items.size() / 2, " items");
    for (size_t i = 0; i < tree.items.size(); i += 2) {
      const Value& item = dict_item(name, value, tree.items[i].value);
      unpack(plan, name, tree.items[i + 1], item, frame);
    }
    return;
  }
  const bool is_sequence = value.tag() == Tag::List || value.tag() == Tag::Tuple;
  PYINTERP_CHECK_AS(Type, is_sequence && value.items().size() == tree.items.size(), "input '", name,
                    "' needs a list or tuple of ", tree.items.size(), " items");
  for (size_t i = 0; i < tree.items.size(); ++i) {
    unpack(plan, name, tree.items[i], value.items()[i], frame);
  }
}

bool holds(const Check& check, const Frame& frame) {
  try {
    return check.condition.evaluate(frame).to_double() != 0;
  } catch (const Error&) {
    return false;  // It divides by a size of zero, for instance.
  }
}

std::string describe_inputs(const Plan& plan, const Frame& frame) {
  std::string text;
  for (size_t i = 0; i < plan.inputs.size(); ++i) {
    const Value& value = frame[i];
    if (value.is_none()) continue;
    text +=
        concat(text.empty() ? "" : ", ", plan.inputs[i].name, " ",
               value.is_tensor() ? concat(value.to_tensor().shape()) : concat(value.to_scalar()));
  }
  return text;
}

}  // namespace

void bind_inputs(const Plan& plan, Args positional, Args keywords, Frame& frame) try {
  const std::vector<Keyword>& parameters = plan.parameters;
  PYINTERP_CHECK_AS(Type, positional.size() <= parameters.size(), "the program takes ",
                    parameter_names(plan), ", but got ", positional.size(), " inputs");
  std::vector<const Value*> given(parameters.size());
  for (size_t i = 0; i < positional.size(); ++i) given[i] = &positional[i];
  for (size_t i = 0; i + 1 < keywords.size(); i += 2) {
    const std::string_view name = keywords[i].to_string();
    const size_t at = std::ranges::find(parameters, name, &Keyword::name) - parameters.begin();
    PYINTERP_CHECK_AS(Type, at < given.size(), "the program has no input '", name, "'; it takes ",
                      parameter_names(plan));
    PYINTERP_CHECK_AS(Type, !given[at], "input '", name, "' was given twice");
    given[at] = &keywords[i + 1];
  }

  for (size_t i = 0; i < parameters.size(); ++i) {
    const auto& [name, tree] = parameters[i];
    PYINTERP_CHECK_AS(Type, given[i] || tree.is_literal(), "input '", name,
                      "' is missing; the program takes ", parameter_names(plan));
    if (given[i]) unpack(plan, name, tree, *given[i], frame);
  }
  for (const Check& check : plan.checks) {
    PYINTERP_CHECK_AS(Value, holds(check, frame), check.message, "; got ",
                      describe_inputs(plan, frame));
  }
} catch (Error& error) {
  error.blame(ErrorOrigin::Input);
  throw;
}

}  // namespace pyinterp::graph
