// Decides whether an override is at fault for an error that comes out of it.
#pragma once

#include <algorithm>

#include "pyinterp/value.h"

namespace pyinterp {

/// One call of an override. It answers for every error, but for one that it merely passes up from
/// the kernel underneath, to which it gave its own arguments: the caller would have met that
/// anyway.
class Blame {
 public:
  explicit Blame(Args args) : args_(args) {}

  /// Notes that what is underneath threw `error` when it was given `args`.
  void note_failure(const Error& error, Args args) {
    passed_up_ = error.origin() == ErrorOrigin::Kernel && std::ranges::equal(args, args_);
  }

  /// The origin of `error`, which is leaving the override.
  ErrorOrigin origin_of(const Error& error) const {
    const bool is_innocent = passed_up_ && error.origin() == ErrorOrigin::Kernel;
    return is_innocent ? ErrorOrigin::Kernel : ErrorOrigin::Override;
  }

 private:
  Args args_;
  bool passed_up_ = false;
};

}  // namespace pyinterp
