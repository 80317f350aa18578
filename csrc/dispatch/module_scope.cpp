#include "dispatch/module_scope.h"

#include <fnmatch.h>

#include <algorithm>
#include <tuple>

#include "dispatch/registry_state.h"

namespace pyinterp {
namespace {

bool matches(const std::string& pattern, std::string_view text) {
  // An adapter brings a plain path for each layer, and fnmatch is slow on those.
  if (pattern.find_first_of("*?[") == pattern.npos) return pattern == text;
  return fnmatch(pattern.c_str(), std::string(text).c_str(), FNM_NOESCAPE) == 0;
}

const Module& intern(const RegistryLock&, const Module* parent, std::string_view path,
                     std::string_view type, std::string_view own_path) {
  // The views point into the records.
  using Key = std::tuple<const Module*, std::string_view, std::string_view, std::string_view>;
  static auto& modules = *new std::map<Key, const Module*>;
  if (const auto found = modules.find({parent, path, type, own_path}); found != modules.end()) {
    return *found->second;
  }
  constexpr size_t kLimit = SparseArray<const Module>::kSize;
  PYINTERP_CHECK(modules.size() < kLimit, "a process is limited to ", kLimit, " distinct modules");
  const auto* module = new Module{.path = std::string(path),
                                  .type = std::string(type),
                                  .parent = parent,
                                  .index = modules.size(),
                                  .own_path = std::string(own_path)};
  modules.emplace(Key{parent, module->path, module->type, module->own_path}, module);
  return *module;
}

}  // namespace

std::string_view Module::class_name() const {
  const size_t dot = type.rfind('.');
  return dot == type.npos ? type : std::string_view(type).substr(dot + 1);
}

std::string join_paths(std::string_view outer, std::string_view inner) {
  return concat(outer, outer.empty() || inner.empty() ? "" : ".", inner);
}

const Module& intern_module(const Module* parent, std::string_view path, std::string_view type) {
  return intern(RegistryLock(), parent, path, type, path);
}

const Module& nest_module(const Module& outer, const Module& inner) {
  if (const auto* nested = outer.nested.load()) {
    if (const Module* known = nested->get(inner.index)) return *known;
  }
  const Module& parent = inner.parent ? nest_module(outer, *inner.parent) : outer;
  const RegistryLock registry;
  const Module& module =
      intern(registry, &parent, join_paths(outer.path, inner.path), inner.type, inner.own_path);
  if (!outer.nested.load()) outer.nested = new SparseArray<const Module>;
  outer.nested.load()->exchange(inner.index, &module);
  return module;
}

// A list of layers is never called, so it has no record, and only shows in its items' paths.
bool pattern_covers(const std::string& pattern, std::string_view path) {
  while (!matches(pattern, path)) {
    const size_t dot = path.rfind('.');
    if (dot == path.npos) return false;
    path = path.substr(0, dot);
  }
  return true;
}

bool Where::selects(const Module& module) const {
  // The root of a program that is called inside a module has that module's path, and is not it.
  const bool has_own_path = !module.parent || module.parent->path != module.path;
  const auto is_its_path = [&](const std::string& pattern) {
    return has_own_path && matches(pattern, module.path);
  };
  const auto is_its_type = [&](const std::string& type) {
    return type == module.type || type == module.class_name();
  };
  return (patterns.empty() || std::ranges::any_of(patterns, is_its_path)) &&
         (types.empty() || std::ranges::any_of(types, is_its_type));
}

bool Where::covers(const Module& module) const {
  if (patterns.empty()) return true;
  const Module* tested = nullptr;
  for (const Module* at = &module; at; at = at->parent) {
    // Testing a path has also tested its parent's, unless it is called from outside its owner.
    if (tested && tested->path.starts_with(at->path + '.')) continue;
    tested = at;
    for (const std::string& pattern : patterns) {
      if (pattern_covers(pattern, at->path)) return true;
    }
  }
  return false;
}

}  // namespace pyinterp
