// The coordinates of a matrix's upper or lower triangle.
#include <algorithm>

#include "kernels/aten.h"
#include "kernels/builtin.h"
#include "kernels/ops/factories/factory.h"

namespace pyinterp {
namespace {

// How many elements have column - row <= offset. The sum is over a ramp, and then full rows.
__int128_t count_below(int64_t rows, int64_t columns, __int128_t offset) {
  const auto first_rows = [&](__int128_t count) {  // Of a triangle whose first row has one element.
    const __int128_t ramp = std::clamp<__int128_t>(count, 0, columns);
    return ramp * (ramp + 1) / 2 + std::max<__int128_t>(count - columns, 0) * columns;
  };
  offset = std::clamp<__int128_t>(offset, -rows, columns);
  return first_rows(rows + offset) - first_rows(offset);
}

template <bool Upper>
Tensor triangle_indices(int64_t rows, int64_t columns, int64_t offset, OPTIONS_PARAMS) {
  PYINTERP_CHECK(rows >= 0 && columns >= 0, "sizes must not be negative, got ", rows, " and ",
                 columns);
  const int64_t all = checked_numel(Dims{rows, columns});
  const auto below = static_cast<int64_t>(count_below(rows, columns, __int128_t{offset} - Upper));
  const int64_t count = Upper ? all - below : below;
  dtype = dtype.value_or(DType::Int64);
  offset = std::clamp(offset, -rows, columns);
  return fill_from_host(aten::empty(Dims{2, count}, OPTIONS), [&](const Tensor& host) {
    const Tensor wide = Tensor::empty(Dims{2, count}, DType::Int64);
    int64_t* out = wide.mutable_data<int64_t>();
    for (int64_t i = 0, row = Upper ? 0 : std::max<int64_t>(-offset, 0); i < count; ++row) {
      const int64_t end = Upper ? columns : std::min(row + offset + 1, columns);
      for (int64_t column = Upper ? std::max<int64_t>(row + offset, 0) : 0; column < end;
           ++column, ++i) {
        out[i] = row, out[count + i] = column;
      }
    }
    copy_into(host, wide);
  });
}

}  // namespace

PYINTERP_BUILTINS(m) {
  const char* signature =
      "(int row, int col, int offset=0, *, ScalarType? dtype=4, Layout? layout=None, Device? "
      "device=None, bool? pin_memory=None) -> Tensor";
  m.any_device(concat("tril_indices", signature).c_str(), triangle_indices<false>);
  m.any_device(concat("triu_indices", signature).c_str(), triangle_indices<true>);
}

}  // namespace pyinterp
