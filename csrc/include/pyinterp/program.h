// An immutable operator graph that all interpreters share.
#pragma once

#include "pyinterp/value.h"

namespace pyinterp {

namespace graph {
struct Graph;
}

/// What `pyinterp.load_program` and `pyinterp.trace_program` return. Any number of threads and
/// interpreters may call one at once.
class Program final : public Object {
 public:
  /// The form of `description` is private to pyinterp. One that is inconsistent throws.
  explicit Program(const Value& description);
  ~Program() override;

  /// Sends each node through the dispatcher as the calling interpreter, without its GIL.
  /// `keywords` holds name, value, name, value.
  Value call(Args positional, Args keywords = {}) const;

  /// The operators of the graph that the calling interpreter has no definition of.
  std::vector<std::string> missing_operators() const;

  const Value& description() const;
  const char* python_class() const override { return "pyinterp:Program"; }

 private:
  std::unique_ptr<const graph::Graph> graph_;
};

}  // namespace pyinterp
