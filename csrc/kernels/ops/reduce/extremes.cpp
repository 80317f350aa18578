// The largest and smallest elements, and where they are. A NaN beats every number.
#include "kernels/ops/reduce/lines.h"
#include "kernels/ops/reduce/reduction.h"

namespace pyinterp {
namespace {

using Pair = std::tuple<Tensor, Tensor>;

template <Fold kFold>
Tensor extreme(const Tensor* out, Args args) {
  const Reduction reduction(args);
  reduction.check_not_empty();
  const DType dtype = reduction.input().dtype();
  return deliver(out, reduction.fold(kFold, dtype), dtype);
}

template <Fold kFold, class T>
int64_t find_extreme(const T* values, int64_t length, int64_t step) {
  constexpr int64_t kBlock = 32;
  T best = values[0];
  int64_t where = 0;
  const auto beats = [&](T x) { return !(kFold == Fold::Max ? x <= best : x >= best); };
  for (int64_t at = 0; at < length && best == best; at += kBlock) {
    // Few blocks hold a new extreme, and asking whether one does vectorises.
    if (step == 1 && at + kBlock <= length) {
      int better = 0;
      for (int64_t i = 0; i < kBlock; ++i) better += beats(values[at + i]);
      if (!better) continue;
    }
    for (int64_t i = at; i < length && i < at + kBlock; ++i) {
      if (beats(values[i * step]) && best == best) best = values[i * step], where = i;
    }
  }
  return where;
}

/// The first extreme of each line, and its index. The arguments are `self, dim, keepdim`.
template <Fold kFold>
Pair search(Args args) {
  const Reduction reduction(args);
  const Tensor& self = reduction.input();
  PYINTERP_CHECK_AS(Index, self.numel() > 0 || !args[1].is_none(),
                    "an empty tensor has no extreme; give a dim that is not empty");
  reduction.check_not_empty();
  const Lines lines(self, Box<std::optional<int64_t>>::from(args[1]));
  const Tensor found = Tensor::empty(reduction.shape(), lines.dtype(), self.device());
  const Tensor indices = Tensor::empty(reduction.shape(), DType::Int64, self.device());
  lines.for_each([&]<class T>(const T* values, int64_t first, int64_t line) {
    const int64_t where = find_extreme<kFold>(values + first, lines.length(), lines.step());
    found.mutable_data<T>()[line] = values[first + where * lines.step()];
    indices.mutable_data<int64_t>()[line] = where;
  });
  return {found, indices};
}

template <Fold kFold>
Tensor index_of_extreme(const Tensor* out, Args args) {
  PYINTERP_CHECK(args[0].to_tensor().dtype() != DType::Bool, "bool inputs are not supported");
  return deliver(out, std::get<1>(search<kFold>(args)), DType::Int64);
}

/// Returns two results, through the two out= arguments that follow `self, dim, keepdim` if any.
Value deliver_pair(Args args, const Pair& results, DType second_dtype) {
  const auto& [first, second] = results;
  const Tensor* first_out = args.size() > 3 ? &args[3].to_tensor() : nullptr;
  const Tensor* second_out = args.size() > 3 ? &args[4].to_tensor() : nullptr;
  check_out(second_out, second, second_dtype);
  return Value::tuple({deliver(first_out, first, args[0].to_tensor().dtype()),
                       deliver(second_out, second, second_dtype)});
}

template <Fold kFold>
Value extreme_with_index(const Operator&, DispatchKeySet, Args args) {
  return deliver_pair(args, search<kFold>(args), DType::Int64);
}

Value aminmax(const Operator&, DispatchKeySet, Args args) {
  return deliver_pair(args, {extreme<Fold::Min>(nullptr, args), extreme<Fold::Max>(nullptr, args)},
                      args[0].to_tensor().dtype());
}

template <Fold kFold>
void define_extreme(Builtins& m, Variants& v, const char* name, const char* pairwise,
                    const char* out_names) {
  const char* along = "Tensor self, int dim, bool keepdim=False";
  const Form binary = Forms().binary.no_in_place();
  v.alias(name, {"other", nullptr, "out", binary.arguments}, pairwise, binary);
  v.define(name, {"", nullptr, "unary_out", "Tensor self"}, kReductionKeys, extreme<kFold>);
  m.kernel(concat(name, ".dim(", along, ") -> (Tensor values, Tensor indices)").c_str(),
           extreme_with_index<kFold>);
  m.kernel(concat(name, ".dim_", name, "(", along, ", *, ", out_names,
                  ") -> (Tensor(a!) values, Tensor(b!) indices)")
               .c_str(),
           extreme_with_index<kFold>);
  v.define(concat("a", name),
           {"", nullptr, "out", "Tensor self, int[1] dim=[], bool keepdim=False"}, kReductionKeys,
           extreme<kFold>);
  v.define(concat("arg", name),
           {"", nullptr, "out", "Tensor self, int? dim=None, bool keepdim=False"}, kReductionKeys,
           index_of_extreme<kFold>);
}

}  // namespace

PYINTERP_BUILTINS(m) {
  Variants v(m);
  define_extreme<Fold::Max>(m, v, "max", "maximum", "Tensor(a!) max, Tensor(b!) max_values");
  define_extreme<Fold::Min>(m, v, "min", "minimum", "Tensor(a!) min, Tensor(b!) min_indices");
  m.kernel("aminmax(Tensor self, *, int? dim=None, bool keepdim=False) -> (Tensor min, Tensor max)",
           aminmax);
  m.kernel(
      "aminmax.out(Tensor self, *, int? dim=None, bool keepdim=False, Tensor(a!) min, "
      "Tensor(b!) max) -> (Tensor(a!) min, Tensor(b!) max)",
      aminmax);
}

}  // namespace pyinterp
