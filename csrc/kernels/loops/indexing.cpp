#include "kernels/ops/indexing/loops.h"

#include <bit>
#include <limits>

namespace pyinterp {
namespace {

template <Combine how, class T>
T combined(T old, T value) {
  // Integers wrap around.
  using Wide = std::conditional_t<std::is_integral_v<T>, uint64_t, decltype(T() + T())>;
  if constexpr (how == Combine::Sum) {
    return static_cast<T>(Wide(old) + Wide(value));
  } else if constexpr (how == Combine::Product) {
    return static_cast<T>(Wide(old) * Wide(value));
  } else {
    // Indexing, because a branch here would be mispredicted half the time.
    const T both[] = {old, value};
    return both[(value != value) | (how == Combine::Max ? value > old : value < old)];
  }
}

template <class T, Combine how>
void accumulate(char* base, const int64_t* offsets, char* other, SelectionAxis axis) {
  T* selected = reinterpret_cast<T*>(base);
  const T* values = reinterpret_cast<const T*>(other);
  if (how == Combine::Sum && axis.offsets == 0 && axis.base == 1 && axis.other == 1) {
    selected += *offsets;
    for (int64_t i = 0; i < axis.count; ++i) selected[i] = combined<how>(selected[i], values[i]);
    return;
  }
  for (int64_t i = 0; i < axis.count; ++i) {
    T& to = selected[i * axis.base + offsets[i * axis.offsets]];
    to = combined<how>(to, values[i * axis.other]);
  }
}

SelectionLoop choose_accumulation(DType dtype, Combine how) {
  return visit_dtype(dtype, [&]<class T>() {
    constexpr SelectionLoop loops[] = {accumulate<T, Combine::Sum>, accumulate<T, Combine::Product>,
                                       accumulate<T, Combine::Max>, accumulate<T, Combine::Min>};
    return loops[static_cast<int>(how) - 1];
  });
}

bool scale_indices(uint64_t* offsets, const int64_t* indices, int64_t count, IndexScale scale) {
  int64_t invalid = 0;
  for (int64_t i = 0; i < count; ++i) {
    const int64_t at = indices[i];
    invalid += (at < scale.lowest) | (at >= scale.size);
    const uint64_t offset = static_cast<uint64_t>(at < 0 ? at + scale.size : at) * scale.stride;
    offsets[i] = scale.adds ? offsets[i] + offset : offset;
  }
  return invalid == 0;
}

template <class Float, class Integer>
void keys_from_bits(int64_t* keys, const void* values, int64_t count) {
  constexpr auto kInfinity = std::bit_cast<Integer>(std::numeric_limits<Float>::infinity());
  for (int64_t i = 0; i < count; ++i) {
    const auto bits = std::bit_cast<Integer>(static_cast<const Float*>(values)[i]);
    const Integer magnitude = bits & std::numeric_limits<Integer>::max();
    keys[i] = magnitude > kInfinity ? kNaNKey : bits < 0 ? -magnitude : magnitude;
  }
}

void float_keys(int64_t* keys, const void* values, DType dtype, int64_t count) {
  if (dtype == DType::Float64) return keys_from_bits<double, int64_t>(keys, values, count);
  keys_from_bits<float, int32_t>(keys, values, count);
}

REGISTER_DISPATCH(choose_accumulation_stub, choose_accumulation);
REGISTER_DISPATCH(scale_indices_stub, scale_indices);
REGISTER_DISPATCH(float_keys_stub, float_keys);

}  // namespace
}  // namespace pyinterp
