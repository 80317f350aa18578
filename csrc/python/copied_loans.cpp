#include "python/copied_loans.h"

#include <algorithm>

#include "kernels/copy.h"

namespace pyinterp::python {
namespace {

bool has_loan(const Value& value) {
  if (value.has_items()) return std::ranges::any_of(value.items(), has_loan);
  return value.is_tensor() && !value.to_tensor().subclass() &&
         !value.to_tensor().storage().outlives_lender();
}

bool has_alias(const Type& type) {
  return type.alias || std::ranges::any_of(type.elements, has_alias);
}

Value with_tensors(const Value& value, const auto& replace) {
  if (value.is_tensor()) return replace(value.to_tensor());
  if (!value.has_items()) return value;
  std::vector<Value> items;
  for (const Value& item : value.items()) items.push_back(with_tensors(item, replace));
  return Value::sequence(value.tag(), std::move(items));
}

}  // namespace

CopiedLoans::CopiedLoans(const Schema& schema, Args args) : args_(args) {
  if (std::ranges::none_of(args, has_loan)) return;
  replaced_.assign(args.begin(), args.end());
  for (size_t i = 0; i < std::min(args.size(), schema.arguments.size()); ++i) {
    const Type& type = schema.arguments[i].type;
    const bool is_written = type.is_written();
    if (has_alias(type) && !is_written) continue;
    replaced_[i] = with_tensors(args[i], [&](const Tensor& tensor) {
      if (!has_loan(tensor)) return tensor;
      if (!is_written || tensor.storage().read_only()) return tensor.deep_copy().freeze();
      return written_.emplace_back(Written{tensor, tensor.deep_copy()}).copy;
    });
  }
  args_ = replaced_;
}

Value CopiedLoans::give_back(Value result) const {
  if (written_.empty()) return result;
  for (const auto& [original, copy] : written_) copy_into(original, copy);
  return with_tensors(result, [&](const Tensor& tensor) {
    const auto found = std::ranges::find_if(written_, [&](const Written& each) {
      return &each.copy.storage() == &tensor.storage() &&
             same_shape(each.copy.shape(), tensor.shape());
    });
    return found == written_.end() ? tensor : found->original;
  });
}

}  // namespace pyinterp::python
