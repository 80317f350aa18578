// Padding. `pad` holds a (before, after) pair for each of the last dimensions, the very last first.
#include <algorithm>

#include "kernels/aten.h"
#include "kernels/builtin.h"
#include "kernels/memory_format.h"
#include "kernels/ops/indexing/selection.h"
#include "kernels/ops/shape/geometry.h"

namespace pyinterp {
namespace {

/// The padding of one dimension. A negative amount crops.
struct Side {
  int64_t dim, size, before, after, padded;
};

/// The padded dimensions, first to last, and the result's shape.
struct Padding {
  Padding(const Tensor& self, IntSpan pad) : shape(self.shape()) {
    PYINTERP_CHECK(pad.size() % 2 == 0 && std::ssize(pad) <= 2 * self.dim(), "padding ", pad,
                   " must hold a pair for each of the last dimensions of shape ", self.shape());
    for (int64_t i = std::ssize(pad) / 2; i-- > 0;) {
      const int64_t dim = self.dim() - 1 - i, before = pad[2 * i], after = pad[2 * i + 1];
      shape[dim] = checked_add(checked_add(shape[dim], before), after);
      PYINTERP_CHECK(shape[dim] >= 0, "padding ", pad, " crops more than shape ", self.shape(),
                     " has");
      sides.push_back({dim, self.size(dim), before, after, shape[dim]});
    }
  }
  Dims shape;
  std::vector<Side> sides;
};

/// `self` without `before` and `after` elements at the ends of `dim`, where those are positive.
Tensor trim(const Tensor& self, int64_t dim, int64_t before, int64_t after) {
  before = std::max<int64_t>(before, 0);
  after = std::max<int64_t>(after, 0);
  PYINTERP_CHECK(before <= self.size(dim) - after, "cannot crop ", before, " and ", after,
                 " elements from a dimension of size ", self.size(dim));
  return aten::slice(self, dim, before, self.size(dim) - after);
}

Tensor crop(const Tensor& self, const Side& side) {
  return trim(self, side.dim, checked_mul(side.before, -1), checked_mul(side.after, -1));
}

Tensor constant_pad(const Tensor& self, IntSpan pad, Scalar value) {
  const Padding padding(self, pad);
  Tensor kept = self;
  for (const Side& side : padding.sides) {
    if (side.before < 0 || side.after < 0) kept = crop(kept, side);
  }
  if (std::ranges::all_of(pad, [](int64_t n) { return n <= 0; })) return aten::clone(kept);
  Tensor out = aten::empty(padding.shape, self.dtype(), Layout::Strided, self.device(),
                           std::nullopt, suggested_format(self));
  Tensor middle = aten::fill_scalar_(out, value);
  for (const Side& side : padding.sides) middle = trim(middle, side.dim, side.before, side.after);
  aten::copy_(middle, kept);
  return out;
}

void check_batched(const Tensor& self, IntSpan pad, int64_t rank, ErrorKind kind) {
  if (std::ssize(pad) != 2 * rank || self.dim() < rank + 1 || self.dim() > rank + 2) {
    fail(kind, "padding ", pad, " must hold a pair for all but the first one or two dimensions of ",
         "shape ", self.shape());
  }
}

Tensor circular_pad(const Tensor& self, IntSpan pad) {
  check_batched(self, pad, std::ssize(pad) / 2, ErrorKind::Runtime);
  const Padding padding(self, pad);
  Tensor out = aten::new_empty(self, padding.shape, self.dtype(), Layout::Strided, self.device());
  Tensor middle = out, kept = self;
  for (const Side& side : padding.sides) {
    middle = trim(middle, side.dim, side.before, side.after);
    kept = crop(kept, side);
    PYINTERP_CHECK(std::max(side.before, side.after) <= kept.size(side.dim), "padding ", pad,
                   " wraps around shape ", self.shape(), " more than once");
  }
  aten::copy_(middle, kept);
  for (const Side& side : padding.sides) {
    const auto copy = [&](int64_t to, int64_t from, int64_t count) {
      const Tensor target = aten::slice(out, side.dim, to, to + count);
      aten::copy_(target, aten::slice(out, side.dim, from, from + count));
    };
    const int64_t start = std::max<int64_t>(side.before, 0);
    const int64_t end = side.padded - std::max<int64_t>(side.after, 0);
    if (side.before > 0) copy(0, end - side.before, side.before);
    if (side.after > 0) copy(end, start, side.after);
  }
  return out;
}

/// Pads by mirroring at the edges, or by repeating them.
Tensor edge_pad(const Tensor& self, IntSpan pad, int64_t rank, bool reflect) {
  check_batched(self, pad, rank, ErrorKind::Runtime);
  const Padding padding(self, pad);
  for (const Side& side : padding.sides) {
    PYINTERP_CHECK(side.size > 0 && side.padded > 0, "padding ", pad, " of shape ", self.shape(),
                   " starts or ends with an empty dimension");
    PYINTERP_CHECK(!reflect || std::max(side.before, side.after) < side.size, "padding ", pad,
                   " must be less than the padded dimensions of shape ", self.shape());
  }
  const MemoryFormat format =
      self.dim() == rank + 2 ? suggested_format(self) : MemoryFormat::Contiguous;
  Tensor out = Tensor::empty_strided(padding.shape, format_strides(padding.shape, format),
                                     self.dtype(), self.device());
  if (out.is_meta() || out.numel() == 0) return out;
  const auto source_of = [reflect](const Side& side, int64_t i) {
    const int64_t at = checked_add(i, checked_mul(side.before, -1)), last = side.size - 1;
    return reflect ? last - std::abs(last - std::abs(at)) : std::clamp<int64_t>(at, 0, last);
  };

  // Offsets choose the row that each row of the result comes from, or in a small one each element.
  const bool small = out.numel() <= 1024;
  const int64_t indexed = small ? rank : rank - 1;
  const Tensor offsets = zero_offsets(self, IntSpan(padding.shape).last(rank).first(indexed));
  Selection rows{self, padding.shape, self.strides(), offsets, Dims(self.dim())};
  int64_t trailing = indexed;
  for (const Side& side : std::span(padding.sides).first(indexed)) {
    rows.strides[side.dim] = 0;
    rows.offset_strides[side.dim] = offsets.stride(-trailing);
    Dims line(trailing--, 1);
    line[0] = side.padded;
    const Tensor index = Tensor::empty(line, DType::Int64);
    int64_t* from = index.mutable_data<int64_t>();
    for (int64_t i = 0; i < side.padded; ++i) from[i] = source_of(side, i);
    add_offsets(offsets, index, side.size, self.stride(side.dim), side.dim, {});
  }
  if (small) {
    rows.read_into(out);
    return out;
  }
  // A row is three strided runs: the padding before, the elements themselves, the padding after.
  const Side& side = padding.sides.back();
  const auto read_run = [&](int64_t begin, int64_t end, int64_t direction) {
    begin = std::max<int64_t>(begin, 0), end = std::min(end, side.padded);
    if (begin >= end) return;
    const int64_t first = source_of(side, begin);
    rows.base = self.as_strided({}, {}, self.storage_offset() + first * self.stride(-1));
    rows.shape.back() = end - begin;
    rows.strides.back() = direction * self.stride(-1);
    rows.read_into(out.as_strided(rows.shape, out.strides(), begin * out.stride(-1)));
  };
  read_run(0, side.before, -int64_t{reflect});
  read_run(side.before, side.before + side.size, 1);
  read_run(side.before + side.size, side.padded, -int64_t{reflect});
  return out;
}

template <int64_t rank, bool reflect>
Tensor edge_pad_of_rank(const Tensor& self, IntSpan pad) {
  return edge_pad(self, pad, rank, reflect);
}

Tensor pad(const Tensor& self, IntSpan pad, std::string_view mode, std::optional<double> value) {
  static const Op* const edges[2][3] = {
      {&aten::replication_pad1d, &aten::replication_pad2d, &aten::replication_pad3d},
      {&aten::reflection_pad1d, &aten::reflection_pad2d, &aten::reflection_pad3d}};
  if (mode == "constant") return aten::constant_pad_nd(self, pad, Scalar(value.value_or(0)));
  PYINTERP_CHECK_AS(NotImplemented, mode == "reflect" || mode == "replicate" || mode == "circular",
                    "mode must be 'constant', 'reflect', 'replicate' or 'circular', got '", mode,
                    "'");
  PYINTERP_CHECK(value.value_or(0) == 0, "mode '", mode, "' takes no value");
  const int64_t rank = std::clamp<int64_t>(std::ssize(pad) / 2, 1, 3);
  check_batched(self, pad, rank, ErrorKind::NotImplemented);
  return (mode == "circular" ? aten::_pad_circular : *edges[mode == "reflect"][rank - 1])(self,
                                                                                          pad);
}

}  // namespace

PYINTERP_BUILTINS(m) {
  m.any_device("constant_pad_nd(Tensor self, SymInt[] pad, Scalar value=0) -> Tensor",
               constant_pad);
  m.composite("pad(Tensor self, SymInt[] pad, str mode=\"constant\", float? value=None) -> Tensor",
              pad);
  m.composite("_pad_circular(Tensor self, SymInt[] pad) -> Tensor", circular_pad);
  m.kernel("reflection_pad1d(Tensor self, SymInt[2] padding) -> Tensor", edge_pad_of_rank<1, true>);
  m.kernel("reflection_pad2d(Tensor self, SymInt[4] padding) -> Tensor", edge_pad_of_rank<2, true>);
  m.kernel("reflection_pad3d(Tensor self, SymInt[6] padding) -> Tensor", edge_pad_of_rank<3, true>);
  m.kernel("replication_pad1d(Tensor self, SymInt[2] padding) -> Tensor",
           edge_pad_of_rank<1, false>);
  m.kernel("replication_pad2d(Tensor self, SymInt[4] padding) -> Tensor",
           edge_pad_of_rank<2, false>);
  m.kernel("replication_pad3d(Tensor self, SymInt[6] padding) -> Tensor",
           edge_pad_of_rank<3, false>);
}

}  // namespace pyinterp
