// Everything about an elementwise operator but its inner loop: broadcasting, type promotion, the
// output and its checks, and the order in which to visit memory.
#pragma once

#include "pyinterp/value.h"

namespace pyinterp {

/// ATen's type promotion. Tensors with dimensions outrank 0-d ones, which outrank wrapped numbers.
DType result_type(std::span<const Tensor* const> tensors);

/// How the inputs' dtypes give the dtypes of the computation and of its result.
enum class Promotion : uint8_t {
  Common,     ///< Both are the promoted dtype.
  Floating,   ///< The same, but float32 in place of bool or an integer.
  Predicate,  ///< The promoted dtype, and bool.
  Copy,       ///< Both are the output's. It must be given, and the inputs broadcast to its shape.
  Reduce,     ///< Both are the output's. It must be given, and it broadcasts to the inputs' shape.
};

/// Operand 0 is the output, and the inputs follow. Each keeps its own dtype: a kernel converts
/// those that differ from `common_dtype()`.
class TensorIterator {
 public:
  static constexpr int kMaxInputs = 3;
  static constexpr int kMaxOperands = kMaxInputs + 1;

  /// Allocates the output if `out` is null. It borrows the tensors and `parameters`.
  TensorIterator(const Tensor* out, std::span<const Tensor* const> inputs, Promotion promotion,
                 Args parameters = {});
  TensorIterator(const TensorIterator&) = delete;

  int ntensors() const { return count_; }
  const Tensor& tensor(int operand) const { return *tensors_[operand]; }
  const Tensor& output() const { return tensor(0); }
  const Tensor& input(int index = 0) const { return tensor(index + 1); }
  DType dtype(int operand = 0) const { return tensor(operand).dtype(); }
  DType common_dtype() const { return common_; }
  /// Where the output is. So is every input, except that a 0-d one may be on the CPU.
  Device device() const { return output().device(); }
  int64_t numel() const { return numel_; }
  /// The arguments of the operator that are not operands, such as `alpha`, in the schema's order.
  Args parameters() const { return parameters_; }

  /// The dimensions to loop over, fastest first, merged where the strides allow. At least one.
  IntSpan shape() const { return {shape_, static_cast<size_t>(rank_)}; }
  /// In bytes, and 0 where the operand is broadcast.
  int64_t stride(int operand, int dim) const { return strides_[dim][operand]; }
  char* data_ptr(int operand) const { return data_[operand]; }
  /// Whether every operand is one unbroken run of `numel()` elements, in the same order.
  bool is_contiguous() const { return contiguous_; }

  /// `rows` runs of `count` elements. The arrays have an entry per operand; strides are in bytes.
  struct Block {
    char* const* data;
    const int64_t* strides;
    const int64_t* row_strides;
    int64_t count;
    int64_t rows;
  };
  /// Calls `fn(const Block&)` until every element is covered, without the GIL if there are many.
  template <class Fn>
  void for_each_block(Fn fn) const {
    visit([](const Block& block, void* closure) { (*static_cast<Fn*>(closure))(block); }, &fn);
  }
  /// The same, a run at a time: `fn(char** data, const int64_t* byte_strides, int64_t count)`.
  template <class Fn>
  void for_each(Fn fn) const {
    for_each_block([&](const Block& block) {
      for (int64_t row = 0; row < block.rows; ++row) {
        char* data[kMaxOperands] = {};
        for (int i = 0; i < count_; ++i) data[i] = block.data[i] + row * block.row_strides[i];
        fn(data, block.strides, block.count);
      }
    });
  }

  /// The operator's result. The iterator is of no use afterwards.
  Tensor take_output() { return allocated_.defined() ? std::move(allocated_) : output(); }

 private:
  bool set_up_flat(Promotion promotion);
  void set_up_strided(Promotion promotion);
  DType choose_dtypes(Promotion promotion);
  Device choose_device() const;
  void check_output(IntSpan shape, DType dtype);
  Dims order_dimensions(IntSpan shape, int first_operand) const;
  void merge_dimensions(IntSpan shape, IntSpan order);
  void visit(void (*fn)(const Block&, void*), void* closure) const;

  const Tensor* tensors_[kMaxOperands];
  char* data_[kMaxOperands];
  Tensor allocated_;
  std::unique_ptr<Tensor[]> copies_;  ///< Of inputs that the output may overlap.
  Args parameters_;
  int64_t numel_;
  int count_;
  int rank_;
  DType common_;
  bool contiguous_;
  // Plain arrays cost nothing to construct, which a call on one element would notice.
  int64_t shape_[kMaxDims];
  int64_t strides_[kMaxDims][kMaxOperands];
};

}  // namespace pyinterp
