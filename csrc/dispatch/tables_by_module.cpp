// Applies `where`, by building an ordinary table for each set of registrations that apply together.
#include "dispatch/registry_state.h"

namespace pyinterp {
namespace {

bool applies(const Registration& registration, const Module& module) {
  if (!registration.where) return true;
  if (registration.kind == Registration::Kind::Module) return registration.where->selects(module);
  return registration.where->covers(module);
}

}  // namespace

Table::Table() = default;
Table::~Table() = default;

const Table& TablesByModule::build(const Table& outside, const Module& module) {
  Registrations applying;
  for (const auto& registration : all_) {
    if (applies(*registration, module)) applying.push_back(registration);
  }
  const RegistryLock registry;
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
