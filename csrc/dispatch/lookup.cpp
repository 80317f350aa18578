// Questions about the registry. Each is answered as if the asking interpreter were alone.
#include <algorithm>

#include "dispatch/registry.h"
#include "dispatch/registry_state.h"
#include "dispatch/thread_state.h"

namespace pyinterp {
namespace {

std::span<OperatorEntry* const> entries_named(const RegistryLock& registry, std::string_view name) {
  const auto found = registry->overloads.find(std::string(name));
  if (found == registry->overloads.end()) return {};
  return found->second;
}

OperatorEntry* find_entry(const RegistryLock& registry, std::string_view name) {
  const auto found = registry->entries.find(name);
  return found == registry->entries.end() ? nullptr : found->second;
}

}  // namespace

std::shared_ptr<const Operator> find_operator(std::string_view name) {
  Context& context = *calling_thread().context;
  const RegistryLock registry;
  OperatorEntry* entry = find_entry(registry, name);
  return entry ? context.table(*entry).op : nullptr;
}

std::vector<std::shared_ptr<const Operator>> find_overloads(std::string_view name) {
  Context& context = *calling_thread().context;
  const RegistryLock registry;
  std::map<uint64_t, std::shared_ptr<const Operator>> by_age;
  for (OperatorEntry* entry : entries_named(registry, name)) {
    if (const Registration* definition = visible_definition(*entry, context)) {
      by_age[definition->age] = definition->op;
    }
  }
  std::vector<std::shared_ptr<const Operator>> overloads;
  for (auto& [age, op] : by_age) overloads.push_back(std::move(op));
  return overloads;
}

std::vector<std::shared_ptr<const Operator>> list_operators() {
  Context& context = *calling_thread().context;
  std::vector<std::shared_ptr<const Operator>> all;
  {
    const RegistryLock registry;
    for (const auto& [name, entry] : registry->entries) {
      if (const auto& op = context.table(*entry).op) all.push_back(op);
    }
  }
  std::ranges::sort(all, {}, &Operator::name);
  return all;
}

std::optional<Site> covered_kernel(Context& context, std::string_view name, DispatchKey key) {
  const RegistryLock registry;
  OperatorEntry* entry = find_entry(registry, name);
  for (Context* owner : {&context, &base_context()}) {
    const OperatorEntry::Share* share = entry ? find_share(*entry, *owner) : nullptr;
    for (size_t i = share ? share->kernels.size() : 0; i-- > 0;) {
      const Registration& other = *share->kernels[i];
      if (!other.kernel) continue;
      // Built-in PrivateUse1 kernels only wait for a backend's loops, and are there to be replaced.
      if (other.origin == Origin::Builtin && other.key == DispatchKey::PrivateUse1) continue;
      if (other.key == key || (stacks_of(other.key) & stacks_of(key)).bits()) return other.site;
    }
  }
  return std::nullopt;
}

std::string epitaph(Context& context, std::string_view name) {
  const RegistryLock registry;
  const size_t dot = name.find('.');
  for (OperatorEntry* entry : entries_named(registry, name.substr(0, dot))) {
    if (dot != name.npos && entry->name != name) continue;
    for (Context* owner : {&context, &base_context()}) {
      const OperatorEntry::Share* share = find_share(*entry, *owner);
      if (share && !share->epitaph.empty()) return share->epitaph;
    }
  }
  return {};
}

std::vector<std::pair<std::string, DispatchKey>> list_trampolines() {
  const RegistryLock registry;
  std::vector<std::pair<std::string, DispatchKey>> all;
  for (const auto& [name, entry] : registry->entries) {
    for (int i = 0; i < kNumRuntimeKeys; ++i) {
      if (entry->kernels[i] == trampoline()) all.emplace_back(name, static_cast<DispatchKey>(i));
    }
  }
  return all;
}

}  // namespace pyinterp
