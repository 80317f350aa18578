#include "graph/control_flow.h"

#include "kernels/aten.h"
#include "pyinterp/caller.h"

namespace pyinterp::graph {
namespace {

using Values = std::vector<Value>;

Values evaluate_list(const Operand& list, const Frame& frame) {
  Values values;
  for (const Operand& item : list.items) values.push_back(item.evaluate(frame));
  return values;
}

Values joined(std::initializer_list<Args> parts) {
  Values values;
  for (Args part : parts) {
    for (const Value& value : part) values.push_back(value.borrowed());
  }
  return values;
}

bool is_true(const Value& predicate, std::string_view name) {
  if (!predicate.is_tensor()) return predicate.to_double() != 0;
  const Tensor& tensor = predicate.to_tensor();
  PYINTERP_CHECK(tensor.numel() == 1, name, ": the predicate must have one element, but its shape ",
                 "is ", tensor.shape());
  return aten::item.call<Value>(tensor).to_double() != 0;
}

Value run_cond(const Node& node, const Frame& frame, const RunBody& run_body) {
  const bool taken = is_true(node.args[0].evaluate(frame), "cond");
  return run_body(taken ? node.bodies[0] : node.bodies[1], evaluate_list(node.args[1], frame));
}

Value run_while_loop(const Node& node, const Frame& frame, const RunBody& run_body) {
  const Graph& test = node.bodies[0];
  const Graph& step = node.bodies[1];
  Values carried = evaluate_list(node.args[0], frame);
  const Values extra = evaluate_list(node.args[1], frame);
  PYINTERP_CHECK(test.result.items.size() == 1 && step.result.items.size() == carried.size(),
                 "while_loop: its bodies must give one flag and ", carried.size(), " values");
  bool has_stepped = false;
  while (true) {
    check_interrupt();
    const Values arguments = joined({carried, extra});
    if (!is_true(run_body(test, arguments).items()[0], "while_loop")) break;
    const Value next = run_body(step, arguments);
    carried.assign(next.items().begin(), next.items().end());
    has_stepped = true;
  }
  // Later nodes may write to a result, and must not change the loop's operands by that.
  for (Value& value : carried) {
    if (!has_stepped && value.is_tensor()) value = aten::clone(value.to_tensor());
  }
  return Value::list(Values(carried.begin(), carried.end()));
}

int64_t common_length(const Values& xs, std::string_view name) {
  PYINTERP_CHECK(!xs.empty(), name, ": there is no tensor to go through");
  const int64_t length = xs[0].to_tensor().size(0);
  for (const Value& x : xs) {
    PYINTERP_CHECK(x.to_tensor().size(0) == length, name, ": the first dimensions differ: ", length,
                   " and ", x.to_tensor().size(0));
  }
  // Only a run of the body could give the shapes of the results.
  PYINTERP_CHECK(length > 0, name, ": the first dimension must not be empty");
  return length;
}

// A map is a scan that carries nothing.
Value run_scan(const Node& node, Values carried, const Values& xs, const Values& extra,
               const RunBody& run_body) {
  const std::string& name = node.target->name;
  const Graph& body = node.bodies[0];
  const size_t result_count = body.result.items.size();
  PYINTERP_CHECK(result_count >= carried.size(), name, ": its body gives ", result_count,
                 " values, but carries ", carried.size());
  std::vector<Values> rows_of_ys(result_count - carried.size());
  const int64_t length = common_length(xs, name);
  for (int64_t row = 0; row < length; ++row) {
    check_interrupt();
    Values rows;
    for (const Value& x : xs) rows.emplace_back(aten::select(x.to_tensor(), 0, row));
    const Value results = run_body(body, joined({carried, rows, extra}));
    const Args items = results.items();
    for (size_t i = 0; i < carried.size(); ++i) carried[i] = items[i];
    for (size_t i = 0; i < rows_of_ys.size(); ++i) {
      rows_of_ys[i].push_back(items[carried.size() + i]);
    }
  }
  Values results = std::move(carried);
  for (const Values& rows : rows_of_ys) {
    const Value stack_args[] = {Value::borrow(Args(rows)), 0};
    results.push_back(rows[0].is_none() ? Value() : aten::stack.call_boxed(stack_args));
  }
  return Value::list(std::move(results));
}

}  // namespace

Value run_control_flow(const Node& node, const Frame& frame, const RunBody& run_body) {
  const auto list = [&](size_t position) { return evaluate_list(node.args[position], frame); };
  switch (node.target->control_flow) {
    case ControlFlow::Cond:
      return run_cond(node, frame, run_body);
    case ControlFlow::WhileLoop:
      return run_while_loop(node, frame, run_body);
    case ControlFlow::Scan:
      return run_scan(node, list(0), list(1), list(2), run_body);
    default:
      return run_scan(node, {}, list(0), list(1), run_body);
  }
}

}  // namespace pyinterp::graph
