#include <algorithm>

#include "dispatch/table.h"

namespace pyinterp {
namespace {

using enum DispatchKey;

constexpr DispatchKeySet kBackends{CPU, PrivateUse1, Meta};
constexpr DispatchKeySet kAutograd{AutogradCPU, AutogradPrivateUse1, AutogradMeta};

enum Tier : uint64_t { kNever, kFallback, kAutogradAlias, kImplicit, kExplicit, kBuiltIn, kDirect };
// A rank is a tier in its top bits and an age in the rest, so ranks compare by tier first.
constexpr int kTierShift = 60;
constexpr Tier tier_of(uint64_t rank) { return static_cast<Tier>(rank >> kTierShift); }

bool is_hook(const Registration& registration) {
  return registration.kind == Registration::Kind::After ||
         registration.kind == Registration::Kind::Module;
}

// The entry for a key is the first of these that exists, and the newest if there are several:
//   1. A kernel registered on the key, or on an Override alias of it. Built-in kernels and their
//      variants come last: a precision calls nothing underneath, so it would hide a user's kernel.
//   2. For a backend key or Undefined: CompositeExplicitAutograd, then CompositeImplicitAutograd.
//   3. For AutogradX: CompositeImplicitAutograd, if there is neither an X kernel nor an explicit
//      composite (build_table checks that). Then the Autograd alias.
//   4. The key's fallback.
Tier tier_on(DispatchKey key, const Registration& registration) {
  if (is_hook(registration)) return kNever;
  const DispatchKey on = registration.key;
  const bool direct = on == key || stacks_of(on).has(key);
  const bool by_autograd = on == Autograd && kAutograd.has(key);
  if (registration.kind == Registration::Kind::Fallback) {
    return direct || by_autograd ? kFallback : kNever;
  }
  if (direct)
    return registration.origin == Origin::Builtin || registration.variant ? kBuiltIn : kDirect;
  const bool backend = key == Undefined || kBackends.has(key);
  if (on == CompositeExplicitAutograd && backend) return kExplicit;
  if (on == CompositeImplicitAutograd && (backend || kAutograd.has(key))) return kImplicit;
  return by_autograd ? kAutogradAlias : kNever;
}

DispatchKey backend_of(DispatchKey autograd_key) {
  if (autograd_key == AutogradCPU) return CPU;
  return autograd_key == AutogradMeta ? Meta : PrivateUse1;
}

// It ranks as the oldest kernel on BackendSelect.
const std::shared_ptr<Registration>& backend_selection() {
  static const auto& registration = *new std::shared_ptr<Registration>(
      new Registration{.kind = Registration::Kind::Kernel,
                       .origin = Origin::Builtin,
                       .key = BackendSelect,
                       .kernel = backend_select_kernel(),
                       .site = {"csrc/dispatch/precedence.cpp", __LINE__}});
  return registration;
}

// Whether only built-in kernels, and variants of them, can run on `key`.
bool is_built_in(const Table& table, DispatchKey key) {
  const Table::Candidate* candidate = table.below(key);
  while (candidate && candidate->registration->variant) {
    candidate = table.below(key, candidate->rank);
  }
  return candidate && candidate->registration->origin == Origin::Builtin;
}

Observation observe_plain_call(const Table& table) {
  for (DispatchKey key : {CPU, BackendSelect, ADInplaceOrView, AutogradCPU}) {
    if (!is_built_in(table, key)) return {.observed = true};
  }
  return {.observed = false,
          .variant = table.below(CPU)->registration->variant,
          .has_hooks = table.under_hooks != nullptr};
}

}  // namespace

DispatchKeySet stacks_of(DispatchKey key) {
  switch (key) {
    case OverrideCPU:
      return {CPU};
    case OverridePrivateUse1:
      return {PrivateUse1};
    case OverrideMeta:
      return {Meta};
    case Override:
      return kBackends;
    default:
      return {key};
  }
}

uint64_t rank_on(DispatchKey key, const Registration& registration) {
  const Tier tier = tier_on(key, registration);
  return tier == kNever ? 0 : tier << kTierShift | registration.age;
}

std::unique_ptr<Table> build_table(std::shared_ptr<const Operator> op,
                                   const Registrations& registrations) {
  auto table = std::make_unique<Table>();
  table->op = std::move(op);
  auto& candidates = table->candidates;
  candidates.reserve(registrations.size() + 6);
  const Kernel* const fallthrough = fallthrough_kernel().get();
  bool has_after_hooks = false;
  for (const auto& registration : registrations) {
    if (is_hook(*registration)) table->hooks.push_back(registration);
    if (registration->after) has_after_hooks = true;
  }

  // Backend keys come first, so each is settled before the autograd key that asks about it.
  for (int i = 0; i < kNumRuntimeKeys; ++i) {
    const auto key = static_cast<DispatchKey>(i);
    const Table::Candidate* backend = kAutograd.has(key) ? table->below(backend_of(key)) : nullptr;
    const bool backend_has_kernel = backend && tier_of(backend->rank) >= kExplicit;
    // Hooks wait on the CPU key, so the call of a composite must get that far.
    const bool hide_implicit = backend_has_kernel || (key == AutogradCPU && has_after_hooks);

    const size_t first = candidates.size();
    const auto consider = [&](const std::shared_ptr<Registration>& registration) {
      const uint64_t rank = rank_on(key, *registration);
      if (rank && !(hide_implicit && tier_of(rank) == kImplicit)) {
        candidates.push_back({key, rank, registration});
      }
    };
    std::ranges::for_each(registrations, consider);
    if (key == BackendSelect && table->op && is_factory(table->op->schema())) {
      consider(backend_selection());
    }
    std::ranges::sort(candidates.begin() + first, candidates.end(), std::greater{},
                      &Table::Candidate::rank);

    const Registration* winner =
        first < candidates.size() ? candidates[first].registration.get() : nullptr;
    table->top[i] = winner ? winner->kernel.get() : missing_kernel();
    if (key == CPU && has_after_hooks) {
      table->under_hooks = std::exchange(table->top[i], after_hooks_kernel());
    }
    if (table->top[i] != fallthrough) table->live = table->live | DispatchKeySet{key};
  }
  table->plain_call = observe_plain_call(*table);
  return table;
}

}  // namespace pyinterp
