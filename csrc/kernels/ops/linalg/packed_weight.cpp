#include "kernels/ops/linalg/packed_weight.h"

#include <mutex>

namespace pyinterp::nn {
namespace {

struct PackedWeight final : Derived {
  explicit PackedWeight(const Gemm& gemm)
      : source(gemm.b),
        k(gemm.k),
        n(gemm.n),
        panels(k * round_up(n, kWidestPanel) * item_size(gemm.dtype)) {
    pack_stub(Device::CPU, gemm, panels.data());
  }

  RightMatrix source;
  int64_t k, n;
  Scratch panels;
};

struct Lookup {
  const PackedWeight* found = nullptr;
  bool has_room = false;
};

Lookup look_up(const Gemm& gemm, const Storage& storage) {
  int64_t room = storage.nbytes();
  for (const Derived* item = storage.derived(); item; item = item->next) {
    const auto* packed = dynamic_cast<const PackedWeight*>(item);
    if (!packed) continue;
    if (packed->source == gemm.b && packed->k == gemm.k && packed->n == gemm.n) return {packed};
    room -= packed->k * packed->n * item_size(packed->source.dtype);
  }
  return {nullptr, gemm.k <= room / item_size(gemm.b.dtype) / gemm.n};
}

}  // namespace

bool keeps_packed(const Tensor& weight, int64_t k, int64_t n) {
  // A narrow matrix would be mostly padding, and a small one is packed in no time.
  return n >= kWidestPanel / 2 && k >= ceil_div(1024, n) && weight.storage().frozen();
}

void use_packed(Gemm& gemm, const Tensor& weight) {
  gemm.packed_b = nullptr;
  if (!keeps_packed(weight, gemm.k, gemm.n)) return;
  Storage& storage = weight.storage();
  Lookup lookup = look_up(gemm, storage);
  if (lookup.has_room) {
    // Tenants that start together wait here, rather than each packing a copy of its own.
    static std::mutex packing;
    const std::lock_guard lock(packing);
    if (look_up(gemm, storage).has_room) storage.add_derived(std::make_unique<PackedWeight>(gemm));
    lookup = look_up(gemm, storage);
  }
  if (lookup.found) gemm.packed_b = lookup.found->panels.data();
}

}  // namespace pyinterp::nn
