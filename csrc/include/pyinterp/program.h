// An immutable operator graph that all interpreters share, and instances that hold its state.
#pragma once

#include <mutex>

#include "pyinterp/value.h"

namespace pyinterp {

namespace graph {
struct Plan;
struct Weights;
}  // namespace graph

class Instance;

/// Tensors and their names, in the order of the exported program.
using NamedTensors = std::vector<std::pair<std::string, Tensor>>;

/// What `pyinterp.load_program` and `pyinterp.trace_program` return. Any number of threads and
/// interpreters may call one at once.
class Program final : public Object {
 public:
  /// The form of `description` is private to pyinterp. One that is inconsistent throws.
  explicit Program(const Value& description);
  ~Program() override;

  /// Sends each node through the dispatcher as the calling interpreter, without its GIL.
  /// `keywords` holds name, value, name, value. A program with state throws: call an instance.
  Value call(Args positional, Args keywords = {}) const;

  /// Something to call that has its own copy of the state, if there is any.
  Ref<Instance> instantiate() const;
  /// A program with some weights replaced, which shares the others and the graph with this one.
  /// `replacements` holds name, tensor, name, tensor.
  Ref<Program> with_weights(Args replacements) const;

  /// Parameters, buffers and constants, all frozen. State has the value that instances start from.
  NamedTensors weights() const;
  /// The weights that the graph writes to.
  std::vector<std::string> state_names() const;
  /// The operators of the graph that the calling interpreter has no definition of.
  std::vector<std::string> missing_operators() const;

  /// These two are private to pyinterp, and describe the program as it was exported.
  const Value& description() const;
  const graph::Plan& plan() const { return *plan_; }
  /// Private to pyinterp, for the engine.
  const graph::Weights& bound_weights() const { return *weights_; }
  const char* python_class() const override { return "pyinterp:Program"; }

 private:
  friend class Instance;
  Program(std::shared_ptr<const graph::Plan> plan, std::shared_ptr<const graph::Weights> weights);

  std::shared_ptr<const graph::Plan> plan_;
  std::shared_ptr<const graph::Weights> weights_;
};

/// A program with its own state: one conversation, or one stream. Any thread or interpreter may use
/// it, but it takes one call at a time, and a second one throws.
class Instance final : public Object {
 public:
  ~Instance() override;

  /// As a Program's. A call that fails or is interrupted may leave the state half written, so
  /// further calls throw until `reset`. Arguments that are refused do not count: nothing has run.
  Value call(Args positional, Args keywords = {});

  /// The tensors that calls write to. They stay the instance's until `reset`.
  NamedTensors state() const;
  /// Starts again from the program's values.
  void reset();
  /// Another instance, which goes on from the present state on its own.
  Ref<Instance> copy();

  Ref<Program> program() const { return program_; }
  /// Private to pyinterp, for the engine, which has its instances to itself.
  const graph::Weights& bound_weights() const { return *weights_; }
  const char* python_class() const override { return "pyinterp:Program._Instance"; }

 private:
  friend class Program;
  class Use;
  Instance(Ref<Program> program, const graph::Weights& start);
  void check_intact() const;

  const Ref<Program> program_;
  /// A Use sets it, and thereby owns `failed_` and the contents of the state.
  std::atomic<bool> in_use_{false};
  bool failed_ = false;
  /// `state` reads `weights_` under this lock, and `reset` replaces it under the lock and a Use.
  mutable std::mutex mutex_;
  std::shared_ptr<const graph::Weights> weights_;
};

}  // namespace pyinterp
