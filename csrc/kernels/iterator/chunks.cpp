#include "kernels/iterator/chunks.h"

#include <algorithm>

namespace pyinterp {

DEFINE_DISPATCH(move_elements_stub);
DEFINE_DISPATCH(convert_elements_stub);

namespace {

constexpr int64_t kBufferBytes = 4096;
/// Rows shorter than this are gathered several at a time, to spread the cost of a call.
constexpr int64_t kShortRow = 32;
constexpr int kOperands = TensorIterator::kMaxOperands;

class ChunkRunner {
 public:
  ChunkRunner(const TensorIterator& iter, const ArrayLoop& loop) : iter_(iter), loop_(loop) {
    int64_t widest = 1;
    for (int i = 0; i < iter.ntensors(); ++i) {
      Operand& operand = operands_[i];
      operand.stored = iter.dtype(i);
      operand.computed = loop.dtypes[i];
      operand.constant = i > 0 && iter.tensor(i).numel() == 1;
      const bool exact =
          operand.computed == DType::Bool ||
          (i == 2 && operand.constant && loop.exact_scalar && is_floating(operand.computed));
      operand.rounded = exact ? operand.computed : iter.common_dtype();
      widest = std::max(widest, item_size(operand.computed));
      if (!operand.constant)
        widest = std::max({widest, item_size(operand.stored), item_size(operand.rounded)});
    }
    chunk_ = kBufferBytes >> std::countr_zero(static_cast<uint64_t>(widest));
    for (int i = 0; i < iter.ntensors(); ++i) {
      if (operands_[i].constant) spread_constant(i);
      buffered_ |= operands_[i].constant || operands_[i].converts() ||
                   iter.stride(i, 0) != item_size(operands_[i].stored);
    }
  }

  void run(const TensorIterator::Block& block) {
    const int64_t width = buffered_ ? std::min(block.count, chunk_) : block.count;
    const int64_t height = block.rows > 1 && block.count < kShortRow ? chunk_ / block.count : 1;
    for (int64_t row = 0; row < block.rows; row += height) {
      for (int64_t at = 0; at < block.count; at += width) {
        Grid grids[kOperands];
        for (int i = 0; i < iter_.ntensors(); ++i) {
          grids[i] = {block.data[i] + row * block.row_strides[i] + at * block.strides[i],
                      block.strides[i], block.row_strides[i]};
        }
        run_chunk(grids, std::min(width, block.count - at), std::min(height, block.rows - row));
      }
    }
  }

 private:
  struct Operand {
    /// Values pass through these dtypes: an input's in this order, the output's in reverse.
    DType stored, rounded, computed;
    bool constant;
    bool converts() const { return stored != rounded || rounded != computed; }
    bool unbroken(const Grid& grid, int64_t count, int64_t rows) const {
      const int64_t size = item_size(stored);
      return grid.stride == size && (rows == 1 || grid.row_stride == count * size);
    }
  };

  /// Converts from `first` to `last` by way of `middle`.
  void convert(char* to, DType last, DType middle, const char* from, DType first, int64_t count) {
    if (middle != first && middle != last) {
      convert_elements_stub(Device::CPU, rounded_, middle, from, first, count);
      from = rounded_;
      first = middle;
    }
    convert_elements_stub(Device::CPU, to, last, from, first, count);
  }

  void spread_constant(int i) {
    const Operand& operand = operands_[i];
    const int64_t size = item_size(operand.computed), count = std::min(chunk_, iter_.numel());
    char* value = count == 1 ? buffers_[i] : gathered_;
    convert(value, operand.computed, operand.rounded, iter_.data_ptr(i), operand.stored, 1);
    if (count > 1)
      move_elements_stub(Device::CPU, {buffers_[i], size, 0}, {value, 0, 0}, size, count, 1);
  }

  char* load(int i, const Grid& grid, int64_t count, int64_t rows) {
    const Operand& operand = operands_[i];
    if (operand.constant) return buffers_[i];
    char* values = grid.data;
    if (!operand.unbroken(grid, count, rows)) {
      const int64_t size = item_size(operand.stored);
      values = operand.converts() ? gathered_ : buffers_[i];
      move_elements_stub(Device::CPU, {values, size, count * size}, grid, size, count, rows);
    }
    if (!operand.converts()) return values;
    convert(buffers_[i], operand.computed, operand.rounded, values, operand.stored, count * rows);
    return buffers_[i];
  }

  void run_chunk(const Grid* grids, int64_t count, int64_t rows) {
    const Operand& out = operands_[0];
    const bool unbroken = out.unbroken(grids[0], count, rows);
    char* data[kOperands];
    data[0] = unbroken && !out.converts() ? grids[0].data : buffers_[0];
    for (int i = 1; i < iter_.ntensors(); ++i) data[i] = load(i, grids[i], count, rows);
    loop_.function(data, count * rows, loop_.context);

    char* values = data[0];
    if (out.converts()) {
      values = unbroken ? grids[0].data : gathered_;
      convert(values, out.stored, out.rounded, data[0], out.computed, count * rows);
    }
    const int64_t size = item_size(out.stored);
    if (!unbroken)
      move_elements_stub(Device::CPU, grids[0], {values, size, count * size}, size, count, rows);
  }

  const TensorIterator& iter_;
  const ArrayLoop& loop_;
  Operand operands_[kOperands];
  int64_t chunk_;
  bool buffered_ = false;
  // The padding keeps the buffers off each other's cache sets.
  alignas(64) char buffers_[kOperands][kBufferBytes + 64];
  alignas(64) char gathered_[kBufferBytes + 64];
  alignas(64) char rounded_[kBufferBytes];
};

}  // namespace

void run_in_chunks(const TensorIterator& iter, const ArrayLoop& loop) {
  if (iter.numel() == 0) return;
  ChunkRunner runner(iter, loop);
  iter.for_each_block([&](const TensorIterator::Block& block) { runner.run(block); });
}

}  // namespace pyinterp
