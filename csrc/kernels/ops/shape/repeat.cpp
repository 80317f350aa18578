// Repeating, reversing and rotating elements.
#include <algorithm>

#include "kernels/aten.h"
#include "kernels/builtin.h"
#include "kernels/iterator/layout.h"
#include "kernels/ops/indexing/selection.h"
#include "kernels/ops/shape/geometry.h"
#include "pyinterp/caller.h"

namespace pyinterp {
namespace {

using OptionalInt = std::optional<int64_t>;

Tensor repeat(const Tensor& self, IntSpan repeats) {
  const int64_t added = std::ssize(repeats) - self.dim();
  PYINTERP_CHECK(added >= 0, "repeats ", repeats, " has fewer dimensions than shape ",
                 self.shape());
  // Each dimension of the result is two: which copy, and where in it.
  Dims shape, tiled, tile;
  for (int64_t d = 0; d < std::ssize(repeats); ++d) {
    PYINTERP_CHECK(repeats[d] >= 0, "repeats must not be negative, got ", repeats);
    const int64_t size = d < added ? 1 : self.size(d - added);
    shape.push_back(checked_mul(size, repeats[d]));
    for (const auto& [outer, inner] : {std::pair(repeats[d], int64_t{1}), std::pair(size, size)}) {
      if (outer == 1) continue;
      tiled.push_back(outer);
      tile.push_back(inner);
    }
  }
  Tensor out = aten::empty(shape, self.dtype(), Layout::Strided, self.device());
  if (out.numel() > 0) aten::copy_(aten::view(out, tiled), aten::view(self, tile));
  return out;
}

Tensor tile(const Tensor& self, IntSpan dims) {
  Dims repeats = dims;
  while (std::ssize(repeats) < self.dim()) repeats.insert_at(0, 1);
  return aten::repeat(self, repeats);
}

void check_output_size(OptionalInt given, int64_t actual) {
  PYINTERP_CHECK(!given || given == actual, "output_size is ", *given,
                 ", but the repeats add up to ", actual);
}

/// Each position of `repeats`, that many times.
Tensor repeated_indices(const Tensor& repeats, OptionalInt output_size) {
  PYINTERP_CHECK(repeats.dim() == 1, "repeats must be a vector, got shape ", repeats.shape());
  check_index(repeats, repeats);
  if (repeats.is_meta()) {
    PYINTERP_CHECK(output_size, "a meta tensor has no repeats to add up; give output_size");
    return Tensor::empty(Dims{*output_size}, repeats.dtype(), Device::Meta);
  }
  const Tensor copy = fresh_copy(repeats, DType::Int64);
  const std::span counts(copy.data<int64_t>(), copy.numel());
  int64_t total = 0;
  for (int64_t count : counts) {
    PYINTERP_CHECK(count >= 0, "repeats must not be negative, got ", count);
    total = checked_add(total, count);
  }
  check_output_size(output_size, total);
  const Tensor out = Tensor::empty(Dims{total}, DType::Int64);
  const ReleaseGil unlocked(total);
  int64_t* to = out.mutable_data<int64_t>();
  for (size_t i = 0; i < counts.size(); ++i) to = std::fill_n(to, counts[i], i);
  return repeats.dtype() == DType::Int64 ? out : fresh_copy(out, repeats.dtype());
}

Tensor repeat_each_by(const Tensor& self, const Tensor& repeats, OptionalInt along,
                      OptionalInt output_size) {
  const Tensor input = along ? self : aten::flatten(self);
  const int64_t dim = along.value_or(0), size = input.size(dim);
  PYINTERP_CHECK(repeats.dim() <= 1 && (repeats.numel() == 1 || repeats.numel() == size),
                 "expected 1 or ", size, " repeats, got shape ", repeats.shape());
  const Tensor counts =
      repeats.numel() != 1 ? repeats : aten::expand(aten::reshape(repeats, Dims{1}), Dims{size});
  return aten::index_select(input, dim, aten::repeat_interleave(counts, output_size));
}

Tensor repeat_each(const Tensor& self, int64_t repeats, OptionalInt along,
                   OptionalInt output_size) {
  PYINTERP_CHECK(repeats >= 0, "repeats must not be negative, got ", repeats);
  const Tensor input = along ? self : aten::flatten(self);
  const int64_t dim = wrap_dim(along.value_or(0), input.dim());
  check_output_size(output_size, checked_mul(input.size(dim), repeats));
  Dims shape = input.shape();
  shape.insert_at(dim + 1, repeats);
  const Tensor copies = aten::expand(aten::unsqueeze(input, dim + 1), shape);
  return aten::flatten(aten::clone(copies, MemoryFormat::Contiguous), dim, dim + 1);
}

Tensor flip(const Tensor& self, IntSpan dims) {
  const uint64_t flipped = dim_bits(dims, self.dim());
  Selection reversed{self, self.shape(), self.strides(), zero_offsets(self, {}), Dims(self.dim())};
  for (int64_t d = 0; d < self.dim() && self.numel() > 0 && !self.is_meta(); ++d) {
    if (!(flipped >> d & 1)) continue;
    *reversed.offsets.mutable_data<int64_t>() += (self.size(d) - 1) * self.stride(d);
    reversed.strides[d] = -self.stride(d);
  }
  return reversed.read(preserved_strides(self));
}

Tensor roll(const Tensor& self, IntSpan shifts, IntSpan dims) {
  if (dims.empty() && shifts.size() == 1) {
    return aten::view(roll(aten::flatten(self), shifts, Dims{0}), self.shape());
  }
  PYINTERP_CHECK(!shifts.empty() && shifts.size() == dims.size(), "expected one of shifts ", shifts,
                 " for each of dims ", dims);
  if (self.numel() == 0) return aten::clone(self);
  Tensor result = self;
  for (size_t i = 0; i < dims.size(); ++i) {
    const int64_t dim = dims[i], size = self.size(dim), shift = shifts[i] % size;
    const int64_t start = shift > 0 ? size - shift : -shift;
    result = aten::cat(std::vector{aten::narrow(result, dim, start, size - start),
                                   aten::narrow(result, dim, 0, start)},
                       dim);
  }
  return result;
}

std::vector<Tensor> meshgrid(TensorList tensors, std::string_view indexing) {
  PYINTERP_CHECK(!tensors.empty(), "expected at least one tensor");
  PYINTERP_CHECK(indexing == "ij" || indexing == "xy", "indexing must be 'ij' or 'xy', got '",
                 indexing, "'");
  const auto axis_of = [&](size_t i) {
    return indexing == "xy" && i < 2 && tensors.size() > 1 ? 1 - i : i;
  };
  Dims shape(tensors.size());
  for (size_t i = 0; i < tensors.size(); ++i) {
    check_alike(tensors[0], tensors[i], "all tensors");
    PYINTERP_CHECK(tensors[i].dim() <= 1, "expected vectors, got shape ", tensors[i].shape());
    shape[axis_of(i)] = tensors[i].numel();
  }
  std::vector<Tensor> grids(tensors.size());
  for (size_t axis = 0; axis < tensors.size(); ++axis) {
    Dims line(tensors.size(), 1);
    line[axis] = -1;
    grids[axis_of(axis)] = aten::expand(aten::view(tensors[axis_of(axis)], line), shape);
  }
  return grids;
}

}  // namespace

PYINTERP_BUILTINS(m) {
  m.any_device("repeat(Tensor self, SymInt[] repeats) -> Tensor", repeat);
  m.composite("tile(Tensor self, SymInt[] dims) -> Tensor", tile);
  m.kernel("repeat_interleave.Tensor(Tensor repeats, *, SymInt? output_size=None) -> Tensor",
           repeated_indices);
  m.composite(
      "repeat_interleave.self_Tensor(Tensor self, Tensor repeats, int? dim=None, *, "
      "SymInt? output_size=None) -> Tensor",
      repeat_each_by);
  m.composite(
      "repeat_interleave.self_int(Tensor self, SymInt repeats, int? dim=None, *, "
      "SymInt? output_size=None) -> Tensor",
      repeat_each);
  m.kernel("flip(Tensor self, int[] dims) -> Tensor", flip);
  m.structured("roll(Tensor self, SymInt[1] shifts, int[1] dims=[]) -> Tensor", roll);
  m.composite("meshgrid(Tensor[] tensors) -> Tensor[]",
              [](TensorList tensors) { return meshgrid(tensors, "ij"); });
  m.composite("meshgrid.indexing(Tensor[] tensors, *, str indexing) -> Tensor[]", meshgrid);
}

}  // namespace pyinterp
