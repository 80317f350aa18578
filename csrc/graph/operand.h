// What a node reads and writes, and how that becomes an operator's arguments.
#pragma once

#include "graph/arithmetic.h"
#include "pyinterp/schema.h"

namespace pyinterp::graph {

/// The inputs, weights and intermediates of one run, by slot.
using Frame = std::vector<Value>;

struct Operand {
  enum class Kind : uint8_t { Literal, Slot, Sequence, Call };

  Operand(Value literal = {}) : value(std::move(literal)) {}

  bool is_literal() const { return kind == Kind::Literal; }
  bool is_slot() const { return kind == Kind::Slot; }
  bool is_slot(size_t index) const { return is_slot() && slot == index; }

  /// The result may borrow from the operand and the frame.
  Value evaluate(const Frame& frame) const;
  /// The same, in the form that a kernel receives for an argument of this type.
  Value evaluate(const Frame& frame, const Type& type) const;

  template <class Fn>
  void for_each_slot(const Fn& fn) const {
    if (is_slot()) fn(slot);
    for (const Operand& item : items) item.for_each_slot(fn);
  }

  Kind kind = Kind::Literal;
  Value::Tag tag = Value::Tag::List;   ///< Of a Sequence: List, Tuple or Dict.
  size_t slot = 0;                     ///< Of a Slot.
  Value value;                         ///< Of a Literal. A weight is a Slot.
  const Function* function = nullptr;  ///< Of a Call.
  std::vector<Operand> items;          ///< Of a Sequence or a Call.
};

struct Keyword {
  std::string name;
  Operand operand;
};

/// One operand for each argument of `schema`, with defaults filled in and literals converted.
std::vector<Operand> bind_arguments(const Schema& schema, std::vector<Operand> positional,
                                    const std::vector<Keyword>& keywords);

}  // namespace pyinterp::graph
