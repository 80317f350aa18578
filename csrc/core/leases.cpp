#include "core/leases.h"

#include <array>
#include <map>
#include <mutex>
#include <unordered_map>
#include <vector>

namespace pyinterp {
namespace {

using Lease = std::shared_ptr<const Leased>;
using Leases = std::unordered_map<const void*, Lease>;

constexpr int64_t kBase = 0;

struct alignas(64) Stripe {
  std::mutex mutex;
  std::map<int64_t, Leases> by_holder;
};

// Never destroyed, since a storage may outlive the statics. A fork holds all these locks, so
// ThreadSanitizer's limit of 64 bounds their number.
auto& stripes = *new std::array<Stripe, 16>;

Stripe& stripe_of(int64_t holder) { return stripes[holder % stripes.size()]; }

Lease own_lease(int64_t holder, const void* key) {
  Stripe& stripe = stripe_of(holder);
  const std::lock_guard lock(stripe.mutex);
  const auto leases = stripe.by_holder.find(holder);
  if (leases == stripe.by_holder.end()) return nullptr;
  const auto found = leases->second.find(key);
  return found == leases->second.end() ? nullptr : found->second;
}

/// A lease counts its own references, and all of them keep one to the memory.
struct KeepsMemory {
  Lease memory;
  void operator()(const Leased*) { memory = nullptr; }
};

Lease memory_of(const Lease& lease) { return std::get_deleter<KeepsMemory>(lease)->memory; }

Lease anyones_memory(const void* key) {
  for (Stripe& stripe : stripes) {
    const std::lock_guard lock(stripe.mutex);
    for (const auto& [holder, leases] : stripe.by_holder) {
      if (const auto found = leases.find(key); found != leases.end()) {
        return memory_of(found->second);
      }
    }
  }
  return nullptr;
}

}  // namespace

Lease find_lease(int64_t holder, const void* key) {
  if (Lease own = own_lease(holder, key)) return own;
  const Lease memory = anyones_memory(key);
  if (memory && holder != kBase) add_lease(holder, key, memory);
  return memory;
}

void add_lease(int64_t holder, const void* key, Lease memory) {
  const Lease lease(memory.get(), KeepsMemory{memory});
  Stripe& stripe = stripe_of(holder);
  const std::lock_guard lock(stripe.mutex);
  stripe.by_holder[holder].emplace(key, lease);
}

void end_leases_of(int64_t holder) {
  Leases ended;  // Outlives the locks, since freeing takes time.
  Stripe &own = stripe_of(holder), &base = stripe_of(kBase);
  // With both locks, end_leases_on cannot miss a lease that is on its way to the base.
  const std::lock_guard base_lock(base.mutex);
  const auto own_lock =
      &own == &base ? std::unique_lock<std::mutex>() : std::unique_lock(own.mutex);
  if (auto leases = own.by_holder.extract(holder)) ended = std::move(leases.mapped());
  for (const auto& [key, lease] : ended) {
    if (!lease->can_be_made_again()) base.by_holder[kBase].emplace(key, lease);
  }
}

void end_leases_on(const void* key) {
  std::vector<Leases::node_type> ended;
  // The base's stripe comes last.
  for (auto stripe = stripes.rbegin(); stripe != stripes.rend(); ++stripe) {
    const std::lock_guard lock(stripe->mutex);
    for (auto& [holder, leases] : stripe->by_holder) {
      if (auto lease = leases.extract(key)) ended.push_back(std::move(lease));
    }
  }
}

void lock_leases() {
  for (Stripe& stripe : stripes) stripe.mutex.lock();
}

void unlock_leases() {
  for (Stripe& stripe : stripes) stripe.mutex.unlock();
}

}  // namespace pyinterp
