#include "kernels/iterator/chunks.h"

#include <algorithm>

namespace pyinterp {

DEFINE_DISPATCH(move_elements_stub);
DEFINE_DISPATCH(convert_elements_stub);

int64_t OperandBuffer::capacity() const {
  const int64_t widest = std::max({item_size(stored_), item_size(rounded_), item_size(computed_)});
  return kBytes >> std::countr_zero(static_cast<uint64_t>(widest));
}

bool OperandBuffer::unbroken(const Grid& chunk, int64_t count, int64_t rows) const {
  const int64_t size = item_size(stored_);
  return chunk.stride == size && (rows == 1 || chunk.row_stride == count * size);
}

char* OperandBuffer::convert(char* values, DType from, DType to, int64_t count, char* result) {
  if (from == to) return values;
  if (!result) result = spare(values);
  convert_elements_stub(Device::CPU, result, to, values, from, count);
  return result;
}

char* OperandBuffer::load(const Grid& chunk, int64_t count, int64_t rows) {
  char* values = chunk.data;
  if (!unbroken(chunk, count, rows)) {
    const int64_t size = item_size(stored_);
    values = buffers_[0];
    move_elements_stub(Device::CPU, {values, size, count * size}, chunk, size, count, rows);
  }
  values = convert(values, stored_, rounded_, count * rows);
  return convert(values, rounded_, computed_, count * rows);
}

char* OperandBuffer::repeat(char* element, int64_t count) {
  element = load({element, item_size(stored_), 0}, 1, 1);
  stored_ = rounded_ = computed_;
  if (count == 1) return element;
  const int64_t size = item_size(computed_);
  move_elements_stub(Device::CPU, {spare(element), size, 0}, {element, 0, 0}, size,
                     std::min(count, capacity()), 1);
  return spare(element);
}

char* OperandBuffer::target(const Grid& chunk, int64_t count, int64_t rows) {
  return !converts() && unbroken(chunk, count, rows) ? chunk.data : buffers_[0];
}

void OperandBuffer::store(const Grid& chunk, int64_t count, int64_t rows) {
  char* const home = unbroken(chunk, count, rows) ? chunk.data : nullptr;
  char* values = target(chunk, count, rows);
  values = convert(values, computed_, rounded_, count * rows, rounded_ == stored_ ? home : nullptr);
  values = convert(values, rounded_, stored_, count * rows, home);
  const int64_t size = item_size(stored_);
  if (!home)
    move_elements_stub(Device::CPU, chunk, {values, size, count * size}, size, count, rows);
}

namespace {

constexpr int kOperands = TensorIterator::kMaxOperands;

class ChunkRunner {
 public:
  ChunkRunner(const TensorIterator& iter, const ArrayLoop& loop) : iter_(iter), loop_(loop) {
    for (int i = 0; i < iter.ntensors(); ++i) {
      const DType computed = loop.dtypes[i];
      const bool constant = i > 0 && iter.tensor(i).numel() == 1;
      const bool exact =
          computed == DType::Bool ||
          (loop.exact_scalar && constant && i == iter.ntensors() - 1 && is_floating(computed));
      OperandBuffer& buffer = buffers_[i];
      buffer.set_dtypes(iter.dtype(i), exact ? computed : iter.common_dtype(), computed);
      constants_[i] = constant ? buffer.repeat(iter.data_ptr(i), iter.numel()) : nullptr;
      buffered_ |= constant || buffer.converts() || iter.stride(i, 0) != item_size(computed);
      capacity_ = std::min(capacity_, buffer.capacity());
    }
  }

  void run(const TensorIterator::Block& block) {
    // A transposed operand is read in tiles, which use whole cache lines of it.
    const bool tiled = block.rows >= kTileRows && has_transposed_operand(block);
    const int64_t widest = tiled ? capacity_ / kTileRows : capacity_;
    const int64_t width = buffered_ ? std::min(block.count, widest) : block.count;
    const bool batched = tiled || (block.rows > 1 && block.count < OperandBuffer::kShortRow);
    const int64_t height = batched ? capacity_ / width : 1;
    for (int64_t row = 0; row < block.rows; row += height) {
      for (int64_t at = 0; at < block.count; at += width) {
        const int64_t count = std::min(width, block.count - at);
        const int64_t rows = std::min(height, block.rows - row);
        char* data[kOperands] = {buffers_[0].target(grid_at(block, 0, row, at), count, rows)};
        for (int i = 1; i < iter_.ntensors(); ++i) {
          data[i] = constants_[i] ? constants_[i]
                                  : buffers_[i].load(grid_at(block, i, row, at), count, rows);
        }
        loop_.function(data, count * rows, loop_.context);
        buffers_[0].store(grid_at(block, 0, row, at), count, rows);
      }
    }
  }

 private:
  static constexpr int64_t kTileRows = 16;

  bool has_transposed_operand(const TensorIterator::Block& block) const {
    for (int i = 0; i < iter_.ntensors(); ++i) {
      const int64_t size = item_size(iter_.dtype(i));
      if (block.row_strides[i] == size && block.strides[i] > size) return true;
    }
    return false;
  }

  const TensorIterator& iter_;
  const ArrayLoop& loop_;
  int64_t capacity_ = OperandBuffer::kBytes;
  bool buffered_ = false;
  char* constants_[kOperands];
  OperandBuffer buffers_[kOperands];
};

/// `x * 2` on a few floats, where setting up the buffers would take longer than the loop. Returns
/// false unless the last input is a number, and the other operands need no buffer.
bool run_with_number(const TensorIterator& iter, const ArrayLoop& loop) {
  constexpr int64_t kFew = 64;
  const int last = iter.ntensors() - 1;
  if (iter.numel() > kFew || iter.shape().size() > 1 || !iter.tensor(last).is_wrapped_number() ||
      loop.dtypes[last] != DType::Float32)
    return false;
  char* data[kOperands];
  for (int i = 0; i < last; ++i) {
    if (iter.dtype(i) != loop.dtypes[i] || iter.stride(i, 0) != item_size(iter.dtype(i)))
      return false;
    data[i] = iter.data_ptr(i);
  }
  float number[kFew];
  std::fill_n(number, iter.numel(), iter.tensor(last).item().to<float>());
  data[last] = reinterpret_cast<char*>(number);
  loop.function(data, iter.numel(), loop.context);
  return true;
}

}  // namespace

void run_in_chunks(const TensorIterator& iter, const ArrayLoop& loop) {
  if (iter.numel() == 0) return;
  if (iter.common_dtype() == DType::Float32 && run_with_number(iter, loop)) return;
  ChunkRunner runner(iter, loop);
  iter.for_each_block([&](const TensorIterator::Block& block) { runner.run(block); });
}

}  // namespace pyinterp
