#include "replicas.h"

namespace pyinterp::deploy {
namespace detail {

// An idle interpreter might never run its queue of releases, and would keep the weights.
Replicas::~Replicas() {
  while (!replicas_.empty()) {
    const std::shared_ptr<Slot> idle = pool->try_take(replicas_.back()->home());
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

std::shared_ptr<const HomeRef> Replicas::find(const Native& native) const {
  for (const auto& replica : replicas_) {
    if (&replica->home() == &native) return replica;
  }
  return nullptr;
}

std::shared_ptr<const HomeRef> Replicas::get(Native& native) {
  {
    const std::lock_guard lock(mutex_);
    if (auto known = find(native)) return known;
  }
  const auto made = inside(native, [&] {
    PyRef object = native.bridge()->unpack(data_);
    return std::make_shared<const HomeRef>(builder_ ? helper(builder_)(object.get())
                                                    : std::move(object));
  });
  // Without a GIL, dropping a reference only queues its release.
  const ReleaseGil others;
  const std::lock_guard lock(mutex_);
  if (auto known = find(native)) return known;
  std::erase_if(replicas_, [](const auto& replica) { return !replica->home().is_open(); });
  return replicas_.emplace_back(made);
}

}  // namespace detail

Value ReplicatedObj::operator()(const Arguments& args, const Keywords& kwargs,
                                Timeout timeout) const {
  PYINTERP_CHECK_AS(Value, replicas_, "this ReplicatedObj has been moved from");
  const detail::Lease lease(replicas_->pool, replicas_->pool->take(nullptr, timeout));
  const auto replica = replicas_->get(lease.native);
  return detail::inside(lease.native, [&] {
    return lease.bridge().pack(lease.call(replica->get(), args, kwargs).get());
  });
}

}  // namespace pyinterp::deploy
