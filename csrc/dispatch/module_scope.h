// Where in a model a call is: its module, and the weights that go with it.
#pragma once

#include <map>
#include <memory>
#include <vector>

#include "dispatch/sparse_array.h"
#include "pyinterp/tensor.h"

namespace pyinterp {

/// A module of a model. There is one record for each (parent, path, type) in the process, and it is
/// never destroyed, so a pointer to one needs no protection and may be compared.
struct Module {
  /// From the root of the model, as in "layers.3.mlp". The root's is empty.
  std::string path;
  /// The name of its class, such as "LlamaMLP". It may be qualified, or empty.
  std::string type;
  /// The module that calls it, or null.
  const Module* parent;
  /// Counts the records from 0, for caches of what has been worked out about each.
  size_t index;
  /// The path that its weights are named under. See `within` for when it differs from `path`.
  std::string own_path;
  /// Made on demand by `nest_module`.
  mutable std::atomic<SparseArray<const Module>*> nested{nullptr};

  /// `type` without the names of the packages that hold it.
  std::string_view class_name() const;
};

/// "a.b" from "a" and "b". Either may be empty.
std::string join_paths(std::string_view outer, std::string_view inner);

/// The record for a module, which is made on first use. It takes a lock, so keep the result.
const Module& intern_module(const Module* parent, std::string_view path, std::string_view type);

/// A model's tensors by their full names, as in "layers.3.mlp.up_proj.weight". Make it with
/// make_shared: `current_module()` keeps it alive for as long as Python holds the answer.
struct NamedWeights : std::enable_shared_from_this<NamedWeights> {
  std::map<std::string, Tensor, std::less<>> by_name;
};

struct ModuleScope {
  /// Null outside any module.
  const Module* module = nullptr;
  /// Null if the model names none.
  const NamedWeights* weights = nullptr;
};

/// `inner` as seen from a model that calls its program inside `outer`. It locks on first use only.
const Module& nest_module(const Module& outer, const Module& inner);

/// The scope of a program's node, for a run that began at `outer`. A program that is called inside
/// a module becomes part of it, and its paths gain that module's path as a prefix.
inline ModuleScope within(const ModuleScope& outer, const Module* module,
                          const NamedWeights* weights) {
  if (!module) return outer;
  return {outer.module ? &nest_module(*outer.module, *module) : module, weights};
}

/// The modules to which a registration applies. Tables keep the answer for each module, so a call
/// never matches a pattern.
struct Where {
  /// fnmatch patterns on paths, of which one must match. With none, every path does.
  std::vector<std::string> patterns;
  /// Class names, of which one must be the module's. With none, every class is. Only `selects`
  /// reads them.
  std::vector<std::string> types = {};

  /// Whether it names this very module.
  bool selects(const Module& module) const;
  /// Whether it names this module or one around it.
  bool covers(const Module& module) const;
};

/// Whether `pattern` matches `path`, or the part of it before one of its dots.
bool pattern_covers(const std::string& pattern, std::string_view path);

}  // namespace pyinterp
