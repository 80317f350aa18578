// The grammar:
//
//   schema    [namespace::]name[.overload] ( arguments ) -> returns
//   argument  type name [= default]  |  *  |  ...
//   returns   type [name]  |  ( type [name], ... )  |  ...
//   type      name [alias]  |  Dict(type, type) [alias]  |  (type, ...)  |  type?  |  type[N]
//   [alias] alias     ( sets [!] [-> sets] )  |  !
#include <algorithm>
#include <unordered_set>

#include "schema_scanner.h"

namespace pyinterp {
namespace {

using Kind = Type::Kind;

/// One number stands for the whole of an `int[N]`, so N bounds an allocation.
constexpr int64_t kMaxListSize = 256;

struct NamedType {
  std::string_view name;
  Kind kind = Kind::Other;
  size_t parameters = 0;
};

// clang-format off
constexpr NamedType kNamedTypes[] = {
    {"Tensor", Kind::Tensor}, {"int", Kind::Int}, {"SymInt", Kind::Int}, {"bool", Kind::Bool},
    {"Scalar", Kind::Scalar}, {"float", Kind::Float}, {"ScalarType", Kind::DType},
    {"Layout", Kind::Layout}, {"Device", Kind::Device}, {"MemoryFormat", Kind::MemoryFormat},
    {"str", Kind::String}, {"SymBool", Kind::Bool}, {"SymFloat", Kind::Float},
    {"DeviceIndex", Kind::Int}, {"Dimname", Kind::String}, {"NoneType", Kind::None},
    {"Generator"}, {"Storage"}, {"Stream"}, {"QScheme"}, {"complex"}, {"Any"}, {"AnyClassType"},
    {"AnyEnumType"}, {"Capsule"}, {"PyObject"},
    {"Dict", Kind::Other, 2}, {"Future", Kind::Other, 1}, {"RRef", Kind::Other, 1},
    {"Await", Kind::Other, 1},
};
// clang-format on

/// `t`, `t1` or `tVal`. Any other word is likelier a slip, such as `tensor` or `double`.
bool is_type_variable(std::string_view word) {
  return word[0] >= 'a' && (word.size() == 1 || (word[0] == 't' && word[1] <= 'Z'));
}

int height(const Type& type) {
  int below = 0;
  for (const Type& element : type.elements) below = std::max(below, height(element) + 1);
  return below;
}

class Parser {
 public:
  explicit Parser(std::string_view text) : in_(text) {}

  Schema parse() {
    name();
    arguments();
    in_.expect("->");
    returns();
    if (!in_.at_end()) in_.refuse(in_.position(), "expected the end of the schema");
    return std::move(schema_);
  }

 private:
  void name() {
    schema_.name = in_.identifier("an operator name");
    if (in_.accept("::")) schema_.name.append("::").append(in_.identifier("an operator name"));
    if (!in_.accept(".")) return;
    const size_t start = in_.position();
    schema_.overload = in_.identifier("an overload name");
    // Both would collide with an attribute of the packet.
    if (schema_.overload == "default") {
      in_.refuse(start, "'default' is not a legal overload name: it means the unnamed overload");
    }
    if (schema_.overload.starts_with("__")) {
      in_.refuse(start, "an overload name cannot start with two underscores");
    }
  }

  void arguments() {
    std::unordered_set<std::string_view> names;
    bool kwarg_only = false;
    bool after_default = false;
    in_.expect("(");
    in_.list_until(")", [&] {
      const size_t start = in_.position();
      if (ellipsis(schema_.is_vararg)) return;
      if (in_.accept("*")) {
        if (kwarg_only) in_.refuse(start, "'*' may appear only once");
        kwarg_only = true;
        return;
      }
      Argument& argument = schema_.arguments.emplace_back();
      argument.kwarg_only = kwarg_only;
      argument.type = type(0);
      const size_t name_start = in_.position();
      const std::string_view name = in_.identifier("an argument name");
      if (!names.insert(name).second) {
        in_.refuse(name_start, concat("duplicate argument name '", name, "'"));
      }
      argument.name = name;
      if (in_.accept("=")) {
        argument.default_value = detail::parse_default(in_, argument.type);
        after_default = true;
      } else if (after_default && !kwarg_only && argument.type.kind != Kind::List) {
        // ATen exempts lists, and some of its schemas depend on that.
        in_.refuse(start, "a positional argument without a default follows one with a default");
      }
    });
  }

  void returns() {
    auto item = [&] {
      if (ellipsis(schema_.is_varret)) return;
      Argument& result = schema_.returns.emplace_back();
      result.type = type(0);
      result.name = in_.accept_identifier();
    };
    if (in_.accept("(")) {
      in_.list_until(")", item);
    } else {
      item();
    }
  }

  bool ellipsis(bool& seen) {
    if (seen) in_.refuse(in_.position(), "nothing may follow '...'");
    return seen = in_.accept("...");
  }

  void check_depth(int depth) {
    if (depth <= kMaxSchemaDepth) return;
    in_.refuse(in_.position(), concat("a type may be nested at most ", kMaxSchemaDepth, " deep"));
  }

  Type type(int depth) {
    check_depth(depth);
    Type result;
    if (in_.accept("(")) {
      result.kind = Kind::Tuple;
      parameters(result, depth);
    } else {
      named_type(result, depth);
    }
    result.alias = alias();
    while (in_.peek() == '?' || in_.peek() == '[') {
      check_depth(depth + height(result) + 1);
      if (result.kind == Kind::Optional && in_.peek() == '?') {
        in_.refuse(in_.position(), "this type is already optional");
      }
      Type outer;
      outer.elements.push_back(std::move(result));
      if (in_.accept("?")) {
        outer.kind = Kind::Optional;
      } else {
        outer.kind = Kind::List;
        outer.size = list_size();
        outer.alias = alias();
      }
      result = std::move(outer);
    }
    return result;
  }

  void parameters(Type& result, int depth) {
    in_.list_until(")", [&] { result.elements.push_back(type(depth + 1)); });
  }

  void named_type(Type& result, int depth) {
    const size_t start = in_.position();
    std::string_view word = in_.identifier("a type");
    if (word == "None") word = "NoneType";
    result.name = word;
    if (word == "__torch__" || (word == "enum" && in_.peek() == '.')) {  // A class's dotted path.
      while (in_.accept(".")) result.name.append(".").append(in_.identifier("a class name"));
      return;
    }
    const NamedType* known = std::ranges::find(kNamedTypes, word, &NamedType::name);
    if (known == std::end(kNamedTypes)) {
      if (!is_type_variable(word)) in_.refuse(start, concat("unknown type '", word, "'"));
      return;
    }
    result.kind = known->kind;
    if (known->parameters == 0) return;
    in_.expect("(");
    parameters(result, depth);
    if (result.elements.size() != known->parameters) {
      in_.refuse(start, concat(word, " takes ", known->parameters, " type(s)"));
    }
  }

  std::optional<int64_t> list_size() {
    in_.expect("[");
    std::optional<int64_t> size;
    if (in_.at_number()) {
      const size_t start = in_.position();
      const Value number = in_.number();
      size = number.tag() == Value::Tag::Int ? number.to_int() : -1;
      if (*size < 0 || *size > kMaxListSize) {
        in_.refuse(start, concat("a list's size must be an integer from 0 to ", kMaxListSize));
      }
    }
    in_.expect("]");
    return size;
  }

  std::optional<Alias> alias() {
    if (in_.accept("!")) return Alias{{}, {}, true};
    if (!in_.accept("(")) return std::nullopt;
    Alias result;
    result.before = alias_sets();
    result.is_write = in_.accept("!");
    if (in_.accept("->")) result.after = alias_sets();
    in_.expect(")");
    return result;
  }

  std::vector<std::string> alias_sets() {
    std::vector<std::string> sets;
    do {
      sets.emplace_back(in_.accept("*") ? "*" : in_.identifier("an alias set, such as 'a' or '*'"));
    } while (in_.accept("|"));
    return sets;
  }

  detail::SchemaScanner in_;
  Schema schema_;
};

}  // namespace

Schema parse_schema(std::string_view text) {
  PYINTERP_CHECK(text.size() <= kMaxSchemaBytes, "invalid schema: it has ", text.size(),
                 " bytes, and the limit is 64 KiB");
  return Parser(text).parse();
}

}  // namespace pyinterp
