// Queries on a schema, and its text.
#include "pyinterp/schema.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <utility>

#include "schema_scanner.h"

namespace pyinterp {
namespace {

using Kind = Type::Kind;
using Tag = Value::Tag;

template <class Range, class Fn>
void append_each(std::string& out, const Range& items, std::string_view separator,
                 Fn&& append_one) {
  std::string_view gap;
  for (const auto& item : items) {
    out += gap;
    append_one(item);
    gap = separator;
  }
}

template <class Range>
void append_joined(std::string& out, const Range& items, std::string_view separator = ", ") {
  append_each(out, items, separator, [&](const auto& item) { append(out, item); });
}

void append_alias(std::string& out, const Alias& alias) {
  if (alias.before.empty()) return append(out, '!');
  out += '(';
  append_joined(out, alias.before, "|");
  if (alias.is_write) out += '!';
  if (!alias.after.empty()) out += " -> ";
  append_joined(out, alias.after, "|");
  out += ')';
}

/// ATen writes `2.` for a whole number, and 17 digits for any other.
void append_double(std::string& out, double number) {
  const bool whole = std::abs(number) < 0x1p63 && number == std::trunc(number);
  const auto format = whole ? std::chars_format::fixed : std::chars_format::general;
  char buffer[32];
  out.append(buffer, std::to_chars(buffer, std::end(buffer), number, format, whole ? 0 : 17).ptr);
  if (whole) out += '.';
}

void append_quoted(std::string& out, std::string_view text) {
  out += '"';
  for (char c : text) {
    if (const size_t known = detail::kEscapedCharacters.find(c); known != text.npos) {
      out += {'\\', detail::kEscapeLetters[known]};
    } else if (c >= ' ' && c <= '~') {
      out += c;
    } else {
      out += '\\';
      for (int shift : {6, 3, 0}) out += static_cast<char>('0' + (uint8_t(c) >> shift & 7));
    }
  }
  out += '"';
}

int64_t aten_code(DType dtype) {
  int64_t code = 0;
  while (dtype_from_aten_code(code) != dtype) ++code;
  return code;
}

void append_default(std::string& out, const Value& value) {
  switch (value.tag()) {
    case Tag::None:
      return append(out, "None");
    case Tag::Bool:
      return append(out, value.to_bool() ? "True" : "False");
    case Tag::Int:
      return append(out, value.to_int());
    case Tag::Double:
      return append_double(out, value.to_double());
    case Tag::DType:
      return append(out, aten_code(value.to_dtype()));
    case Tag::Layout:
      return append(out, static_cast<int>(value.to_layout()));
    case Tag::MemoryFormat:
      return append(out, static_cast<int>(value.to_memory_format()));
    case Tag::Device:
      return append_quoted(out, name_of(value.to_device()));
    case Tag::String:
      return append_quoted(out, value.to_string());
    case Tag::IntList:
      out += '[';
      append_joined(out, value.to_ints());
      return append(out, ']');
    default:
      out += '[';
      append_each(out, value.items(), ", ", [&](const Value& item) { append_default(out, item); });
      return append(out, ']');
  }
}

/// Whether ATen would write this default as `int[2] stride=1`. It writes a `SymInt[2]` in full.
bool is_one_repeated_int(const Type& type, const Value& value) {
  if (!type.size || type.elements[0].name != "int" || value.tag() != Tag::IntList) return false;
  const IntSpan ints = value.to_ints();
  return *type.size > 1 && std::ssize(ints) == *type.size &&
         std::ranges::count(ints, ints[0]) == *type.size;
}

void append_ellipsis(std::string& out, const std::vector<Argument>& before) {
  out += before.empty() ? "..." : ", ...";
}

}  // namespace

bool Type::is_written() const {
  return (alias && alias->is_write) || std::ranges::any_of(elements, &Type::is_written);
}

bool Schema::is_mutable() const {
  return std::ranges::any_of(arguments, &Type::is_written, &Argument::type);
}

void append(std::string& out, const Type& type) {
  if (type.kind == Kind::Optional || type.kind == Kind::List) {
    append(out, type.elements[0]);
    out += type.kind == Kind::Optional ? "?" : type.size ? concat('[', *type.size, ']') : "[]";
  } else {
    out += type.name;
    if (type.kind == Kind::Tuple || !type.elements.empty()) {
      out += '(';
      append_joined(out, type.elements);
      out += ')';
    }
  }
  if (type.alias) append_alias(out, *type.alias);
}

void append(std::string& out, const Argument& argument) {
  append(out, argument.type);
  if (!argument.name.empty()) out.append(" ").append(argument.name);
  if (!argument.default_value) return;
  out += '=';
  if (is_one_repeated_int(argument.type, *argument.default_value)) {
    append(out, argument.default_value->to_ints()[0]);
  } else {
    append_default(out, *argument.default_value);
  }
}

void append(std::string& out, const Schema& schema) {
  out.append(schema.full_name()).append("(");
  bool starred = false;
  append_each(out, schema.arguments, ", ", [&](const Argument& argument) {
    if (argument.kwarg_only && !std::exchange(starred, true)) out += "*, ";
    append(out, argument);
  });
  if (schema.is_vararg) append_ellipsis(out, schema.arguments);
  out += ") -> ";

  std::string returns;
  append_joined(returns, schema.returns);
  if (schema.is_varret) append_ellipsis(returns, schema.returns);
  // Without its own parentheses, one tuple would read back as several returns.
  const bool bare = schema.returns.size() + schema.is_varret == 1 && returns[0] != '(';
  out += bare ? returns : concat('(', returns, ')');
}

}  // namespace pyinterp
