// Writing along one dimension by index.
#include <algorithm>
#include <cstring>

#include "kernels/aten.h"
#include "kernels/builtin.h"
#include "kernels/copy.h"
#include "kernels/iterator/layout.h"
#include "kernels/ops/indexing/selection.h"
#include "kernels/ops/shape/geometry.h"
#include "kernels/parallel.h"
#include "pyinterp/caller.h"

namespace pyinterp {
namespace {

/// The part of `src` that `index` covers.
Tensor source_for(const Tensor& self, const Tensor& index, const Tensor& src) {
  check_alike(self, src, "the source");
  if (index.numel() == 0) return Tensor::empty(index.shape(), src.dtype());
  const int64_t rank = std::max<int64_t>(index.dim(), 1);
  bool covers = std::max<int64_t>(src.dim(), 1) == rank;
  for (int64_t d = 0; covers && d < rank; ++d)
    covers = size_or_one(index, d) <= size_or_one(src, d);
  PYINTERP_CHECK(covers, "the source, of shape ", src.shape(),
                 ", does not cover the index, of shape ", index.shape());
  const Dims strides = src.dim() == index.dim() ? Dims(src.strides()) : Dims(index.dim());
  return src.as_strided(index.shape(), strides, src.storage_offset());
}

Tensor source_for(const Tensor& self, const Tensor&, Scalar value) {
  return scalar_like(self, value);
}

Selection scatter_target(const Tensor& self, int64_t dim, const Tensor& index) {
  check_no_internal_overlap(self);
  return select_along(self, wrap_dim(dim, self.dim()), index);
}

template <class Source, Combine how = Combine::Assign>
Tensor scatter_(const Tensor& self, int64_t dim, const Tensor& index, const Source& src) {
  scatter_target(self, dim, index).write(source_for(self, index, src), how);
  return self;
}

template <class Source>
Tensor scatter_with_(const Tensor& self, int64_t dim, const Tensor& index, const Source& src,
                     std::string_view reduce) {
  if (reduce == "add") return scatter_<Source, Combine::Sum>(self, dim, index, src);
  PYINTERP_CHECK(reduce == "multiply", "reduce must be 'add' or 'multiply', got '", reduce, "'");
  return scatter_<Source, Combine::Product>(self, dim, index, src);
}

Combine parse_reduction(std::string_view name) {
  if (name == "sum" || name == "mean") return Combine::Sum;
  if (name == "prod") return Combine::Product;
  if (name == "amax" || name == "max") return Combine::Max;
  PYINTERP_CHECK(name == "amin" || name == "min",
                 "reduce must be 'sum', 'prod', 'mean', 'amax' or 'amin', got '", name, "'");
  return Combine::Min;
}

Tensor scatter_reduce_(const Tensor& self, int64_t dim, const Tensor& index, const Tensor& src,
                       std::string_view reduce, bool include_self) {
  const Combine how = parse_reduction(reduce);
  PYINTERP_CHECK(reduce != "mean" || self.dtype() != DType::Bool, "cannot take a mean of bools");
  const Selection target = scatter_target(self, dim, index);
  const Tensor values = fresh_copy(source_for(self, index, src));
  if (!include_self) {
    // Any one of its values serves as the start of a maximum or minimum.
    const bool extreme = how == Combine::Max || how == Combine::Min;
    target.write(extreme ? values : scalar_like(self, how == Combine::Product));
  }
  target.write(values, how);
  if (reduce != "mean") return self;
  const Tensor counts = Tensor::empty(self.shape(), DType::Int64, self.device());
  fill(counts, 1);
  const Selection counted = scatter_target(counts, dim, index);
  if (!include_self) counted.write(scalar_like(counts, 0));
  counted.write(scalar_like(counts, 1), Combine::Sum);
  aten::div_tensor_mode_(self, counts, is_floating(self.dtype()) ? Value() : Value("floor"));
  return self;
}

/// Writes the slices of `source` along `dim` to those of `self` that `index` names.
Tensor write_slices(const Tensor& self, int64_t dim, const Tensor& index, const Tensor& source,
                    Combine how) {
  check_no_internal_overlap(self);
  const Selection target = select_slices(self, wrap_dim(dim, self.dim()), index);
  PYINTERP_CHECK(same_shape(source.dim() ? Dims(source.shape()) : Dims{1}, target.shape),
                 "expected a source of shape ", target.shape, ", got ", source.shape());
  target.write(source, how);
  return self;
}

/// How each step of a decoder writes to its cache, with consecutive indices. Returns false, having
/// done nothing, for any other call, including those that are in error.
bool copy_run_of_slices(const Tensor& self, int64_t dim, const Tensor& index,
                        const Tensor& source) {
  const auto is_plain = [](const Tensor& tensor) {
    return tensor.device() == Device::CPU && tensor.is_contiguous();
  };
  if (!is_plain(self) || !is_plain(index) || source.device() != Device::CPU) return false;
  if (index.dtype() != DType::Int64 || index.dim() != 1) return false;
  if (source.dtype() != self.dtype() || source.dim() != self.dim() || self.dim() == 0) return false;
  if (&source.storage() == &self.storage() || source.numel() == 0) return false;
  const int64_t count = index.numel(), size = self.shape()[dim];
  int64_t rows = 1;
  for (int64_t d = 0; d < self.dim(); ++d) {
    if (source.shape()[d] != (d == dim ? count : self.shape()[d])) return false;
    if (d < dim) rows *= self.shape()[d];
  }
  const auto* indices = static_cast<const volatile int64_t*>(index.data());
  const int64_t at = indices[0];
  if (at < 0 || at > size - count) return false;
  for (int64_t i = 1; i < count; ++i) {
    if (indices[i] != at + i) return false;
  }

  const int64_t bytes = source.numel() * item_size(self.dtype()), run = bytes / rows;
  char* to = self.mutable_data<char>() + at * (run / count);
  const int64_t stride = size * (run / count);
  const Tensor dense = source.is_contiguous() ? source : fresh_copy(source);
  const char* from = dense.data<char>();
  const ReleaseGil unlocked(source.numel());
  // Much of a prefill's write is first touches of the cache's pages, which the cores can share.
  const int64_t pieces = std::clamp<int64_t>(bytes >> 16, 1, rows);
  parallel_for(pieces, 8 * bytes, [&](int64_t piece) {
    for (int64_t row = rows * piece / pieces; row < rows * (piece + 1) / pieces; ++row)
      std::memmove(to + row * stride, from + row * run, run);
  });
  return true;
}

Tensor index_copy_(const Tensor& self, int64_t dim, const Tensor& index, const Tensor& source) {
  if (copy_run_of_slices(self, wrap_dim(dim, self.dim()), index, source)) return self;
  return write_slices(self, dim, index, source, Combine::Assign);
}

Tensor index_add_(const Tensor& self, int64_t dim, const Tensor& index, const Tensor& source,
                  Scalar alpha) {
  check_alike(self, source, "the source");
  const bool scaled = alpha.to<double>() != 1;
  return write_slices(self, dim, index,
                      scaled ? aten::mul(source, scalar_like(self, alpha)) : source, Combine::Sum);
}

Tensor index_fill_(const Tensor& self, int64_t dim, const Tensor& index, Scalar value) {
  select_slices(self, wrap_dim(dim, self.dim()), index, {.counts_from_end = true})
      .write(scalar_like(self, value));
  return self;
}

Tensor index_fill_tensor_(const Tensor& self, int64_t dim, const Tensor& index,
                          const Tensor& value) {
  PYINTERP_CHECK(value.dim() == 0, "the value must be a 0-d tensor, got shape ", value.shape());
  check_device(self, value, "the value");
  return index_fill_(self, dim, index, value.is_meta() ? Scalar(0) : value.item());
}

template <const Op& in_place, class Source>
Tensor index_fill(const Tensor& self, int64_t dim, const Tensor& index, const Source& value) {
  return in_place(aten::clone(self, MemoryFormat::Preserve), dim, index, value);
}

template <auto in_place, class... Params>
constexpr auto bind_to_copy(Tensor (*)(const Tensor&, Params...)) {
  return +[](const Tensor& self, Params... params) {
    return in_place(fresh_copy(self), params...);
  };
}
/// The functional form of an in-place kernel.
template <auto in_place>
constexpr auto on_copy = bind_to_copy<in_place>(in_place);

}  // namespace

#define FUNCTIONAL(name, rest) name "(Tensor self, int dim, Tensor index, " rest ") -> Tensor"
#define IN_PLACE(name, rest) name "(Tensor(a!) self, int dim, Tensor index, " rest ") -> Tensor(a!)"
#define REDUCE "Tensor src, str reduce, *, bool include_self=True"

PYINTERP_BUILTINS(m) {
  m.kernel(FUNCTIONAL("scatter.value", "Scalar value"), on_copy<scatter_<Scalar>>);
  m.kernel(FUNCTIONAL("scatter.src", "Tensor src"), on_copy<scatter_<Tensor>>);
  m.kernel(FUNCTIONAL("scatter.reduce", "Tensor src, *, str reduce"),
           on_copy<scatter_with_<Tensor>>);
  m.kernel(FUNCTIONAL("scatter.value_reduce", "Scalar value, *, str reduce"),
           on_copy<scatter_with_<Scalar>>);
  m.kernel(FUNCTIONAL("scatter_add", "Tensor src"), on_copy<scatter_<Tensor, Combine::Sum>>);
  m.kernel(FUNCTIONAL("scatter_reduce.two", REDUCE), on_copy<scatter_reduce_>);
  m.kernel(FUNCTIONAL("index_add", "Tensor source, *, Scalar alpha=1"), on_copy<index_add_>);
  m.kernel(FUNCTIONAL("index_copy", "Tensor source"), on_copy<index_copy_>);
  m.any_device(FUNCTIONAL("index_fill.int_Tensor", "Tensor value"),
               index_fill<aten::index_fill_int_tensor_, Tensor>);
  m.any_device(FUNCTIONAL("index_fill.int_Scalar", "Scalar value"),
               index_fill<aten::index_fill_int_scalar_, Scalar>);

  m.kernel(IN_PLACE("scatter_.src", "Tensor src"), scatter_<Tensor>);
  m.kernel(IN_PLACE("scatter_.value", "Scalar value"), scatter_<Scalar>);
  m.kernel(IN_PLACE("scatter_.reduce", "Tensor src, *, str reduce"), scatter_with_<Tensor>);
  m.kernel(IN_PLACE("scatter_.value_reduce", "Scalar value, *, str reduce"), scatter_with_<Scalar>);
  m.kernel(IN_PLACE("scatter_add_", "Tensor src"), scatter_<Tensor, Combine::Sum>);
  m.kernel(IN_PLACE("scatter_reduce_.two", REDUCE), scatter_reduce_);
  m.kernel(IN_PLACE("index_add_", "Tensor source, *, Scalar alpha=1"), index_add_);
  m.kernel(IN_PLACE("index_copy_", "Tensor source"), index_copy_);
  m.kernel(IN_PLACE("index_fill_.int_Tensor", "Tensor value"), index_fill_tensor_);
  m.kernel(IN_PLACE("index_fill_.int_Scalar", "Scalar value"), index_fill_);
}

}  // namespace pyinterp
