#include "graph/operand.h"

#include <algorithm>

namespace pyinterp::graph {
namespace {

using Tag = Value::Tag;

bool has_kind(const Value& value, Type::Kind kind) {
  switch (kind) {
    case Type::Kind::Tensor:
      return value.is_tensor();
    case Type::Kind::Int:
      return value.tag() == Tag::Int;
    case Type::Kind::Float:
      return value.tag() == Tag::Double;
    case Type::Kind::Bool:
      return value.tag() == Tag::Bool;
    case Type::Kind::Scalar:
      // A complex number is a wrapped tensor.
      return value.is_number() || (value.is_tensor() && value.to_tensor().is_wrapped_number());
    case Type::Kind::String:
      return value.tag() == Tag::String;
    case Type::Kind::DType:
      return value.tag() == Tag::DType;
    case Type::Kind::Device:
      return value.tag() == Tag::Device;
    case Type::Kind::Layout:
      return value.tag() == Tag::Layout;
    case Type::Kind::MemoryFormat:
      return value.tag() == Tag::MemoryFormat;
    case Type::Kind::None:
      return value.is_none();
    case Type::Kind::Tuple:
      return value.tag() == Tag::Tuple;
    default:
      return kind == Type::Kind::Other;
  }
}

Value convert(Value value, const Type& declared);

Value convert_list(Args items, const Type& element) {
  if (element.kind == Type::Kind::Int) {
    std::vector<int64_t> numbers;
    numbers.reserve(items.size());
    for (const Value& item : items) numbers.push_back(convert(item.borrowed(), element).to_int());
    return IntSpan(numbers);
  }
  std::vector<Value> converted;
  converted.reserve(items.size());
  for (const Value& item : items) converted.push_back(convert(item.borrowed(), element));
  return Value::list(std::move(converted));
}

Value convert(Value value, const Type& declared) {
  if (declared.kind == Type::Kind::Optional && value.is_none()) return value;
  const Type& type = declared.required();
  if (has_kind(value, type.kind)) return value;
  if (type.kind == Type::Kind::List) {
    const Type& element = type.elements[0];
    if (value.tag() == Tag::IntList && element.kind == Type::Kind::Int) return value;
    if (value.tag() == Tag::IntList) {
      return convert_list(std::vector<Value>(value.to_ints().begin(), value.to_ints().end()),
                          element);
    }
    if (value.tag() == Tag::List || value.tag() == Tag::Tuple) {
      return convert_list(value.items(), element);
    }
    if (value.is_number() && type.size) {
      return convert_list(std::vector<Value>(static_cast<size_t>(*type.size), value), element);
    }
  } else if (value.is_number()) {
    const Scalar number = value.to_scalar();
    if (type.kind == Type::Kind::Tensor) return Tensor::wrap_number(number).freeze();
    if (type.kind == Type::Kind::Float) return number.to<double>();
    if (type.kind == Type::Kind::Int && !number.is_floating()) return number.to<int64_t>();
    if (type.kind == Type::Kind::Bool && !number.is_floating()) return number.to<bool>();
  }
  fail(ErrorKind::Type, "the program passes ", name_of(value.tag()), " where ", declared,
       " is expected");
}

bool is_constant(const Operand& operand) {
  bool constant = true;
  operand.for_each_slot([&](size_t) { constant = false; });
  return constant;
}

}  // namespace

Value Operand::evaluate(const Frame& frame) const {
  if (is_literal()) return value.borrowed();
  if (is_slot()) return frame[slot].borrowed();
  if (kind == Kind::Sequence) {
    std::vector<Value> values;
    values.reserve(items.size());
    for (const Operand& item : items) values.push_back(item.evaluate(frame));
    return Value::sequence(tag, std::move(values));
  }
  // The branch not taken may divide by zero.
  if (function->name == kConditional) {
    return items[items[0].evaluate(frame).to_double() != 0 ? 1 : 2].evaluate(frame);
  }
  Value args[kMaxArity];
  for (size_t i = 0; i < items.size(); ++i) args[i] = items[i].evaluate(frame);
  return function->call({args, items.size()});
}

Value Operand::evaluate(const Frame& frame, const Type& type) const {
  return is_literal() ? value.borrowed() : convert(evaluate(frame), type);
}

std::vector<Operand> bind_arguments(const Schema& schema, std::vector<Operand> positional,
                                    const std::vector<Keyword>& keywords) {
  const std::vector<Argument>& arguments = schema.arguments;
  const size_t given = positional.size();
  PYINTERP_CHECK_AS(Type, given <= arguments.size(), "the program passes ", given, " arguments to ",
                    schema);
  for (const Keyword& keyword : keywords) {
    const auto named = [&](const Argument& argument) { return argument.name == keyword.name; };
    PYINTERP_CHECK_AS(Type, std::any_of(arguments.begin() + given, arguments.end(), named),
                      "the program passes an unexpected argument '", keyword.name, "' to ", schema);
  }
  std::vector<Operand> bound = std::move(positional);
  for (size_t i = 0; i < arguments.size(); ++i) {
    const Argument& argument = arguments[i];
    if (i >= given) {
      const auto keyword = std::ranges::find(keywords, argument.name, &Keyword::name);
      if (keyword == keywords.end()) {
        PYINTERP_CHECK_AS(Type, argument.default_value, "the program passes no argument '",
                          argument.name, "' to ", schema);
        bound.emplace_back(*argument.default_value);
        continue;
      }
      bound.push_back(keyword->operand);
    }
    if (!is_constant(bound[i])) continue;
    try {
      const Value converted = convert(bound[i].evaluate({}), argument.type);
      bound[i] = Operand(converted);
    } catch (const Error& error) {
      fail(error.kind(), schema.full_name(), ": argument '", argument.name, "': ", error.what());
    }
  }
  return bound;
}

}  // namespace pyinterp::graph
