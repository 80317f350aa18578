// Python's arithmetic, for a graph's symbolic sizes and for the conditions on its inputs.
#pragma once

#include "pyinterp/value.h"

namespace pyinterp::graph {

struct Function {
  std::string_view name;  ///< As Python spells it: "operator.mul", "math.floor", "max".
  size_t arity;
  Value (*call)(Args args);
};

inline constexpr size_t kMaxArity = 3;
/// The name of `a if condition else b`, whose arguments are condition, a and b.
inline constexpr std::string_view kConditional = "if";

/// Throws if there is none with this name and arity.
const Function& find_function(std::string_view name, size_t arity);

}  // namespace pyinterp::graph
