// A hosted kernel may keep its arguments. One over a tenant's own buffer, such as a bytearray,
// would then outlive the tenant, and CPython would keep all of that interpreter's memory for good.
#pragma once

#include <vector>

#include "pyinterp/schema.h"

namespace pyinterp::python {

/// A hosted call's arguments, with a copy for each such tensor. It is frozen unless the schema says
/// that it is written. Those that the result is a view of stay as they are.
class CopiedLoans {
 public:
  CopiedLoans(const Schema& schema, Args args);

  Args args() const { return args_; }
  /// Writes the written copies back, and gives the result with the originals in their place.
  Value give_back(Value result) const;

 private:
  struct Written {
    Tensor original, copy;
  };
  Args args_;
  std::vector<Value> replaced_;
  std::vector<Written> written_;
};

}  // namespace pyinterp::python
