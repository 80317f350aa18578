#include "kernels/ops/linalg/packed_weight.h"

#include <algorithm>
#include <cstring>

#include "core/large_blocks.h"
#include "core/leases.h"
#include "core/locked_elements.h"
#include "core/machine.h"
#include "dispatch/thread_state.h"
#include "kernels/iterator/chunks.h"
#include "kernels/ops/linalg/stored_weight.h"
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

void pack(const Gemm& gemm, Packing packing, const Storage& storage, const LockedElements& elements,
          char* to) {
  const ByteRange extent = extent_of(gemm, storage);
  const StoredWeight* stored = StoredWeight::of(storage, gemm.b.dtype);
  const bool needs_file = stored && (storage.unread() || stored->packing_of(gemm));
  if (needs_file && stored->pack(gemm, extent, packing, to)) return;
  elements.need(extent);
  (*format_of(packing).pack)(Device::CPU, gemm, to);
}

/// One packing of one weight.
struct Panels final : Leased {
  Panels(const Gemm& gemm, Packing packing, const Storage& storage, const LockedElements& elements)
      : nbytes(PackedShape{packing, gemm.dtype, gemm.k, gemm.n}.nbytes()) {
    // The kernel would grant more than this, and kill the process when the pages are touched.
    if (all_bytes + nbytes <= usable_memory()) bytes = allocate_lasting(nbytes);
    PYINTERP_CHECK_AS(Memory, bytes, "cannot allocate ", nbytes, " bytes to pack a weight, beside ",
                      all_bytes.load(), " of others. A lower precision takes fewer");
    pack(gemm, packing, storage, elements, bytes.get());
    if (const StoredWeight* stored = StoredWeight::of(storage, gemm.b.dtype)) file = stored->file;
    all_bytes += nbytes;
  }
  ~Panels() override { all_bytes -= nbytes; }

  bool can_be_made_again() const override { return !file || !file->has_changed(); }

  static inline constinit std::atomic<int64_t> all_bytes{0};
  const int64_t nbytes;
  std::shared_ptr<char> bytes;
  std::shared_ptr<const WeightFile> file;  ///< If the weight has one.
};

/// A layout that has room with its storage. Its panels are leased under its address, unless they
/// stand in for the elements, and so must stay.
class PackedWeight final : public Derived {
 public:
  PackedWeight(const Gemm& gemm, Packing packing)
      : source(gemm.b), shape{packing, gemm.dtype, gemm.k, gemm.n} {}
  ~PackedWeight() override { end_leases_on(this); }

  void stand_in(std::shared_ptr<char> exact_copy, ByteRange extent) {
    panels = std::move(exact_copy);
    restorable_ = extent;
  }
  ByteRange restorable() const override { return restorable_; }

  void restore() const override {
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
  std::shared_ptr<char> panels;  ///< Null if they are leased.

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

  ByteRange restorable_;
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

bool can_stand_in(const Gemm& gemm, const Storage& storage, Packing packing) {
  const bool is_exact =
      gemm.b.dtype == (packing == Packing::Plain ? gemm.dtype : format_of(packing).holds);
  return is_exact && is_dense(gemm) && storage.unread() &&
         !StoredWeight::of(storage, DType::Float32);
}

int64_t holder_for(User user) {
  return user == User::Caller ? calling_thread().context->id : base_context().id;
}

std::shared_ptr<const char> existing_panels(const PackedWeight* packed, User user) {
  if (!packed) return nullptr;
  // Those that stay need no count of references, which all interpreters would write.
  if (packed->panels) return {std::shared_ptr<void>(), packed->panels.get()};
  auto lease = find_lease(holder_for(user), packed);
  const char* bytes = lease ? static_cast<const Panels&>(*lease).bytes.get() : nullptr;
  return {std::move(lease), bytes};
}

/// Whether a (k, n) matrix has a column for each token of a vocabulary, going by its size.
constexpr bool is_vocabulary(int64_t k, int64_t n) { return n >= 30'000 && k >= 256; }

struct TiedToMatmul final : Derived {};

/// The format from which a float32 table's rows are read, if not from its elements.
std::optional<Packing> table_packing(const Gemm& gemm, const Storage& storage,
                                     Precision precision) {
  if (gemm.b.dtype != DType::Float32 || !storage.frozen()) return std::nullopt;
  const StoredWeight* stored = StoredWeight::of(storage, gemm.b.dtype);
  if (stored && stored->packing_of(gemm)) return stored->layout.packing;
  if (const auto lowered = lowered_table_packing(precision, storage, gemm.k, gemm.n))
    return lowered;
  if (stored && storage.unread()) return exact_packing(stored->layout.dtype);
  return std::nullopt;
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

bool is_worth_packing(int64_t k, int64_t n) { return n >= kPanelColumns && k >= ceil_div(1024, n); }

std::optional<Packing> lowered_packing(Precision precision, int64_t k, int64_t n) {
  // A shallow matrix, such as an adapter's second half, would gain nothing for what it lost.
  if (precision == Precision::Full || k < 16 || !is_worth_packing(k, n)) return std::nullopt;
  if (precision == Precision::BFloat16) return Packing::BFloat16;
  // An error in the output layer goes straight to the logits: in int4 it would be over a third of
  // the model's. A matrix that is mostly padding in int4 is no larger in int8.
  const bool needs_int8 = is_vocabulary(k, n) || k <= kInt8Block;
  return precision == Precision::Int8 || needs_int8 ? Packing::Int8 : Packing::Int4;
}

std::optional<Packing> lowered_table_packing(Precision precision, const Storage& storage, int64_t k,
                                             int64_t n) {
  if (!is_integer(precision) || !is_vocabulary(k, n)) return std::nullopt;
  const bool is_tied = find_derived<TiedToMatmul>(storage, [](const auto&) { return true; });
  return precision == Precision::Int8 || is_tied ? Packing::Int8 : Packing::Int4;
}

void tie_to_matmul(Storage& table) { table.add_derived(std::make_unique<TiedToMatmul>()); }

std::shared_ptr<const char> kept_panels(const Gemm& gemm, Storage& storage, Packing packing,
                                        User user) {
  Lookup lookup = look_up(gemm, storage, packing);
  if (!lookup.found && !lookup.has_room) return nullptr;
  if (auto panels = existing_panels(lookup.found, user)) return panels;

  // Tenants that start together wait here, rather than each packing a copy of its own.
  const LockedElements elements(storage, {});
  lookup = look_up(gemm, storage, packing);
  if (!lookup.found && !lookup.has_room) return nullptr;
  if (auto panels = existing_panels(lookup.found, user)) return panels;
  const auto made = std::make_shared<Panels>(gemm, packing, storage, elements);
  if (!lookup.found) {
    auto packed = std::make_unique<PackedWeight>(gemm, packing);
    if (can_stand_in(gemm, storage, packing))
      packed->stand_in(made->bytes, extent_of(gemm, storage));
    lookup.found = static_cast<const PackedWeight*>(storage.add_derived(std::move(packed)));
  }
  if (!lookup.found->panels) add_lease(holder_for(user), lookup.found, made);
  return made->bytes;
}

bool must_make_panels(const Gemm& gemm, const Storage& storage, Packing packing) {
  const Lookup lookup = look_up(gemm, storage, packing);
  return lookup.found ? !existing_panels(lookup.found, User::Batch) : lookup.has_room;
}

Tensor packed_bytes(const Gemm& gemm, const Storage& storage, Packing packing) {
  const PackedShape shape{packing, gemm.dtype, gemm.k, gemm.n};
  const Tensor bytes = Tensor::empty(Dims{shape.nbytes()}, DType::UInt8);
  const ReleaseGil unlocked(shape.nbytes());
  pack(gemm, packing, storage, LockedElements(storage, {}), bytes.mutable_data<char>());
  return bytes;
}

Tensor copy_of_weight(const Tensor& weight) {
  const Storage& storage = weight.storage();
  if (!storage.unread()) return weight;
  const Ref<Storage> copy = Storage::allocate(storage.nbytes(), Device::CPU);
  {
    const ReleaseGil unlocked(storage.nbytes());
    const LockedElements elements(storage, {0, storage.nbytes()});
    std::memcpy(copy->data(), storage.address(), storage.nbytes());
  }
  copy->freeze_unread();
  return Tensor::from_storage(copy, weight.dtype(), weight.shape(), weight.strides(),
                              weight.storage_offset());
}

Tensor look_up_rows(const Tensor& table, const Tensor& offsets, Precision precision) {
  if (table.dim() != 2 || !table.is_contiguous() || table.numel() < (1 << 16)) return {};
  Storage& storage = table.storage();
  const int64_t width = table.size(1), item = item_size(table.dtype());
  const RightMatrix transposed = right_matrix(table, 0, 1, width);
  const Gemm gemm{.dtype = DType::Float32, .m = 0, .n = table.size(0), .k = width, .b = transposed};
  const std::optional<Packing> packing = table_packing(gemm, storage, precision);
  if (!packing && !storage.unread()) return {};
  const auto find_packed = [&] {
    return find_derived<PackedWeight>(storage, [&](const PackedWeight& packed) {
      return packed.panels && packed.source == transposed && packed.shape.k == width &&
             packed.shape.n == table.size(0);
    });
  };
  const Tensor rows = Tensor::empty(Dims{offsets.numel(), width}, table.dtype());
  const std::span starts(offsets.data<int64_t>(), offsets.numel());
  char* to = rows.mutable_data<char>();
  const bool packs = packing && must_make_panels(gemm, storage, *packing);
  const ReleaseGil unlocked(packs ? table.numel() : rows.numel());

  if (packing) {
    const PackedShape shape{*packing, gemm.dtype, gemm.k, gemm.n};
    const auto panels = kept_panels(gemm, storage, *packing, User::Caller);
    if (!panels) return {};
    for (const int64_t start : starts) {
      shape.format().unpack(shape, panels.get(), start / width, reinterpret_cast<float*>(to));
      to += width * item;
    }
    return rows;
  }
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
