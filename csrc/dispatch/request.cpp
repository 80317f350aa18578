#include "dispatch/request.h"

namespace pyinterp {
namespace {

constinit thread_local Request* acted_for = nullptr;

}  // namespace

Request::Request(Context& home, const Request* setup) : home(home) {
  if (!setup) return;
  keys_ = setup->keys_;
  module_scope_ = setup->module_scope_;
}

Request* Request::current() { return acted_for; }

Request* Request::current(const Context& home) {
  return acted_for && &acted_for->home == &home ? acted_for : nullptr;
}

void Request::throw_interrupted() const {
  fail(ErrorKind::Interpreter, "the call in ", home, " was interrupted");
}

// A tenant's set-up draws from the interpreter's own stream, so that the file's `manual_seed` also
// decides the seeds of the requests that come without one.
ActingFor::ActingFor(Request& request)
    : scope_(request.home),
      charging_(request.memory.get()),
      request_(request),
      request_before_(std::exchange(acted_for, &request)),
      random_before_(thread().random) {
  if (!request.description.is_none()) thread().random = &request.random;
  swap_state();
}

ActingFor::~ActingFor() {
  swap_state();
  thread().random = random_before_;
  acted_for = request_before_;
}

void ActingFor::swap_state() {
  std::swap(thread().keys, request_.keys_);
  std::swap(thread().module_scope, request_.module_scope_);
  std::swap(thread().open_scopes, request_.open_scopes_);
}

}  // namespace pyinterp
