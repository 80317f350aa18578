// An operator's signature, in ATen's schema language.
#pragma once

#include "pyinterp/value.h"

namespace pyinterp {

inline constexpr size_t kMaxSchemaBytes = 64 * 1024;
inline constexpr int kMaxSchemaDepth = 32;

/// An annotation such as `(a!)` or `(a -> *)`.
struct Alias {
  std::vector<std::string> before;
  std::vector<std::string> after;  ///< Empty without an arrow.
  bool is_write = false;
  bool operator==(const Alias&) const = default;
};

struct Type {
  // clang-format off
  enum class Kind : uint8_t {
    Tensor, Int, Float, Bool, Scalar, String, DType, Device, Layout, MemoryFormat, None,
    Optional, List, Tuple,
    Other,  ///< Any, Generator, Dict(...), a type variable and so on: carried, not checked.
  };
  // clang-format on
  Kind kind = Kind::Other;
  /// As written: "SymInt" and "int" are both Kind::Int. Empty for Optional, List and Tuple.
  std::string name;
  std::vector<Type> elements;
  /// The 2 of `int[2]`, which lets one number stand for the list.
  std::optional<int64_t> size;
  std::optional<Alias> alias;

  /// This type without its `?`.
  const Type& required() const { return kind == Kind::Optional ? elements[0] : *this; }
  /// Whether it, or an element, is annotated with `!`.
  bool is_written() const;
  bool operator==(const Type&) const = default;
};

struct Argument {
  std::string name;  ///< May be empty for a return.
  Type type;
  /// In the form that a kernel receives: a DType for `ScalarType dtype=4`, and an IntList of two
  /// for `int[2] stride=1`.
  std::optional<Value> default_value;
  bool kwarg_only = false;
  bool operator==(const Argument&) const = default;
};

struct Schema {
  std::string name;      ///< "aten::add"
  std::string overload;  ///< "Tensor", or empty.
  std::vector<Argument> arguments;
  std::vector<Argument> returns;
  bool is_vararg = false;
  bool is_varret = false;

  /// "aten::add.Tensor"
  std::string full_name() const { return overload.empty() ? name : name + "." + overload; }
  bool is_mutable() const;
  bool operator==(const Schema&) const = default;
};

/// Throws a RuntimeError that points at the place of a mistake.
Schema parse_schema(std::string_view text);

/// These print as PyTorch does, and parse back to an equal schema.
void append(std::string& out, const Type& type);
void append(std::string& out, const Argument& argument);
void append(std::string& out, const Schema& schema);

}  // namespace pyinterp
