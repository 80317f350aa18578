// Dispatch keys and sets of them.
#pragma once

#include <bit>
#include <initializer_list>
#include <optional>

#include "pyinterp/device.h"

namespace pyinterp {

enum class DispatchKey : uint8_t {
  // Runtime keys, lowest priority first.
  Undefined,
  CPU,
  PrivateUse1,
  Meta,
  BackendSelect,
  Python,
  ADInplaceOrView,
  AutogradCPU,
  AutogradPrivateUse1,
  AutogradMeta,
  AutocastCPU,
  TESTING_ONLY_GenericWrapper,
  TESTING_ONLY_GenericMode,
  // Alias keys, which only registrations use.
  Autograd,
  CompositeImplicitAutograd,
  CompositeExplicitAutograd,
  OverrideCPU,
  OverridePrivateUse1,
  OverrideMeta,
  Override,
};
inline constexpr int kNumRuntimeKeys = 13;
inline constexpr int kNumKeys = 20;

constexpr bool is_alias(DispatchKey key) { return static_cast<int>(key) >= kNumRuntimeKeys; }
std::string_view name_of(DispatchKey key);
void append(std::string& out, DispatchKey key);
std::optional<DispatchKey> parse_dispatch_key(std::string_view name);

constexpr DispatchKey backend_key(Device device) {
  constexpr DispatchKey keys[] = {DispatchKey::CPU, DispatchKey::Meta, DispatchKey::PrivateUse1};
  return keys[static_cast<int>(device)];
}

/// A set of runtime keys. Undefined is what an empty set dispatches to, and is never a member.
class DispatchKeySet {
 public:
  constexpr DispatchKeySet() = default;
  constexpr DispatchKeySet(std::initializer_list<DispatchKey> keys) {
    for (DispatchKey key : keys) bits_ |= bit(key) & kAll;
  }
  static constexpr DispatchKeySet from_bits(uint32_t bits) {
    DispatchKeySet set;
    set.bits_ = bits & kAll;
    return set;
  }

  constexpr uint32_t bits() const { return bits_; }
  constexpr bool has(DispatchKey key) const { return bits_ & bit(key); }
  constexpr DispatchKey highest() const {
    return static_cast<DispatchKey>(std::bit_width(bits_ | 1) - 1);
  }
  /// The members of lower priority than `key`: what a kernel on it redispatches with.
  constexpr DispatchKeySet below(DispatchKey key) const {
    return from_bits(bits_ & (bit(key) - 1));
  }

  constexpr DispatchKeySet operator|(DispatchKeySet o) const { return from_bits(bits_ | o.bits_); }
  constexpr DispatchKeySet operator&(DispatchKeySet o) const { return from_bits(bits_ & o.bits_); }
  constexpr DispatchKeySet operator-(DispatchKeySet o) const { return from_bits(bits_ & ~o.bits_); }
  constexpr bool operator==(const DispatchKeySet&) const = default;

 private:
  static constexpr uint32_t kAll = (1u << kNumRuntimeKeys) - 2;
  static constexpr uint32_t bit(DispatchKey key) { return 1u << static_cast<int>(key); }
  uint32_t bits_ = 0;
};

/// The keys that a tensor on `device` carries.
constexpr DispatchKeySet tensor_keys(Device device) {
  using enum DispatchKey;
  constexpr DispatchKeySet sets[] = {{CPU, ADInplaceOrView, AutogradCPU, AutocastCPU},
                                     {Meta, ADInplaceOrView, AutogradMeta},
                                     {PrivateUse1, ADInplaceOrView, AutogradPrivateUse1}};
  return sets[static_cast<int>(device)];
}

}  // namespace pyinterp
