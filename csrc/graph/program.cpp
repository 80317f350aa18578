#include "pyinterp/program.h"

#include "dispatch/thread_state.h"
#include "graph/graph.h"
#include "pyinterp/caller.h"

namespace pyinterp {

Program::Program(const Value& description) : graph_(graph::build_graph(description)) {}

Program::~Program() = default;

const Value& Program::description() const { return graph_->description; }

std::vector<std::string> Program::missing_operators() const {
  std::vector<std::string> missing;
  for (const auto& target : graph_->targets) {
    const bool present = target->builtin && target->builtin->defined();
    if (!present && !target->resolve()) missing.push_back(target->name);
  }
  return missing;
}

Value Program::call(Args positional, Args keywords) const {
  const CallingScope scope(calling_thread());
  std::string missing;
  for (const std::string& name : missing_operators()) {
    missing += concat(missing.empty() ? "" : ", ", name);
  }
  PYINTERP_CHECK_AS(NotImplemented, missing.empty(),
                    "the program needs operators that this interpreter lacks: ", missing,
                    ". Supply each with pyinterp.library.custom_op or Library.define and impl, ",
                    "in this interpreter, or in the main one with scope=\"process\"");
  graph::Frame frame = graph::bind_inputs(*graph_, positional, keywords);
  const ReleaseGil unlocked;
  return graph::run(*graph_, std::move(frame));
}

}  // namespace pyinterp
