#include "core/memory_account.h"

#include "pyinterp/error.h"

namespace pyinterp {
namespace {

constinit thread_local MemoryAccount* charged = nullptr;
constinit std::atomic<int64_t> held_by_all{0};

}  // namespace

Ref<MemoryAccount> MemoryAccount::charge(int64_t nbytes) {
  MemoryAccount* account = charged;
  if (!account || account->held_ < 0) return {};
  const int64_t held = account->held_ += nbytes;
  const int64_t total = held_by_all += nbytes;
  // Large requests that fill the shared limit must not make small ones fail.
  const bool is_small = held <= account->shared_limit_ / 64;
  const bool is_too_large = held > account->limit_;
  if (!is_too_large && (is_small || total <= account->shared_limit_)) {
    return Ref<MemoryAccount>::share(account);
  }
  account->refund(nbytes);
  PYINTERP_CHECK_AS(Value, !is_too_large, "the request needs more than the ", account->limit_ >> 20,
                    " MiB that one may take for its activations (a share of ",
                    "PYINTERP_MEMORY_BYTES); send it in smaller parts");
  fail(ErrorKind::Memory, "running requests fill the ", account->shared_limit_ >> 20,
       " MiB for activations (a share of PYINTERP_MEMORY_BYTES); try again");
}

void MemoryAccount::refund(int64_t nbytes) noexcept {
  if (held_.fetch_sub(nbytes) > 0) held_by_all -= nbytes;
}

void MemoryAccount::close() noexcept {
  if (const int64_t held = held_.exchange(-1); held > 0) held_by_all -= held;
}

ChargeTo::ChargeTo(MemoryAccount* account) : before_(std::exchange(charged, account)) {}
ChargeTo::~ChargeTo() { charged = before_; }

}  // namespace pyinterp
