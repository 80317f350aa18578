// NumPy's advanced indexing, `x[i, :, mask]`, and the operators on masks.
#include <algorithm>

#include "kernels/aten.h"
#include "kernels/builtin.h"
#include "kernels/copy.h"
#include "kernels/iterator/layout.h"
#include "kernels/ops/indexing/selection.h"
#include "pyinterp/caller.h"

namespace pyinterp {
namespace {

Tensor nonzero(const Tensor& self) {
  PYINTERP_CHECK_AS(NotImplemented, !self.is_meta(),
                    "the result's shape depends on the data, and a meta tensor has none");
  const Tensor mask = fresh_copy(self, DType::Bool);  // It must not change between the two passes.
  const uint8_t* set = mask.data<uint8_t>();
  const int64_t rank = self.dim(), numel = self.numel();
  const ReleaseGil unlocked(numel);
  const int64_t count = numel - std::count(set, set + numel, 0);
  // Column-major, as in ATen.
  Tensor out = Tensor::empty_strided(Dims{count, rank}, Dims{1, count}, DType::Int64);
  if (rank == 0) return out;
  int64_t* found = out.mutable_data<int64_t>();
  int64_t* columns = found + (rank - 1) * count;
  const int64_t width = self.size(-1);
  Dims position(rank - 1);
  for (int64_t row = 0; row < count; set += width) {
    const int64_t first = row;
    // Without a branch on the mask: a column that is not set is overwritten by the next.
    for (int64_t i = 0; i < width && row < count; row += set[i++] != 0) columns[row] = i;
    for (int64_t d = 0; d < rank - 1; ++d) {
      std::fill_n(found + d * count + first, row - first, position[d]);
    }
    for (int64_t d = rank - 1; d-- > 0 && ++position[d] == self.shape()[d];) position[d] = 0;
  }
  return out;
}

/// A dimension of the indexed tensor, with its index or an undefined tensor for `:`.
struct Subscript {
  int64_t dim, size, stride;
  Tensor index;
};

/// One subscript for each dimension. A mask becomes the coordinates of its true elements.
std::vector<Subscript> subscripts_of(const Tensor& self, TensorList indices) {
  std::vector<Subscript> subscripts;
  int64_t dim = 0;
  const auto add = [&](Tensor index) {
    PYINTERP_CHECK_AS(Index, dim < self.dim(), "too many indices for shape ", self.shape());
    subscripts.push_back({dim, self.size(dim), self.stride(dim), std::move(index)});
    ++dim;
  };
  for (const Tensor& index : indices) {
    if (index.defined()) check_device(self, index, "the indices");
    if (!index.defined() || index.dtype() == DType::Int64 || index.dtype() == DType::Int32) {
      add(index);
      continue;
    }
    PYINTERP_CHECK_AS(Index, index.dtype() == DType::Bool || index.dtype() == DType::UInt8,
                      "indices must be int64, int32, uint8 or bool, got ", index.dtype());
    const Tensor found = nonzero(index);
    const Dims count{found.size(0)};
    if (index.dim() == 0) subscripts.push_back({dim, 1, 0, zero_offsets(index, count)});
    for (int64_t d = 0; d < index.dim(); ++d) {
      add(found.as_strided(count, Dims{1}, d * count[0]));
      PYINTERP_CHECK_AS(Index, index.size(d) == subscripts.back().size, "the mask, of shape ",
                        index.shape(), ", does not match dimension ", dim - 1, " of shape ",
                        self.shape());
    }
  }
  while (dim < self.dim()) add({});
  return subscripts;
}

/// The shape that the indices broadcast to.
Dims index_shape(std::span<const Subscript> subscripts) {
  Dims shape;
  for (const Subscript& subscript : subscripts) {
    if (!subscript.index.defined()) continue;
    try {
      shape = broadcast_shapes(shape, subscript.index.shape());
    } catch (const Error& error) {
      fail(ErrorKind::Index, "the indices do not agree: ", error.what());
    }
  }
  return shape;
}

Selection select_advanced(const Tensor& self, TensorList indices) {
  const std::vector<Subscript> subscripts = subscripts_of(self, indices);
  Selection selection{self, {}, {}, zero_offsets(self, index_shape(subscripts)), {}};
  const Tensor& offsets = selection.offsets;
  // The indices' dimensions replace the indexed ones, or come first if those are not adjacent.
  std::optional<size_t> place;
  for (const auto& [dim, size, stride, index] : subscripts) {
    if (index.defined()) {
      add_offsets(offsets, index, size, stride, dim, {.counts_from_end = true});
      place = !place || place == selection.shape.size() ? selection.shape.size() : 0;
    } else {
      selection.shape.push_back(size);
      selection.strides.push_back(stride);
      selection.offset_strides.push_back(0);
    }
  }
  PYINTERP_CHECK_AS(Index, place, "at least one index must be a tensor");
  for (int64_t d = 0; d < offsets.dim(); ++d) {
    selection.shape.insert_at(*place + d, offsets.size(d));
    selection.strides.insert_at(*place + d, 0);
    selection.offset_strides.insert_at(*place + d, offsets.stride(d));
  }
  return selection;
}

Tensor index(const Tensor& self, TensorList indices) {
  const Selection selection = select_advanced(self, indices);
  const Dims layouts[] = {selection.strides, selection.offset_strides};
  return selection.read(dense_strides(selection.shape, dimension_order(selection.shape, layouts)));
}

Tensor index_put_(const Tensor& self, TensorList indices, const Tensor& values, bool accumulate) {
  // One number may have any dtype, as for masked_fill_.
  const bool is_number = values.dim() == 0 && values.device() == Device::CPU;
  select_advanced(self, indices)
      .write(
          is_number && values.dtype() != self.dtype() ? scalar_like(self, values.item()) : values,
          accumulate ? Combine::Sum : Combine::Assign);
  return self;
}

Tensor index_put(const Tensor& self, TensorList indices, const Tensor& values, bool accumulate) {
  return aten::index_put_(aten::clone(self, MemoryFormat::Preserve), indices, values, accumulate);
}

void check_mask(const Tensor& self, const Tensor& mask) {
  check_device(self, mask, "the mask");
  PYINTERP_CHECK(mask.dtype() == DType::Bool, "expected a mask of dtype bool, got ", mask.dtype());
}

Selection select_masked(const Tensor& self, const Tensor& mask) {
  const Value index = broadcast_view(mask, self.shape());
  return select_advanced(self, TensorList({&index, 1}));
}

Tensor masked_select(const Tensor& self, const Tensor& mask) {
  check_mask(self, mask);
  return select_masked(broadcast_view(self, broadcast_shapes(self.shape(), mask.shape())), mask)
      .read();
}

Tensor masked_scatter_(const Tensor& self, const Tensor& mask, const Tensor& source) {
  check_mask(self, mask);
  check_alike(self, source, "the source");
  check_no_internal_overlap(self);
  const Tensor full_mask = broadcast_view(mask, self.shape());
  if (self.is_meta()) return self;
  const Selection selection = select_masked(self, full_mask);
  PYINTERP_CHECK(selection.shape[0] <= source.numel(), "the mask selects ", selection.shape[0],
                 " elements, but the source has ", source.numel());
  const Tensor flat = contiguous(source);
  selection.write(flat.as_strided(selection.shape, Dims{1}, flat.storage_offset()));
  return self;
}

Tensor masked_scatter(const Tensor& self, const Tensor& mask, const Tensor& source) {
  const Tensor full = broadcast_view(self, broadcast_shapes(self.shape(), mask.shape()));
  return aten::masked_scatter_(aten::clone(full, MemoryFormat::Contiguous), mask, source);
}

std::vector<Tensor> nonzero_numpy(const Tensor& self) {
  return aten::unbind.call<std::vector<Tensor>>(
      aten::nonzero(self.dim() == 0 ? aten::unsqueeze(self, 0) : self), 1);
}

}  // namespace

PYINTERP_BUILTINS(m) {
  m.kernel("index.Tensor(Tensor self, Tensor?[] indices) -> Tensor", index);
  m.kernel("_unsafe_index.Tensor(Tensor self, Tensor?[] indices) -> Tensor", index);
  m.any_device(
      "index_put(Tensor self, Tensor?[] indices, Tensor values, bool accumulate=False) -> Tensor",
      index_put);
  m.kernel(
      "index_put_(Tensor(a!) self, Tensor?[] indices, Tensor values, bool accumulate=False) -> "
      "Tensor(a!)",
      index_put_);
  m.kernel("masked_select(Tensor self, Tensor mask) -> Tensor", masked_select);
  m.any_device("masked_scatter(Tensor self, Tensor mask, Tensor source) -> Tensor", masked_scatter);
  m.kernel("masked_scatter_(Tensor(a!) self, Tensor mask, Tensor source) -> Tensor(a!)",
           masked_scatter_);
  m.kernel("nonzero(Tensor self) -> Tensor", nonzero);
  m.composite("nonzero_numpy(Tensor self) -> Tensor[]", nonzero_numpy);
  m.composite("argwhere(Tensor self) -> Tensor",
              [](const Tensor& self) { return aten::nonzero(self); });
}

}  // namespace pyinterp
