// Sums, products, means, counts, any and all.
#include "kernels/aten.h"
#include "kernels/copy.h"
#include "kernels/ops/complex/complex.h"
#include "kernels/ops/reduce/reduction.h"

namespace pyinterp {
namespace {

template <Fold kFold>
Tensor total(const Tensor* out, Args args) {
  if (kFold == Fold::Sum && gives_complex(out, args))
    return apply_to_parts(total<kFold>, out, args);
  const Reduction reduction(args);
  const DType dtype = summed_dtype(out, reduction.input(), args.back());
  const Fold fold = kFold == Fold::NanSum && !is_floating(dtype) ? Fold::Sum : kFold;
  return deliver(out, reduction.fold(fold, dtype), dtype);
}

Tensor mean(const Tensor* out, Args args) {
  if (gives_complex(out, args)) return apply_to_parts(mean, out, args);
  const Reduction reduction(args);
  const DType dtype = args.back().is_none() ? reduction.input().dtype() : args.back().to_dtype();
  PYINTERP_CHECK(is_floating(dtype), "expected a float dtype, but got ", dtype,
                 "; pass dtype= or convert the input");
  const DType result = summed_dtype(out, reduction.input(), args.back());
  check_accepts(Accepts::Floats, result);
  return deliver(out, reduction.mean(item_size(result) == 2 ? DType::Float32 : result), result);
}

Tensor sum_all(const Tensor* out, Args args) {
  return out ? aten::sum_intlist_out(args[0], IntSpan(), false, args[1], *out)
             : aten::sum_dim_intlist(args[0], IntSpan(), false, args[1]);
}

Tensor mean_all(const Tensor* out, Args args) {
  return out ? aten::mean_out(args[0], IntSpan(), false, args[1], *out)
             : aten::mean_dim(args[0], IntSpan(), false, args[1]);
}

Tensor count_nonzero(const Tensor* out, Args args) {
  return deliver(out, Reduction(args[0].to_tensor(), args[1], false).fold(Fold::Sum, DType::Bool),
                 DType::Int64);
}

template <Fold kFold>
Tensor any_or_all(const Tensor* out, Args args) {
  const Tensor& self = args[0].to_tensor();
  DType dtype = out ? out->dtype() : self.dtype();
  if (dtype != DType::UInt8) dtype = DType::Bool;
  // Here alone an empty list of dimensions means none of them.
  const bool nothing =
      args.size() > 1 && args[1].tag() == Value::Tag::IntList && args[1].to_ints().empty();
  if (!nothing) return deliver(out, Reduction(args).fold(kFold, DType::Bool), dtype);
  const Tensor truth = Tensor::empty(self.shape(), DType::Bool, self.device());
  copy_into(truth, self);
  return deliver(out, truth, dtype);
}

template <const Op& kReduce>
Tensor truth_of(const Tensor& self) {
  PYINTERP_CHECK(self.dtype() == DType::Bool, "expected a bool tensor, got ", self.dtype());
  return kReduce(self);
}

}  // namespace

PYINTERP_BUILTINS(m) {
  m.any_device("_is_all_true(Tensor self) -> Tensor", truth_of<aten::all>);
  m.any_device("_is_any_true(Tensor self) -> Tensor", truth_of<aten::any>);

  Variants v(m);
  const auto explicit_composite = {DispatchKey::CompositeExplicitAutograd};
  const char* whole = "Tensor self, *, ScalarType? dtype=None";
  const char* along = "Tensor self, int[1]? dim, bool keepdim=False, *, ScalarType? dtype=None";

  v.define("sum", {"dim_IntList", nullptr, "IntList_out", along}, kReductionKeys, total<Fold::Sum>);
  v.define("sum", {"", nullptr, "out", whole}, explicit_composite, sum_all);
  v.define("nansum",
           {"", nullptr, "out",
            "Tensor self, int[1]? dim=None, bool keepdim=False, *, ScalarType? dtype=None"},
           kReductionKeys, total<Fold::NanSum>);
  v.define("mean", {"", nullptr, "dtype_out", whole}, explicit_composite, mean_all);
  v.define("mean", {"dim", nullptr, "out", along}, kReductionKeys, mean);
  v.define("prod", {"", nullptr, "out", whole}, kReductionKeys, total<Fold::Product>);
  v.define("prod",
           {"dim_int", nullptr, "int_out",
            "Tensor self, int dim, bool keepdim=False, *, ScalarType? dtype=None"},
           kReductionKeys, total<Fold::Product>);
  for (const Form& form :
       {Form{"", nullptr, "out", "Tensor self, int? dim=None"},
        Form{"dim_IntList", nullptr, "dim_IntList_out", "Tensor self, int[] dim"}})
    v.define("count_nonzero", form, kReductionKeys, count_nonzero);
  for (const Form& form :
       {Form{"", nullptr, "all_out", "Tensor self"},
        Form{"dim", nullptr, "out", "Tensor self, int dim, bool keepdim=False"},
        Form{"dims", nullptr, "dims_out", "Tensor self, int[]? dim=None, bool keepdim=False"}}) {
    v.define("any", form, kReductionKeys, any_or_all<Fold::Max>);
    v.define("all", form, kReductionKeys, any_or_all<Fold::Min>);
  }
}

}  // namespace pyinterp
