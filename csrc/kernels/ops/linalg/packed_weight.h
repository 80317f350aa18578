// What is made once from a frozen weight, for every interpreter, and kept with its storage.
#pragma once

#include "kernels/matmul_loops.h"
#include "kernels/ops/linalg/precision.h"

namespace pyinterp::nn {

/// The matrix that starts `offset` elements into `weight`. Unlike Tensor::data(), this does not ask
/// for the elements, so a packed copy can still stand in for them. Pass it to a Multiplier.
RightMatrix right_matrix(const Tensor& weight, int64_t offset, int64_t row_stride,
                         int64_t column_stride);

/// The format in which a lower precision multiplies by a (k, n) weight. Nothing if it leaves that
/// weight as it is.
std::optional<Packing> lowered_packing(Precision precision, int64_t k, int64_t n);
/// The same for looking up rows of k elements in a table of n.
std::optional<Packing> lowered_table_packing(Precision precision, const Storage& storage, int64_t k,
                                             int64_t n);
/// From now on a table's rows come from the copy that a matmul by it holds anyway. That changes
/// results, so it is only for a loader, before anybody has the table.
void tie_to_matmul(Storage& table);
/// A narrow matrix would be mostly padding, and a small one is packed in no time.
bool is_worth_packing(int64_t k, int64_t n);

/// Whose use of a weight a call is. A batch runs on a thread that is none of its members'.
enum class User : uint8_t { Caller, Batch };

/// The panels of `gemm.b`, which lies in the frozen `storage`. They are made on first use, and kept
/// while an interpreter that has used them lives (core/leases.h). For each packing, a storage keeps
/// one layout of all its elements, and parts that add up to no more than that. Any other layout
/// gets null.
std::shared_ptr<const char> kept_panels(const Gemm& gemm, Storage& storage, Packing packing,
                                        User user);
/// Whether kept_panels would make them now.
bool must_make_panels(const Gemm& gemm, const Storage& storage, Packing packing);

/// The same as a new uint8 tensor, which the storage does not keep.
Tensor packed_bytes(const Gemm& gemm, const Storage& storage, Packing packing);

/// The rows of a matrix that start at `offsets`, in elements from its first, from a packed copy. So
/// an embedding is held once even if it is tied to a matmul, and in that matmul's format. Gives an
/// undefined tensor if the caller should read the elements itself.
Tensor look_up_rows(const Tensor& table, const Tensor& offsets, Precision precision);

/// The same values, to read without making the elements of an unread weight stay in memory.
Tensor copy_of_weight(const Tensor& weight);

/// A frozen tensor in another dtype, as a frozen one. Gives an undefined tensor if it is only part
/// of its storage.
Tensor kept_conversion(const Tensor& tensor, DType dtype);

}  // namespace pyinterp::nn
