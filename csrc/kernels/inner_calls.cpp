#include "kernels/inner_calls.h"

#include <algorithm>

namespace pyinterp {
namespace {

struct InnerCalls {
  std::string_view caller;
  std::string_view callees[7] = {};
  /// False if these are only its calls for the operands that a fused path accepts.
  bool complete = true;
};

constexpr std::string_view kFlash = "aten::_scaled_dot_product_flash_attention_for_cpu";

// Every operator that a fused path can replace or feed, with its direct calls on the CPU. Listing
// too many only costs an overriding tenant some speed. tests/programs/test_fusions.py compares
// each fused path with a run in which nothing is fused, and so shows that none is missed.
constexpr InnerCalls kInnerCalls[] = {
    {"aten::_native_batch_norm_legit_no_training"},
    {"aten::_safe_softmax",
     {"aten::softmax.int", "aten::isneginf", "aten::all.dim", "aten::scalar_tensor",
      "aten::where.self"}},
    {"aten::_to_copy", {"aten::empty.memory_format", "aten::empty_strided", "aten::copy_"}},
    {"aten::adaptive_avg_pool2d", {"aten::_adaptive_avg_pool2d", "aten::mean.dim"}},
    {"aten::add.Tensor"},
    {"aten::add_.Tensor"},
    {"aten::addmm"},
    {"aten::batch_norm", {"aten::native_batch_norm", "aten::clone"}},
    {"aten::clone", {"aten::empty_like", "aten::copy_"}},
    {"aten::conv2d", {"aten::convolution"}},
    {"aten::convolution"},
    {"aten::empty_like", {"aten::empty.memory_format", "aten::empty_strided"}},
    {"aten::expand", {"aten::as_strided"}},
    {"aten::flatten.using_ints", {"aten::reshape"}},
    {"aten::full_like", {"aten::empty_like", "aten::fill_.Scalar"}},
    {"aten::linear",
     {"aten::t", "aten::addmm", "aten::matmul", "aten::reshape", "aten::add.Tensor"}},
    {"aten::matmul",
     {"aten::mm", "aten::bmm", "aten::expand", "aten::reshape", "aten::unsqueeze",
      "aten::squeeze.dim", "aten::transpose.int"}},
    {"aten::max_pool2d", {"aten::max_pool2d_with_indices"}},
    {"aten::max_pool2d_with_indices"},
    {"aten::mean.dim"},
    {"aten::mul.Scalar", {"aten::mul.Tensor"}},
    {"aten::permute", {"aten::as_strided"}},
    {"aten::relu"},
    {"aten::relu_"},
    {"aten::reshape", {"aten::view", "aten::_unsafe_view", "aten::_reshape_alias", "aten::clone"}},
    {"aten::scalar_tensor", {"aten::empty.memory_format", "aten::fill_.Scalar"}},
    {"aten::scaled_dot_product_attention",
     {"aten::scalar_tensor", "aten::where.self", kFlash},
     false},
    {"aten::slice.Tensor", {"aten::as_strided"}},
    {"aten::softmax.int", {"aten::to.dtype", "aten::_softmax"}},
    {"aten::squeeze.dim", {"aten::as_strided"}},
    {"aten::sym_size.int"},
    {"aten::t", {"aten::transpose.int"}},
    {"aten::to.dtype", {"aten::_to_copy"}},
    {"aten::transpose.int", {"aten::as_strided"}},
    {"aten::unsqueeze", {"aten::as_strided"}},
    {"aten::view"},
};

struct NamedOp {
  explicit NamedOp(std::string full_name) : name(std::move(full_name)), op(name.c_str()) {}
  std::string name;
  Op op;
  const NamedOp* next = nullptr;
};

// Lists that only grow, so they need no lock, which a forked child could find taken.
constinit std::atomic<const NamedOp*> handles[256] = {};

}  // namespace

const Op* builtin_named(std::string_view name) {
  auto& head = handles[std::hash<std::string_view>()(name) % std::size(handles)];
  for (const NamedOp* known = head.load(); known; known = known->next) {
    if (known->name == name) return &known->op;
  }
  const std::shared_ptr<const Operator> op = find_operator(name);
  if (!op || op->owner() != 0) return nullptr;
  auto* added = new NamedOp(std::string(name));
  while (!head.compare_exchange_weak(added->next, added)) {
  }
  return &added->op;
}

void add_reach(std::string_view name, std::vector<const Op*>& operators) {
  const Op* op = builtin_named(name);
  if (!op || std::ranges::find(operators, op) != operators.end()) return;
  operators.push_back(op);
  for (const auto& [caller, callees, complete] : kInnerCalls) {
    if (caller != name) continue;
    for (std::string_view callee : callees) {
      if (!callee.empty()) add_reach(callee, operators);
    }
  }
}

std::vector<const Op*> inner_calls_of(std::string_view name) {
  std::vector<const Op*> operators;
  add_reach(name, operators);
  std::erase(operators, builtin_named(name));
  return operators;
}

bool has_declared_calls(std::string_view name) {
  const auto found = std::ranges::find(kInnerCalls, name, &InnerCalls::caller);
  return found != std::end(kInnerCalls) && found->complete;
}

}  // namespace pyinterp
