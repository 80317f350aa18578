// What built-in operators call inside, for the fused paths that would skip those calls (law 4).
#pragma once

#include "pyinterp/operator.h"

namespace pyinterp {

/// Adds the handle of `name`, and of every operator that a call of it may reach.
void add_reach(std::string_view name, std::vector<const Op*>& operators);

/// Every operator that a call of `name` may reach, but for itself.
std::vector<const Op*> inner_calls_of(std::string_view name);

/// Whether the inner calls of this operator are declared. Of any other, add_reach knows nothing.
bool has_declared_calls(std::string_view name);

/// A handle that lives for ever, or null unless the operator is built in.
const Op* builtin_named(std::string_view name);

}  // namespace pyinterp
