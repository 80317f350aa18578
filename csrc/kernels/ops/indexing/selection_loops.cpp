// Reading and writing a selection.
#include <algorithm>
#include <cstring>

#include "kernels/iterator/chunks.h"
#include "kernels/iterator/layout.h"
#include "kernels/ops/indexing/loops.h"
#include "pyinterp/caller.h"

namespace pyinterp {

DEFINE_DISPATCH(choose_accumulation_stub);
DEFINE_DISPATCH(scale_indices_stub);

namespace {

using Axis = SelectionAxis;
using Loop = SelectionLoop;

template <size_t size, bool reading>
void move(char* base, const int64_t* offsets, char* other, Axis axis) {
  const auto copy = [](char* selected, char* other, size_t nbytes) {
    std::memmove(reading ? other : selected, reading ? selected : other, nbytes);
  };
  constexpr int64_t kSize = size;
  if (axis.offsets == 0 && axis.base == 1 && axis.other == 1) {
    return copy(base + *offsets * kSize, other, axis.count * size);
  }
  if (axis.offsets == 0 && axis.count >= 32) {
    const Grid selected{base + *offsets * kSize, axis.base * kSize, 0};
    const Grid others{other, axis.other * kSize, 0};
    return move_elements_stub(Device::CPU, reading ? others : selected, reading ? selected : others,
                              kSize, axis.count, 1);
  }
  if (axis.offsets == 1 && axis.base == 0 && axis.other == 1) {
#pragma GCC unroll 4
    for (int64_t i = 0; i < axis.count; ++i)
      copy(base + offsets[i] * kSize, other + i * kSize, size);
    return;
  }
  for (int64_t i = 0; i < axis.count; ++i) {
    copy(base + (i * axis.base + offsets[i * axis.offsets]) * kSize, other + i * axis.other * kSize,
         size);
  }
}

template <bool reading>
Loop move_loop(DType dtype) {
  constexpr Loop loops[] = {move<1, reading>, move<2, reading>, move<4, reading>, move<8, reading>};
  return loops[std::countr_zero(static_cast<uint64_t>(item_size(dtype)))];
}

Loop write_loop(DType dtype, Combine how) {
  if (how == Combine::Assign) return move_loop<false>(dtype);
  return choose_accumulation_stub(Device::CPU, dtype, how);
}

void walk(std::span<const Axis> axes, Loop loop, int64_t size, char* base, const int64_t* offsets,
          char* other) {
  const Axis& outer = axes.back();
  if (axes.size() == 1) return loop(base, offsets, other, outer);
  for (int64_t i = 0; i < outer.count; ++i) {
    walk(axes.first(axes.size() - 1), loop, size, base + i * outer.base * size,
         offsets + i * outer.offsets, other + i * outer.other * size);
  }
}

/// Runs `loop` over every element. `order` lists the dimensions, fastest first.
void run(const Selection& selection, const Tensor& other, IntSpan order, Loop loop) {
  if (other.numel() == 0) return;
  std::vector<Axis> axes;
  for (int64_t d : order) {
    const Axis next{selection.shape[d], selection.strides[d], selection.offset_strides[d],
                    other.strides()[d]};
    if (next.count == 1) continue;
    Axis* last = axes.empty() ? nullptr : &axes.back();
    if (last && next.base == last->base * last->count && next.other == last->other * last->count &&
        next.offsets == last->offsets * last->count) {
      last->count *= next.count;
    } else {
      axes.push_back(next);
    }
  }
  if (axes.empty()) axes.emplace_back();
  const ReleaseGil unlocked(other.numel());
  // The caller has checked that the side which `loop` writes is writable.
  walk(axes, loop, item_size(other.dtype()), const_cast<char*>(selection.base.data<char>()),
       selection.offsets.data<int64_t>(), const_cast<char*>(other.data<char>()));
}

Dims row_major(size_t rank) {
  Dims order(rank);
  for (size_t i = 0; i < rank; ++i) order[i] = static_cast<int64_t>(rank - 1 - i);
  return order;
}

}  // namespace

Tensor Selection::read() const {
  Tensor out = Tensor::empty(shape, base.dtype(), base.device());
  if (!out.is_meta()) run(*this, out, row_major(shape.size()), move_loop<true>(out.dtype()));
  return out;
}

Tensor Selection::read(IntSpan result_strides) const {
  Tensor out = Tensor::empty_strided(shape, result_strides, base.dtype(), base.device());
  read_into(out);
  return out;
}

void Selection::read_into(const Tensor& out) const {
  const Dims layout = out.strides();
  if (!out.is_meta())
    run(*this, out, dimension_order(shape, {&layout, 1}), move_loop<true>(out.dtype()));
}

void Selection::write(const Tensor& values, Combine combine) const {
  check_alike(base, values, "values");
  base.mutable_data();
  const bool shared = &values.storage() == &base.storage();
  const Tensor source = broadcast_view(shared ? fresh_copy(values) : values, shape);
  if (!base.is_meta())
    run(*this, source, row_major(shape.size()), write_loop(base.dtype(), combine));
}

}  // namespace pyinterp
