// Default values: from their spelling in a schema to the form that a kernel receives.
#include <limits>

#include "schema_scanner.h"

namespace pyinterp::detail {
namespace {

using Kind = Type::Kind;
using Tag = Value::Tag;

std::optional<Value> named_constant(std::string_view word) {
  if (word == "None") return Value();
  if (word == "True" || word == "False") return Value(word == "True");
  if (word == "inf") return Value(std::numeric_limits<double>::infinity());
  if (word == "Mean") return Value(1);  // at::Reduction::Mean
  if (word == "strided") return Value(Layout::Strided);
  if (word == "contiguous_format") return Value(MemoryFormat::Contiguous);
  if (word == "preserve_format") return Value(MemoryFormat::Preserve);
  if (word == "channels_last") return Value(MemoryFormat::ChannelsLast);
  if (word == "channels_last_3d") return Value(MemoryFormat::ChannelsLast3d);

  static constexpr std::pair<std::string_view, DType> kCNames[] = {
      {"short", DType::Int16},  {"int", DType::Int32},     {"long", DType::Int64},
      {"half", DType::Float16}, {"float", DType::Float32}, {"double", DType::Float64}};
  for (const auto& [name, dtype] : kCNames) {
    if (word == name) return Value(dtype);
  }
  for (int i = 0; i < kNumDTypes; ++i) {
    if (word == name_of(static_cast<DType>(i))) return Value(static_cast<DType>(i));
  }
  return std::nullopt;
}

Value constant(SchemaScanner& in) {
  if (in.at_string()) return in.string();
  if (in.at_number()) return in.number();
  const size_t start = in.position();
  const std::string_view word = in.identifier("a default value");
  std::optional<Value> value = named_constant(word);
  if (!value) in.refuse(start, "unknown constant");
  return std::move(*value);
}

/// ATen prints an enumerator as its number.
std::optional<Value> enumerator(Kind kind, int64_t code) {
  if (kind == Kind::DType) {
    if (const std::optional<DType> dtype = dtype_from_aten_code(code)) return Value(*dtype);
  }
  if (kind == Kind::Layout && code == 0) return Value(Layout::Strided);
  if (kind == Kind::MemoryFormat && code >= 0 &&
      code <= static_cast<int64_t>(MemoryFormat::ChannelsLast3d)) {
    return Value(static_cast<MemoryFormat>(code));
  }
  return std::nullopt;
}

Value list_of(const Type& type, std::vector<Value> items) {
  if (type.elements[0].kind != Kind::Int) return Value::list(std::move(items));
  std::vector<int64_t> ints;
  for (const Value& item : items) ints.push_back(item.to_int());
  return IntSpan(ints);
}

std::optional<Value> convert(const Value& value, const Type& type) {
  const Tag tag = value.tag();
  auto keep_if = [&](bool fits) { return fits ? std::optional<Value>(value) : std::nullopt; };
  auto enumerated = [&](Tag own) {
    return tag == Tag::Int ? enumerator(type.kind, value.to_int()) : keep_if(tag == own);
  };
  switch (type.kind) {
    case Kind::Int:
      return keep_if(tag == Tag::Int);
    case Kind::Float:
      return tag == Tag::Int ? Value(value.to_double()) : keep_if(tag == Tag::Double);
    case Kind::Bool:
      return keep_if(tag == Tag::Bool);
    case Kind::Scalar:
      return keep_if(value.is_number());
    case Kind::String:
      return keep_if(tag == Tag::String);
    case Kind::DType:
      return enumerated(Tag::DType);
    case Kind::Layout:
      return enumerated(Tag::Layout);
    case Kind::MemoryFormat:
      return enumerated(Tag::MemoryFormat);
    case Kind::Device:
      if (tag != Tag::String) break;
      try {
        return Value(parse_device(value.to_string()));
      } catch (const Error&) {
        break;  // The caller's error points at the place.
      }
    case Kind::None:
      return keep_if(tag == Tag::None);
    case Kind::Optional:
      // ATen keeps the 1 of `float? x=1` as an integer, and prints it so.
      if (tag == Tag::None || (tag == Tag::Int && type.required().kind == Kind::Float)) {
        return value;
      }
      return convert(value, type.required());
    case Kind::List:
      if (!type.size || !value.is_number() || type.elements[0].required().kind == Kind::List) break;
      if (const std::optional<Value> item = convert(value, type.elements[0])) {
        return list_of(type, std::vector<Value>(static_cast<size_t>(*type.size), *item));
      }
      break;
    case Kind::Other:
      return keep_if(tag == Tag::None || tag == Tag::String || value.is_number());
    case Kind::Tensor:
    case Kind::Tuple:
      break;
  }
  return std::nullopt;
}

}  // namespace

Value parse_default(SchemaScanner& in, const Type& type) {
  const size_t start = in.position();
  if (const Type& list = type.required(); list.kind == Kind::List && in.accept("[")) {
    std::vector<Value> items;
    in.list_until("]", [&] { items.push_back(parse_default(in, list.elements[0])); });
    return list_of(list, std::move(items));
  }
  std::optional<Value> value = in.peek() == '[' ? std::nullopt : convert(constant(in), type);
  if (!value) in.refuse(start, concat("this default does not fit the type ", type));
  return std::move(*value);
}

}  // namespace pyinterp::detail
