#include "kernels/ops/linalg/stored_weight.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstring>

#include "core/large_blocks.h"
#include "core/locked_elements.h"
#include "kernels/iterator/chunks.h"
#include "kernels/ops/nn_common.h"
#include "kernels/parallel.h"

namespace pyinterp::nn {
namespace {

/// The bytes that have one checksum. They are still in L2 when it is taken.
constexpr int64_t kChunk = 512 << 10;
constexpr int64_t kChunksInPiece =
    4;  // A huge page, which two threads should not fault in at once.

/// Address space that takes memory only where it is written.
Ref<Storage> reserve(int64_t nbytes) {
  auto pages = std::make_unique<ZeroPages>(nbytes);
  const auto unmap = [](void* context) { delete static_cast<ZeroPages*>(context); };
  Ref<Storage> storage = Storage::borrow(pages->start, nbytes, Device::CPU, unmap, pages.get());
  pages.release();
  return storage;
}

/// For bytes on their way from the file. Unlike Scratch, it does not linger in a pool afterwards.
Ref<Storage> staging(int64_t nbytes) {
  Ref<Storage> storage = reserve(nbytes);
  madvise(storage->data(), nbytes, MADV_HUGEPAGE);
  return storage;
}

}  // namespace

WeightFile::WeightFile(int descriptor, std::string path) : path_(std::move(path)) {
  descriptor_ = fstat(descriptor, &opened_) == 0 ? fcntl(descriptor, F_DUPFD_CLOEXEC, 0) : -1;
  PYINTERP_CHECK_AS(OS, descriptor_ >= 0, "cannot keep ", path_, " open: ", std::strerror(errno));
}

WeightFile::~WeightFile() { close(descriptor_); }

bool WeightFile::has_changed() const {
  struct stat now;
  return fstat(descriptor_, &now) != 0 || now.st_size != opened_.st_size ||
         now.st_mtim.tv_sec != opened_.st_mtim.tv_sec ||
         now.st_mtim.tv_nsec != opened_.st_mtim.tv_nsec;
}

void WeightFile::read(int64_t offset, std::span<char> to, std::optional<size_t>& checksum) const {
  size_t done = 0;
  while (done < to.size()) {
    const ssize_t got = pread(descriptor_, to.data() + done, to.size() - done, offset + done);
    if (got < 0 && errno == EINTR) continue;
    PYINTERP_CHECK_AS(OS, got >= 0, "cannot read ", path_, ": ", std::strerror(errno));
    if (got == 0) break;
    done += got;
  }
  const size_t found = std::hash<std::string_view>()({to.data(), done});
  // A write sets the file's time before its bytes, so a look afterwards cannot miss one.
  const bool is_same = done == to.size() && (checksum ? found == *checksum : !has_changed());
  PYINTERP_CHECK_AS(OS, is_same, path_, " was overwritten after the model was loaded, and this ",
                    "needs a weight that is not in memory. Load the model again");
  checksum = found;
}

Tensor tensor_in_file(std::shared_ptr<const WeightFile> file, const StoredLayout& layout,
                      IntSpan shape) {
  const Ref<Storage> storage = reserve(product({checked_numel(shape), 4}));
  storage->add_derived(std::make_unique<StoredWeight>(std::move(file), layout, shape,
                                                      static_cast<float*>(storage->address())));
  storage->freeze_unread();
  return Tensor::from_storage(storage, DType::Float32, shape, contiguous_strides(shape), 0);
}

StoredWeight::StoredWeight(std::shared_ptr<const WeightFile> file, const StoredLayout& layout,
                           IntSpan shape, float* elements)
    : Derived(/*stands_in=*/true),
      file(std::move(file)),
      layout(layout),
      elements_(elements),
      count_(checked_numel(shape)) {
  if (layout.packing) {
    PYINTERP_CHECK_AS(Value, shape.size() == 2, "a packed weight is a matrix, not ", shape);
    packed_ = {*layout.packing, DType::Float32, shape[layout.transposed],
               shape[!layout.transposed]};
  }
  const int64_t needed = packed_ ? packed_->nbytes() : count_ * item_size(layout.dtype);
  PYINTERP_CHECK_AS(Value, layout.nbytes == needed, "a weight of shape ", shape, " needs ", needed,
                    " bytes in its format, and has ", layout.nbytes);
  checksums_.resize(ceil_div(needed, kChunk));
}

const StoredWeight* StoredWeight::of(const Storage& storage, DType viewed_as) {
  if (viewed_as != DType::Float32) return nullptr;
  return find_derived<StoredWeight>(storage, [](const StoredWeight&) { return true; });
}

void StoredWeight::read(ByteRange range, char* to) const {
  constexpr int64_t kPiece = kChunk * kChunksInPiece;
  const int64_t size = range.end - range.begin;
  parallel_for(ceil_div(size, kPiece), size * 16, [&](int64_t piece) {
    for (int64_t at = piece * kPiece; at < std::min(size, (piece + 1) * kPiece); at += kChunk) {
      const int64_t start = range.begin + at;
      file->read(layout.offset + start, std::span(to + at, std::min(kChunk, size - at)),
                 checksums_[start / kChunk]);
    }
  });
}

void StoredWeight::restore() const {
  const Ref<Storage> memory = staging(layout.nbytes);
  char* const stored = static_cast<char*>(memory->data());
  read({0, layout.nbytes}, stored);
  if (!packed_) {
    return convert_elements_stub(Device::CPU, elements_, DType::Float32, stored, layout.dtype,
                                 count_);
  }
  const auto [packing, dtype, k, n] = *packed_;
  std::vector<float> column(k);
  for (int64_t j = 0; j < n; ++j) {
    format_of(packing).unpack(*packed_, stored, j, column.data());
    for (int64_t p = 0; p < k; ++p)
      elements_[layout.transposed ? j * k + p : p * n + j] = column[p];
  }
}

std::optional<Packing> StoredWeight::packing_of(const Gemm& gemm) const {
  if (!packed_ || gemm.k != packed_->k || gemm.n != packed_->n) return std::nullopt;
  const RightMatrix whole{layout.transposed ? Matrix{elements_, 1, gemm.k}
                                            : Matrix{elements_, gemm.n, 1}};
  return gemm.b == whole ? layout.packing : std::nullopt;
}

bool StoredWeight::pack(Gemm gemm, ByteRange extent, Packing packing, char* to) const {
  if (packed_) {
    if (packing_of(gemm) != packing) return false;
    read({0, layout.nbytes}, to);
    return true;
  }
  const int64_t item = item_size(layout.dtype), first = extent.begin / 4 * item;
  const ByteRange range{first / kChunk * kChunk,
                        std::min(round_up(extent.end / 4 * item, kChunk), layout.nbytes)};
  const Ref<Storage> memory = staging(range.end - range.begin);
  char* const stored = static_cast<char*>(memory->data());
  read(range, stored);
  gemm.b.data = stored + (first - range.begin);
  gemm.b.dtype = layout.dtype;
  (*format_of(packing).pack)(Device::CPU, gemm, to);
  return true;
}

}  // namespace pyinterp::nn
