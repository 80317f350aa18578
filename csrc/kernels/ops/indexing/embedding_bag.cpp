// embedding_bag: the sum, mean or maximum of each bag of a table's rows.
#include "kernels/aten.h"
#include "kernels/iterator/chunks.h"
#include "kernels/ops/nn_common.h"
#include "kernels/ops/weighted_rows.h"

namespace pyinterp::nn {
namespace {

/// The result, the bag of each index, the size of each bag, and the row of each maximum.
using Bags = std::tuple<Tensor, Tensor, Tensor, Tensor>;
enum Mode { kSum, kMean, kMax };

struct Lookup {
  Tensor table, indices, offsets, factors;
  int64_t mode, padding_index;
};

template <class T>
void fill_bags(const Lookup& lookup, const Bags& bags) {
  const auto& [out, bag_of, sizes, winners] = bags;
  const int64_t count = lookup.indices.numel(), width = out.size(1);
  const int64_t* offsets = lookup.offsets.data<int64_t>();
  const Tensor row = Tensor::empty(Dims{width}, out.dtype());
  const Tensor& table = lookup.table;
  // Only the rows that are used get converted: a table can be huge.
  const auto read_row = [&](int64_t index) -> const T* {
    const int64_t first = index * table.stride(0);
    if (table.stride(1) != 1) {
      copy_into(row, table.as_strided(row.shape(), table.strides().last(1),
                                      table.storage_offset() + first));
    } else if (table.dtype() != row.dtype()) {
      convert_elements_stub(Device::CPU, row.mutable_data(), row.dtype(), address(table, first),
                            table.dtype(), width);
    } else {
      return table.data<T>() + first;
    }
    return row.data<T>();
  };
  // Each offset is read once: another thread may be writing them.
  int64_t i = out.size(0) > 0 ? offsets[0] : 0;
  PYINTERP_CHECK(i == 0, "the first offset must be 0, got ", i);
  for (int64_t bag = 0; bag < out.size(0); ++bag) {
    const int64_t end = bag + 1 < lookup.offsets.numel() ? offsets[bag + 1] : count;
    PYINTERP_CHECK(end >= i && end <= count, "offsets must not decrease or pass the ", count,
                   " indices, got ", end, " after ", i);
    T* result = out.mutable_data<T>() + bag * width;
    int64_t size = 0;
    for (; i < end; ++i) {
      const int64_t index = lookup.indices.data<int64_t>()[i];
      PYINTERP_CHECK(index >= 0 && index < table.size(0), "index ", index,
                     " is out of range for a table of ", table.size(0), " rows");
      bag_of.mutable_data<int64_t>()[i] = bag;
      if (index == lookup.padding_index || width == 0) continue;
      const T* values = read_row(index);
      if (lookup.mode == kMax) {
        int64_t* winner = winners.mutable_data<int64_t>() + bag * width;
        for (int64_t j = 0; j < width; ++j) {
          if (size == 0 || values[j] > result[j]) result[j] = values[j], winner[j] = index;
        }
      } else {
        const T factor = lookup.factors.defined() ? lookup.factors.data<T>()[i] : 1;
        weighted_row_stub(Device::CPU, row.dtype(), result, values, factor, width, true);
      }
      ++size;
    }
    for (int64_t j = 0; lookup.mode == kMean && size > 0 && j < width; ++j) result[j] /= size;
    if (lookup.mode != kSum) sizes.mutable_data<int64_t>()[bag] = size;
  }
}

Bags embedding_bag_kernel(const Tensor& table, const Tensor& indices, const Tensor& offsets, bool,
                          int64_t mode, bool, OptionalTensor factors, bool include_last_offset,
                          int64_t padding_index) {
  check_floating(table, "the weight");
  check_alike(table, factors, "per_sample_weights");
  PYINTERP_CHECK(table.dim() == 2, "the weight must be 2-D, got ", table.shape());
  for (const auto& [name, t] : {std::pair{"indices", &indices}, {"offsets", &offsets}}) {
    nn::check_device(table, *t, name);
    PYINTERP_CHECK(t->dim() == 1 && (t->dtype() == DType::Int32 || t->dtype() == DType::Int64),
                   name, " must be 1-D int32 or int64, got ", t->shape(), " of ", t->dtype());
  }
  PYINTERP_CHECK(mode >= kSum && mode <= kMax, "mode must be 0, 1 or 2, got ", mode);
  PYINTERP_CHECK(!factors || (mode == kSum && same_shape(factors->shape(), indices.shape())),
                 "per_sample_weights needs mode 0 (sum), and the shape of the indices");
  const int64_t count = offsets.numel() - include_last_offset;
  PYINTERP_CHECK(count >= 0, "include_last_offset needs at least one offset");

  const auto zeros = [&](IntSpan shape, DType dtype = DType::Int64) {
    const Tensor tensor = Tensor::empty(shape, dtype, table.device());
    fill(tensor, 0);
    return tensor;
  };
  const DType dtype = real_dtype(table.dtype());
  const Tensor out = zeros(Dims{count, table.size(1)}, dtype), sizes = zeros(Dims{count});
  const Tensor bag_of = zeros(indices.shape()),
               winners = zeros(mode == kMax ? out.shape() : sizes.shape());
  if (!out.is_meta()) {
    const Lookup lookup{table,
                        contiguous(indices, DType::Int64),
                        contiguous(offsets, DType::Int64),
                        contiguous_or_none(factors, dtype),
                        mode,
                        padding_index};
    const ReleaseGil unlocked(product({indices.numel(), table.size(1)}));
    visit_real(dtype, [&]<class T>() { fill_bags<T>(lookup, {out, bag_of, sizes, winners}); });
  }
  // The last three serve gradients. These are the forms that ATen's CPU kernel leaves them in.
  if (mode != kMax) copy_into(winners, sizes);
  const bool omits_bags = mode == kSum && dtype == DType::Float32 && padding_index < 0;
  const DType index = promote_types(indices.dtype(), offsets.dtype());
  return {cast(out, table.dtype()), omits_bags ? zeros(Dims{0}, index) : cast(bag_of, index),
          cast(sizes, index), cast(winners, index)};
}

Bags embedding_bag(const Tensor& table, const Tensor& indices, const Tensor& offsets, bool by_count,
                   int64_t mode, bool sparse, OptionalTensor factors, bool include_last_offset,
                   std::optional<int64_t> padding) {
  const int64_t rows = table.size(0);
  PYINTERP_CHECK(!padding || (padding >= -rows && padding < rows), "padding_idx ", *padding,
                 " is out of range for a table of ", rows, " rows");
  return aten::_embedding_bag_forward_only.call<Bags>(table, indices, offsets, by_count, mode,
                                                      sparse, factors, include_last_offset,
                                                      padding ? (*padding + rows) % rows : -1);
}

}  // namespace

PYINTERP_BUILTINS(m) {
  const char* head = "(Tensor weight, Tensor indices, Tensor offsets, bool scale_grad_by_freq";
  const char* defaults =
      "=False, int mode=0, bool sparse=False, Tensor? per_sample_weights=None, bool "
      "include_last_offset=False";
  const char* tail = ") -> (Tensor, Tensor, Tensor, Tensor)";
  for (const char* name : {"_embedding_bag", "_embedding_bag_forward_only"}) {
    m.kernel(concat(name, head, defaults, ", int padding_idx=-1", tail).c_str(),
             embedding_bag_kernel);
  }
  m.composite(concat("embedding_bag", head, defaults, tail).c_str(),
              [](const Tensor& table, const Tensor& indices, const Tensor& offsets, bool by_count,
                 int64_t mode, bool sparse, OptionalTensor factors, bool include_last_offset) {
                return embedding_bag(table, indices, offsets, by_count, mode, sparse, factors,
                                     include_last_offset, {});
              });
  m.composite(concat("embedding_bag.padding_idx", head,
                     ", int mode, bool sparse, Tensor? per_sample_weights, bool "
                     "include_last_offset, int? padding_idx",
                     tail)
                  .c_str(),
              embedding_bag);
}

}  // namespace pyinterp::nn
