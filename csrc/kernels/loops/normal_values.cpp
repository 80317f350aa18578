// Normal random numbers, by the Box-Muller transform.
#include "kernels/loops/float_math.h"
#include "kernels/ops/factories/draws.h"

namespace pyinterp {
namespace {

struct Direction {
  Floats cos, sin;
};

/// For an angle from 0 to 1 turn: Taylor series around the nearest axis.
Direction direction_of(Floats turns) {
  const Floats axis = nearest_integer(turns * 4);
  const Floats angle = (turns * 4 - axis) * (std::numbers::pi_v<float> / 2), z = angle * angle;
  const Floats cos = polynomial(z, 1.f, -1.f / 2, 1.f / 24, -1.f / 720, 1.f / 40320);
  const Floats sin = angle * polynomial(z, 1.f, -1.f / 6, 1.f / 120, -1.f / 5040, 1.f / 362880);
  const Ints quarters = __builtin_convertvector(axis, Ints);
  const Floats x = quarters & 1 ? -sin : cos, y = quarters & 1 ? cos : sin;
  return {quarters & 2 ? -x : x, quarters & 2 ? -y : y};
}

void normal_values(void* out, DType dtype, int64_t count, const Draws& draws, float mean,
                   float std) {
  constexpr int64_t kLanes = nn::kLanes<float>, kChunk = 512;
  float sizes[kChunk / 2], turns[kChunk / 2], values[kChunk];
  for (int64_t done = 0; done < count; done += kChunk) {
    const int64_t length = nn::smaller(count - done, kChunk);
    const int64_t pairs = (length + 2 * kLanes - 1) / (2 * kLanes) * kLanes;
    for (int64_t i = 0; i < pairs; ++i) {
      sizes[i] = static_cast<float>(draws.positive(done + 2 * i));
      turns[i] = static_cast<float>(draws.positive(done + 2 * i + 1));
    }
    for (int64_t i = 0; i < pairs; i += kLanes) {
      const Floats radius = std * square_root(-2 * logarithm(nn::load(sizes + i)));
      const auto [cos, sin] = direction_of(nn::load(turns + i));
      nn::store(sizes + i, mean + radius * cos);
      nn::store(turns + i, mean + radius * sin);
    }
    for (int64_t i = 0; i < pairs; ++i) values[2 * i] = sizes[i], values[2 * i + 1] = turns[i];
    convert_elements_stub(Device::CPU, static_cast<char*>(out) + done * item_size(dtype), dtype,
                          values, DType::Float32, length);
  }
}

REGISTER_DISPATCH(normal_values_stub, normal_values);

}  // namespace
}  // namespace pyinterp
