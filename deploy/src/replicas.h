// The state of a ReplicatedObj: plain data, and the object that each interpreter has made of it.
#pragma once

#include "lease.h"

namespace pyinterp::deploy::detail {

class Replicas {
 public:
  /// `builder`, if not null, names the helper that makes the object from the data.
  Replicas(std::shared_ptr<Pool> pool, Value data, const char* builder)
      : pool(std::move(pool)), data_(std::move(data)), builder_(builder) {}
  ~Replicas();

  /// It enters the interpreter only to make the replica.
  std::shared_ptr<const HomeRef> get(Native& native);

  const std::shared_ptr<Pool> pool;

 private:
  std::shared_ptr<const HomeRef> find(const Native& native) const;

  const Value data_;
  const char* const builder_;
  std::mutex mutex_;  // No Python code runs under it.
  std::vector<std::shared_ptr<const HomeRef>> replicas_;
};

}  // namespace pyinterp::deploy::detail
