#include "kernels/ops/linalg/packed_weight.h"

#include <algorithm>
#include <cstring>

#include "core/large_blocks.h"
#include "core/locked_elements.h"
#include "kernels/iterator/chunks.h"
#include "kernels/ops/nn_common.h"

namespace pyinterp::nn {
namespace {

struct Dimension {
  int64_t stride, size;
};

std::array<Dimension, 3> dimensions_of(const RightMatrix& b, int64_t k, int64_t n) {
  return {{{b.row_stride, std::min(b.run, k)},
           {b.run_stride, ceil_div(k, b.run)},
           {b.column_stride, n}}};
}

/// The bytes from the first element of `gemm.b` to the end of its last.
ByteRange extent_of(const Gemm& gemm, const Storage& storage) {
  int64_t last = 0;
  for (const auto [stride, size] : dimensions_of(gemm.b, gemm.k, gemm.n))
    last += (size - 1) * stride;
  const int64_t begin =
      static_cast<const char*>(gemm.b.data) - static_cast<char*>(storage.address());
  return {begin, begin + (last + 1) * item_size(gemm.b.dtype)};
}

/// Whether `gemm.b` has every element of its extent.
bool is_dense(const Gemm& gemm) {
  std::array dimensions = dimensions_of(gemm.b, gemm.k, gemm.n);
  std::ranges::sort(dimensions, {}, &Dimension::stride);
  int64_t covered = 1;
  for (const auto [stride, size] : dimensions) {
    if (size > 1 && stride != covered) return false;
    covered *= size;
  }
  return true;
}

/// The dtype whose every value a packing keeps.
DType exact_dtype(const PackedShape& shape) {
  if (shape.packing == Packing::Plain) return shape.dtype;
  return shape.packing == Packing::Int8 ? DType::Int8 : DType::BFloat16;
}

class PackedWeight final : public Derived {
 public:
  PackedWeight(const Gemm& gemm, Packing packing, ByteRange extent)
      : source(gemm.b),
        shape{packing, gemm.dtype, gemm.k, gemm.n},
        panels(allocate_lasting(shape.nbytes())),
        exact(gemm.b.dtype == exact_dtype(shape)),
        restorable_(exact && is_dense(gemm) ? extent : ByteRange{}) {
    PYINTERP_CHECK_AS(Memory, panels, "cannot allocate ", shape.nbytes(),
                      " bytes to pack a weight");
    pack_stub(Device::CPU, gemm, packing, panels.get());
  }

  ByteRange restorable() const override { return restorable_; }

  void restore() const noexcept override {
    char* const first = static_cast<char*>(const_cast<void*>(source.data));
    for (int64_t j = 0; j < shape.n; ++j) {
      unpack_column(j, first + j * source.column_stride * item_size(source.dtype));
    }
  }

  /// Writes a column of an exact copy, with the strides of the source.
  void unpack_column(int64_t column, void* to) const {
    const int64_t item = item_size(source.dtype);
    if (item == 1) unpack_as(column, static_cast<uint8_t*>(to));
    if (item == 2) unpack_as(column, static_cast<uint16_t*>(to));
    if (item == 4) unpack_as(column, static_cast<uint32_t*>(to));
    if (item == 8) unpack_as(column, static_cast<uint64_t*>(to));
  }

  const RightMatrix source;
  const PackedShape shape;
  const std::shared_ptr<char> panels;
  const bool exact;

 private:
  template <class Bits>
  void unpack_as(int64_t column, Bits* to) const {
    constexpr int64_t kInWord = ceil_div(4, sizeof(Bits)), kInStep = kStepBytes / sizeof(Bits);
    constexpr int64_t kColumns = kInStep / kInWord;
    constexpr Bits kOffset = sizeof(Bits) == 1 ? 128 : 0;
    const auto* panel = panels.get() + shape.offset_of(column / kColumns * kColumns);
    const Bits* words = reinterpret_cast<const Bits*>(panel) + column % kColumns * kInWord;
    for (int64_t first = 0; first < shape.k; first += source.run, to += source.run_stride) {
      for (int64_t i = 0; i < std::min(source.run, shape.k); ++i) {
        const int64_t p = first + i;
        to[i * source.row_stride] = words[p / kInWord * kInStep + p % kInWord] ^ kOffset;
      }
    }
  }

  const ByteRange restorable_;
};

struct Lookup {
  const PackedWeight* found;
  bool has_room;
};

// The whole and its parts have separate room. Otherwise one tenant's slice of a weight would make
// all the others pack that weight in every call.
Lookup look_up(const Gemm& gemm, const Storage& storage, Packing packing) {
  const int64_t whole = storage.nbytes();
  const int64_t wanted = product({gemm.k, gemm.n, item_size(gemm.b.dtype)});
  int64_t room = whole;
  const auto* found = find_derived<PackedWeight>(storage, [&](const PackedWeight& packed) {
    const PackedShape& shape = packed.shape;
    if (shape.packing != packing) return false;
    const int64_t taken = shape.k * shape.n * item_size(packed.source.dtype);
    if ((taken == whole) == (wanted == whole)) room -= taken;
    return packed.source == gemm.b && shape.k == gemm.k && shape.n == gemm.n;
  });
  return {found, !found && wanted <= room};
}

/// How often a table has been read under its lock.
struct LockedLookups final : Derived {
  mutable int count = 0;
};

/// A model looks up its embedding before its last product packs it, so the first lookups must leave
/// the table unread, and for that they take its lock. A table that goes on without being packed is
/// read like any other tensor, with no lock.
constexpr int kMostLockedLookups = 256;

struct Conversion final : Derived {
  DType from, to;
  Ref<Storage> storage;
};

}  // namespace

RightMatrix right_matrix(const Tensor& weight, int64_t offset, int64_t row_stride,
                         int64_t column_stride) {
  const int64_t first = weight.numel() == 0 ? 0 : weight.storage_offset() + offset;
  const char* start = static_cast<const char*>(weight.storage().address());
  return {{start + first * item_size(weight.dtype()), row_stride, column_stride}, weight.dtype()};
}

const void* kept_panels(const Gemm& gemm, Storage& storage, Packing packing) {
  Lookup lookup = look_up(gemm, storage, packing);
  if (lookup.has_room) {
    // Tenants that start together wait here, rather than each packing a copy of its own.
    const LockedElements elements(storage, {});
    if (look_up(gemm, storage, packing).has_room) {
      const ByteRange extent = extent_of(gemm, storage);
      elements.need(extent);
      storage.add_derived(std::make_unique<PackedWeight>(gemm, packing, extent));
    }
    lookup = look_up(gemm, storage, packing);
  }
  return lookup.found ? lookup.found->panels.get() : nullptr;
}

bool must_make_panels(const Gemm& gemm, const Storage& storage, Packing packing) {
  return look_up(gemm, storage, packing).has_room;
}

Tensor look_up_rows(const Tensor& table, const Tensor& offsets) {
  if (table.dim() != 2 || !table.is_contiguous() || table.numel() < (1 << 16)) return {};
  Storage& storage = table.storage();
  const int64_t width = table.size(1), item = item_size(table.dtype());
  const RightMatrix transposed = right_matrix(table, 0, 1, width);
  const auto find_packed = [&] {
    return find_derived<PackedWeight>(storage, [&](const PackedWeight& packed) {
      return packed.exact && packed.source == transposed && packed.shape.k == width &&
             packed.shape.n == table.size(0);
    });
  };
  const Tensor rows = Tensor::empty(Dims{offsets.numel(), width}, table.dtype());
  const std::span starts(offsets.data<int64_t>(), offsets.numel());
  char* to = rows.mutable_data<char>();
  const ReleaseGil unlocked(rows.numel());

  if (const PackedWeight* packed = find_packed()) {
    for (const int64_t start : starts) {
      packed->unpack_column(start / width, to);
      to += width * item;
    }
    return rows;
  }
  const int64_t begin = table.storage_offset() * item;
  const LockedElements elements(storage, {begin, begin + table.numel() * item});
  const auto* lookups = find_derived<LockedLookups>(storage, [](const auto&) { return true; });
  if (!lookups) {
    lookups =
        static_cast<const LockedLookups*>(storage.add_derived(std::make_unique<LockedLookups>()));
  }
  if (++lookups->count > kMostLockedLookups) return {};
  for (const int64_t start : starts) {
    std::memcpy(to, static_cast<const char*>(transposed.data) + start * item, width * item);
    to += width * item;
  }
  return rows;
}

Tensor kept_conversion(const Tensor& tensor, DType dtype) {
  Storage& storage = tensor.storage();
  const int64_t count = tensor.numel();
  if (count == 0 || product({count, item_size(tensor.dtype())}) != storage.nbytes()) return {};
  const auto find = [&] {
    return find_derived<Conversion>(storage, [&](const Conversion& conversion) {
      return conversion.from == tensor.dtype() && conversion.to == dtype;
    });
  };
  if (!find()) {
    const ReleaseGil unlocked(count);
    const LockedElements elements(storage, {});
    if (!find()) {
      auto conversion = std::make_unique<Conversion>();
      conversion->from = tensor.dtype();
      conversion->to = dtype;
      conversion->storage = Storage::allocate(count * item_size(dtype), Device::CPU);
      elements.need({0, storage.nbytes()});
      convert_elements_stub(Device::CPU, conversion->storage->data(), dtype, storage.address(),
                            tensor.dtype(), count);
      conversion->storage->freeze_unread();
      storage.add_derived(std::move(conversion));
    }
  }
  return Tensor::from_storage(find()->storage, dtype, tensor.shape(), tensor.strides(),
                              tensor.storage_offset());
}

}  // namespace pyinterp::nn
