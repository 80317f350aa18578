#include "graph/weights.h"

#include <algorithm>
#include <cstring>
#include <map>

namespace pyinterp::graph {
namespace {

/// Marks a frozen storage that holds only zeros.
struct AllZero final : Derived {};

bool is_marked_zero(const Storage& storage) {
  for (const Derived* item = storage.derived(); item; item = item->next) {
    if (dynamic_cast<const AllZero*>(item)) return true;
  }
  return false;
}

std::string_view bytes_of(const Storage& storage) {
  return {static_cast<const char*>(storage.data()), static_cast<size_t>(storage.nbytes())};
}

// A cache is mostly zeros, and its copy should cost only the pages that hold something else.
Ref<Storage> sparse_copy(const Storage& source) {
  constexpr size_t kPiece = 1024;
  Ref<Storage> copy = Storage::allocate_zeroed(source.nbytes());
  if (is_marked_zero(source)) return copy;
  const std::string_view bytes = bytes_of(source);
  for (size_t start = 0; start < bytes.size(); start += kPiece) {
    const std::string_view piece = bytes.substr(start, kPiece);
    if (!is_all_zero(piece)) piece.copy(static_cast<char*>(copy->data()) + start, piece.size());
  }
  return copy;
}

Ref<Storage> frozen_copy(const Storage& source) {
  const std::string_view bytes = bytes_of(source);
  if (is_all_zero(bytes)) return frozen_zeros(source.nbytes());
  Ref<Storage> copy = Storage::allocate(source.nbytes(), Device::CPU);
  bytes.copy(static_cast<char*>(copy->data()), bytes.size());
  copy->freeze_unread();
  return copy;
}

Tensor same_view_of(Ref<Storage> storage, const Tensor& tensor) {
  return Tensor::from_storage(std::move(storage), tensor.dtype(), tensor.shape(), tensor.strides(),
                              tensor.storage_offset());
}

// Always in new storage, which holds nothing else.
Tensor frozen_copy(const Tensor& tensor) {
  const bool fills_storage = tensor.is_contiguous() && tensor.numel() * item_size(tensor.dtype()) ==
                                                           tensor.storage().nbytes();
  if (fills_storage) return same_view_of(frozen_copy(tensor.storage()), tensor);
  const Tensor copy = tensor.deep_copy();
  copy.storage().freeze_unread();
  return copy;
}

bool is_plain(const Tensor& tensor) { return tensor.device() == Device::CPU && !tensor.subclass(); }

bool have_same_bits(const Tensor& a, const Tensor& b) {
  if (&a.storage() == &b.storage() && is_same_view(a, b)) return true;
  return bytes_of(a.deep_copy().storage()) == bytes_of(b.deep_copy().storage());
}

std::shared_ptr<const Weights> named(const Plan& plan, std::vector<Tensor> tensors) {
  auto weights = std::make_shared<Weights>();
  for (size_t i = 0; i < tensors.size(); ++i) {
    weights->by_name.emplace(plan.weights[i].first, tensors[i]);
  }
  weights->tensors = std::move(tensors);
  return weights;
}

void check_replacement(std::string_view name, const Value& value, const Tensor& exported) {
  PYINTERP_CHECK_AS(Type, value.is_tensor() && is_plain(value.to_tensor()), "weight '", name,
                    "' must be a plain CPU tensor or a NumPy array");
  const Tensor& tensor = value.to_tensor();
  PYINTERP_CHECK_AS(Value, std::ranges::equal(tensor.shape(), exported.shape()), "weight '", name,
                    "' must have shape ", exported.shape(), ", not ", tensor.shape());
  PYINTERP_CHECK_AS(Value, tensor.dtype() == exported.dtype(), "weight '", name,
                    "' must have dtype ", exported.dtype(), ", not ", tensor.dtype());
}

}  // namespace

bool is_same_view(const Tensor& a, const Tensor& b) {
  return a.dtype() == b.dtype() && a.storage_offset() == b.storage_offset() &&
         std::ranges::equal(a.shape(), b.shape()) && std::ranges::equal(a.strides(), b.strides());
}

bool is_all_zero(std::string_view bytes) {
  if (bytes.empty()) return true;
  // The first is zero, and each equals the next.
  return bytes[0] == 0 && std::memcmp(bytes.data(), bytes.data() + 1, bytes.size() - 1) == 0;
}

Ref<Storage> frozen_zeros(int64_t nbytes) {
  Ref<Storage> storage = Storage::allocate_zeroed(nbytes);
  storage->try_freeze();
  storage->add_derived(std::make_unique<AllZero>());
  return storage;
}

Value frozen_copies(const Value& dict) {
  std::vector<Value> items(dict.items().begin(), dict.items().end());
  std::map<const Storage*, std::vector<size_t>> to_copy;
  for (size_t i = 1; i < items.size(); i += 2) {
    const Tensor tensor = items[i].to_tensor();
    PYINTERP_CHECK_AS(Type, is_plain(tensor), "a program's constants must be plain CPU tensors");
    items[i] = tensor.alias();
    if (!tensor.storage().frozen()) to_copy[&tensor.storage()].push_back(i);
  }
  for (const auto& [storage, users] : to_copy) {
    if (users.size() == 1) {
      items[users[0]] = frozen_copy(items[users[0]].to_tensor());
      continue;
    }
    const Ref<Storage> copy = frozen_copy(*storage);
    for (size_t i : users) items[i] = same_view_of(copy, items[i].to_tensor());
  }
  return Value::sequence(Value::Tag::Dict, std::move(items));
}

std::shared_ptr<const Weights> exported_weights(const Plan& plan) {
  std::vector<Tensor> tensors;
  for (const auto& [name, tensor] : plan.weights) tensors.push_back(tensor);
  return named(plan, std::move(tensors));
}

std::shared_ptr<const Weights> with_replacements(const Plan& plan, const Weights& weights,
                                                 Args replacements) {
  std::map<std::string_view, size_t> indices;
  std::map<const Storage*, std::vector<size_t>> sharers;
  for (size_t i = 0; i < plan.weights.size(); ++i) {
    indices.emplace(plan.weights[i].first, i);
    sharers[&plan.weights[i].second.storage()].push_back(i);
  }

  std::vector<Tensor> tensors = weights.tensors;
  std::map<size_t, size_t> replaced_by;  // From a weight to the position of a name given for it.
  for (size_t at = 0; at + 1 < replacements.size(); at += 2) {
    const std::string_view name = replacements[at].to_string();
    const auto found = indices.find(name);
    PYINTERP_CHECK_AS(Value, found != indices.end(), "the program has no weight '", name, "'");
    const size_t index = found->second;
    const Tensor& exported = plan.weights[index].second;
    check_replacement(name, replacements[at + 1], exported);
    const Tensor& given = replacements[at + 1].to_tensor();

    // The graph reads tied weights under one of their names, so they cannot come apart.
    if (const auto earlier = replaced_by.find(index); earlier != replaced_by.end()) {
      PYINTERP_CHECK_AS(Value, have_same_bits(given, replacements[earlier->second + 1].to_tensor()),
                        "'", name, "' and '", replacements[earlier->second].to_string(),
                        "' are one tensor in the program, but were given different values");
      continue;
    }
    // State gets its own storage, or one tensor given for two buffers would tie them.
    const bool is_state = std::ranges::binary_search(plan.state, index);
    const bool can_share = given.storage().frozen() && !is_state;
    const Tensor replacement = can_share ? given.alias() : frozen_copy(given);
    for (size_t other : sharers[&exported.storage()]) {
      const bool is_tied = is_same_view(plan.weights[other].second, exported);
      PYINTERP_CHECK_AS(Value, is_tied || !is_state, "'", name, "' cannot be replaced: it is state",
                        " that shares memory with '", plan.weights[other].first, "'");
      if (!is_tied) continue;
      tensors[other] = replacement;
      replaced_by[other] = at;
    }
  }
  return named(plan, std::move(tensors));
}

std::shared_ptr<const Weights> with_own_state(const Plan& plan, const Weights& weights) {
  if (plan.state.empty()) return {weights.shared_from_this(), &weights};
  std::vector<Tensor> tensors = weights.tensors;
  std::map<const Storage*, Ref<Storage>> copies;
  for (size_t index : plan.state) {
    const Tensor& source = weights.tensors[index];
    Ref<Storage>& copy = copies[&source.storage()];
    if (!copy) copy = sparse_copy(source.storage());
    tensors[index] = same_view_of(copy, source);
  }
  return named(plan, std::move(tensors));
}

}  // namespace pyinterp::graph
