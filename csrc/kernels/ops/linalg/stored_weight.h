// float32 weights that stay in their file until they are used, and are then held in the format of
// that use alone. The file stays open, so deleting it or renaming another over it changes nothing.
// Each read is checked, so writing to it gives an error and never another answer.
#pragma once

#include <sys/stat.h>

#include "kernels/weight_formats.h"
#include "pyinterp/tensor.h"

namespace pyinterp::nn {

class WeightFile {
 public:
  /// Keeps a descriptor of its own. `path` is for errors.
  WeightFile(int descriptor, std::string path);
  WeightFile(const WeightFile&) = delete;
  ~WeightFile();

  bool has_changed() const;
  /// `checksum` is that of an earlier read of the same bytes, or else is set.
  void read(int64_t offset, std::span<char> to, std::optional<size_t>& checksum) const;

 private:
  const std::string path_;
  struct stat opened_;
  int descriptor_;
};

/// Where a weight lies in its file, and as what.
struct StoredLayout {
  int64_t offset, nbytes;
  /// Of its elements, in the order of its storage. A packed weight has Float32 here.
  DType dtype;
  /// If it is a matrix that is stored packed.
  std::optional<Packing> packing = std::nullopt;
  /// Whether that is (n, k), as for `linear`, or else (k, n).
  bool transposed = true;
};

/// A frozen contiguous float32 tensor, of which nothing has been read.
Tensor tensor_in_file(std::shared_ptr<const WeightFile> file, const StoredLayout& layout,
                      IntSpan shape);

/// It stands in for the elements of such a tensor's storage. Reading needs a LockedElements.
class StoredWeight final : public Derived {
 public:
  StoredWeight(std::shared_ptr<const WeightFile> file, const StoredLayout& layout, IntSpan shape,
               float* elements);
  /// Null unless the storage has one, and is being read as float32.
  static const StoredWeight* of(const Storage& storage, DType viewed_as);

  ByteRange restorable() const override { return {0, count_ * 4}; }
  void restore() const override;

  /// The format in which the file holds exactly this `b`, if it is stored packed.
  std::optional<Packing> packing_of(const Gemm& gemm) const;
  /// Packs `gemm.b`, whose elements lie in `extent`, straight from the file. Gives false if that
  /// needs the elements, since the file holds them packed in another way.
  bool pack(Gemm gemm, ByteRange extent, Packing packing, char* to) const;

  const std::shared_ptr<const WeightFile> file;
  const StoredLayout layout;

 private:
  /// Reads on all idle cores. The range starts at a multiple of kChunk, and ends at one or at the
  /// end of the weight.
  void read(ByteRange range, char* to) const;

  float* const elements_;
  const int64_t count_;
  std::optional<PackedShape> packed_;
  mutable std::vector<std::optional<size_t>> checksums_;
};

}  // namespace pyinterp::nn
