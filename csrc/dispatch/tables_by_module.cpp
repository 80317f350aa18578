// Applies `where`, by building an ordinary table for each set of registrations that apply together.
#include <algorithm>

#include "dispatch/registry_state.h"
#include "dispatch/thread_state.h"

namespace pyinterp {
namespace {

bool applies(const Registration& registration, const Module& module) {
  if (!registration.where) return true;
  if (registration.kind == Registration::Kind::Module) return registration.where->selects(module);
  return registration.where->covers(module);
}

void note_seen(const RegistryLock& registry, const Context& context, const Module& module) {
  auto& seen = registry->seen_modules[&context];
  for (const Module* at = &module; at; at = at->parent) seen.insert(at);
}

}  // namespace

void note_seen_module(Context& context, const Module& module) {
  note_seen(RegistryLock(), context, module);
}

std::vector<const Module*> list_seen_modules(Context& context) {
  const RegistryLock registry;
  const auto& seen = registry->seen_modules[&context];
  std::vector<const Module*> modules(seen.begin(), seen.end());
  std::ranges::sort(modules, {}, &Module::path);
  return modules;
}

Table::Table() = default;
Table::~Table() = default;

const Table& TablesByModule::build(const Table& outside, const Module& module) {
  Registrations applying;
  for (const auto& registration : all_) {
    if (applies(*registration, module)) applying.push_back(registration);
  }
  const Context& caller = *calling_thread().context;
  const RegistryLock registry;
  note_seen(registry, caller, module);
  std::unique_ptr<const Table>& table = built_[applying];
  if (!table) table = build_table(outside.op, applying);
  known_.exchange(module.index, table.get());
  return *table;
}

// A registration changes the keys on which it is a candidate. It can also change another, by hiding
// a composite, and whatever some of them hide is hidden by all of them together.
uint32_t TablesByModule::affected_keys(const Table& outside) const {
  uint32_t keys = differing_keys(*build_table(outside.op, all_), outside);
  for (const auto& registration : all_) {
    if (!registration->where) continue;
    for (int i = 0; i < kNumRuntimeKeys; ++i) {
      if (rank_on(static_cast<DispatchKey>(i), *registration)) keys |= 1u << i;
    }
  }
  return keys;
}

uint32_t differing_keys(const Table& a, const Table& b) {
  uint32_t keys = 0;
  for (int i = 0; i < kNumRuntimeKeys; ++i) {
    if (a.top[i] != b.top[i]) keys |= 1u << i;
  }
  return keys;
}

}  // namespace pyinterp
