#include "pyinterp/program.h"

#include <algorithm>

#include "graph/run.h"
#include "kernels/parallel.h"

namespace pyinterp {
namespace {

using graph::Plan;
using graph::Weights;

std::string listed(const std::vector<std::string>& names, size_t most = SIZE_MAX) {
  std::string text;
  for (size_t i = 0; i < std::min(names.size(), most); ++i) text += concat(i ? ", " : "", names[i]);
  return names.size() > most ? concat(text, " and ", names.size() - most, " more") : text;
}

/// One call, from checking its arguments to its result.
class Call {
 public:
  /// Throws, with no node run, unless the caller and its arguments are fit for the program.
  Call(const Program& program, const Weights& weights, Args positional, Args keywords)
      : scope_(calling_thread()),
        run_(scope_.thread, program.plan().graph, weights, scope_.thread.module_scope,
             graph::first_frame(program, weights, positional, keywords)) {}

  Value finish() {
    const ReleaseGil unlocked;
    const UsingCore core;
    run_.finish(scope_.thread);
    return run_.result();
  }

 private:
  const CallingScope scope_;
  graph::Run run_;
};

void check_stateless(const Program& program) {
  PYINTERP_CHECK(program.plan().state.empty(), "the program has state (it writes to ",
                 listed(program.state_names(), 3), "), so it cannot be called directly. ",
                 "Call program.instantiate() for a callable with its own copy of the state");
}

// A result that shared memory with the state would change with the next call.
Value apart_from_state(const Value& value, const Plan& plan, const Weights& weights) {
  if (value.has_items()) {
    std::vector<Value> items;
    for (const Value& item : value.items()) items.push_back(apart_from_state(item, plan, weights));
    return Value::sequence(value.tag(), std::move(items));
  }
  if (!value.is_tensor()) return value;
  const Tensor& tensor = value.to_tensor();
  const bool is_state = std::ranges::any_of(plan.state, [&](size_t index) {
    return &weights.tensors[index].storage() == &tensor.storage();
  });
  return is_state ? tensor.deep_copy() : tensor;
}

}  // namespace

graph::Frame graph::first_frame(const Program& program, const Weights& weights, Args positional,
                                Args keywords) {
  const std::vector<std::string> missing = program.missing_operators();
  PYINTERP_CHECK_AS(NotImplemented, missing.empty(),
                    "the program needs operators that this interpreter lacks: ", listed(missing),
                    ". Supply each with pyinterp.library.custom_op or Library.define and impl, ",
                    "in this interpreter, or in the main one with scope=\"process\". Where ",
                    "PyTorch has them, pyinterp.host_torch() or --host-torch lends them");
  Frame frame = new_frame(program.plan().graph, weights);
  bind_inputs(program.plan(), positional, keywords, frame);
  return frame;
}

Program::Program(const Value& description)
    : plan_(graph::build_plan(description)), weights_(graph::exported_weights(*plan_)) {}

Program::Program(std::shared_ptr<const Plan> plan, std::shared_ptr<const Weights> weights)
    : plan_(std::move(plan)), weights_(std::move(weights)) {}

Program::~Program() = default;

const Value& Program::description() const { return plan_->description; }

Value Program::call(Args positional, Args keywords) const {
  check_stateless(*this);
  return Call(*this, *weights_, positional, keywords).finish();
}

Ref<Instance> Program::instantiate() const {
  // A second Program of the same contents, since no Ref need own this one.
  Ref<Program> program = Ref<Program>::adopt(new Program(plan_, weights_));
  return Ref<Instance>::adopt(new Instance(std::move(program), *weights_));
}

Ref<Program> Program::with_weights(Args replacements) const {
  return Ref<Program>::adopt(
      new Program(plan_, graph::with_replacements(*plan_, *weights_, replacements)));
}

NamedTensors Program::weights() const {
  NamedTensors named;
  for (size_t i = 0; i < plan_->weights.size(); ++i) {
    named.emplace_back(plan_->weights[i].first, weights_->tensors[i].alias());
  }
  return named;
}

std::vector<std::string> Program::state_names() const {
  std::vector<std::string> names;
  for (size_t index : plan_->state) names.emplace_back(plan_->weights[index].first);
  return names;
}

std::vector<std::string> Program::missing_operators() const {
  std::vector<std::string> missing;
  plan_->graph.for_each_graph([&](const graph::Graph& graph) {
    for (const auto& target : graph.targets) {
      if (target->control_flow != graph::ControlFlow::None) continue;
      const bool present = (target->builtin && target->builtin->defined()) || target->resolve();
      if (!present && std::ranges::count(missing, target->name) == 0) {
        missing.push_back(target->name);
      }
    }
  });
  return missing;
}

/// Has an instance to itself for a scope.
class Instance::Use {
 public:
  explicit Use(Instance& instance) : instance_(instance) {
    const bool was_in_use = instance.in_use_.exchange(true);
    PYINTERP_CHECK(!was_in_use, "this instance is in a call, and takes one at a time; ",
                   "give each thread or request an instance of its own");
  }
  Use(const Use&) = delete;
  ~Use() { instance_.in_use_ = false; }

 private:
  Instance& instance_;
};

Instance::Instance(Ref<Program> program, const Weights& start)
    : program_(std::move(program)), weights_(graph::with_own_state(program_->plan(), start)) {}

Instance::~Instance() = default;

void Instance::check_intact() const {
  PYINTERP_CHECK(!failed_, "an earlier call of this instance failed or was interrupted, and may ",
                 "have left its state half written; call reset() to start again");
}

Value Instance::call(Args positional, Args keywords) {
  const Use use(*this);
  check_intact();
  Call call(*program_, *weights_, positional, keywords);
  failed_ = true;
  Value result = apart_from_state(call.finish(), program_->plan(), *weights_);
  failed_ = false;
  return result;
}

NamedTensors Instance::state() const {
  const Plan& plan = program_->plan();
  NamedTensors named;
  const std::lock_guard lock(mutex_);
  for (size_t index : plan.state) {
    named.emplace_back(plan.weights[index].first, weights_->tensors[index].alias());
  }
  return named;
}

void Instance::reset() {
  const Use use(*this);
  auto fresh = graph::with_own_state(program_->plan(), *program_->weights_);
  const std::lock_guard lock(mutex_);
  weights_.swap(fresh);
  failed_ = false;
}

Ref<Instance> Instance::copy() {
  const Use use(*this);
  check_intact();
  const ReleaseGil unlocked;
  return Ref<Instance>::adopt(new Instance(program_, *weights_));
}

}  // namespace pyinterp
