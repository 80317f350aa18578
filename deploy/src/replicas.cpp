#include "replicas.h"

namespace pyinterp::deploy {
namespace detail {

// An idle interpreter might never run its queue of releases, and would keep the weights.
Replicas::~Replicas() {
  while (!replicas_.empty()) {
    const std::shared_ptr<Slot> idle = pool->try_take(replicas_.back().home());
    replicas_.pop_back();
    if (!idle) continue;
    try {
      const Entry runs_releases(*idle->native);
    } catch (const Error&) {
      // It is closing, which releases everything.
    }
    pool->give_back(idle);
  }
}

PyRef Replicas::find(const Native& native) {
  for (const HomeRef& replica : replicas_) {
    if (&replica.home() == &native) return PyRef::share(replica.get());
  }
  return {};
}

PyRef Replicas::get(Native& native) {
  {
    const std::lock_guard lock(mutex_);
    if (PyRef known = find(native)) return known;
  }
  PyRef made = native.bridge()->unpack(data_);
  if (builder_) made = helper(builder_)(made.get());

  const std::lock_guard lock(mutex_);
  if (PyRef known = find(native)) return known;
  replicas_.remove_if([](const HomeRef& replica) { return !replica.home().is_open(); });
  replicas_.emplace_back(PyRef::share(made.get()));
  return made;
}

}  // namespace detail

Value ReplicatedObj::operator()(const Arguments& args, const Keywords& kwargs,
                                Timeout timeout) const {
  PYINTERP_CHECK_AS(Value, replicas_, "this ReplicatedObj has been moved from");
  const detail::Lease lease(replicas_->pool, replicas_->pool->take(nullptr, timeout));
  return detail::inside(lease.native, [&] {
    return lease.bridge().pack(lease.call(replicas_->get(lease.native).get(), args, kwargs).get());
  });
}

}  // namespace pyinterp::deploy
