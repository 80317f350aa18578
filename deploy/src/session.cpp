#include "replicas.h"

namespace pyinterp::deploy {
namespace {

using detail::helper;
using detail::inside;

/// Calls a helper on strings.
template <class... Texts>
Obj ask(detail::Lease& lease, const char* function, const Texts&... texts) {
  return inside(lease.native, [&] { return lease.wrap(helper(function)(py_str(texts).get()...)); });
}

}  // namespace

InterpreterSession& InterpreterSession::operator=(InterpreterSession&& other) noexcept {
  if (lease_ && this != &other) lease_->end();
  lease_ = std::move(other.lease_);
  return *this;
}

InterpreterSession::~InterpreterSession() {
  if (lease_) lease_->end();
}

detail::Lease& InterpreterSession::lease() const {
  PYINTERP_CHECK_AS(Value, lease_, "this InterpreterSession has been moved from");
  return *lease_;
}

const std::string& InterpreterSession::interpreter_name() const {
  return lease().native.context().name;
}

Obj InterpreterSession::import(std::string_view module) const {
  return inside(lease().native,
                [&] { return lease_->wrap(PyRef::take(PyImport_Import(py_str(module).get()))); });
}

Obj InterpreterSession::global(std::string_view module, std::string_view name) const {
  return ask(lease(), "find_global", module, name);
}

void InterpreterSession::exec(std::string_view source) const { ask(lease(), "run_source", source); }

Obj InterpreterSession::eval(std::string_view expression) const {
  return ask(lease(), "evaluate", expression);
}

void InterpreterSession::run_path(const std::string& path) const { ask(lease(), "run_path", path); }

Obj InterpreterSession::from_value(const Value& value) const {
  return inside(lease().native, [&] { return lease_->wrap(lease_->bridge().unpack(value)); });
}

Obj InterpreterSession::from_movable(const ReplicatedObj& object) const {
  PYINTERP_CHECK_AS(Value, object.replicas_, "this ReplicatedObj has been moved from");
  return lease().wrap(object.replicas_->get(lease().native));
}

ReplicatedObj InterpreterSession::create_movable(const Obj& object) const {
  Value data = inside(lease().native,
                      [&] { return lease_->bridge().pack_for_python(lease_->unwrap(object)); });
  return ReplicatedObj(std::make_shared<detail::Replicas>(lease_->pool, std::move(data), nullptr));
}

Value InterpreterSession::call_operator(std::string_view name, const Arguments& args,
                                        const Keywords& kwargs) const {
  return inside(lease().native, [&] {
    const PyRef op = helper("find_operator")(py_str(name).get());
    return lease_->bridge().pack(lease_->call(op.get(), args, kwargs).get());
  });
}

void InterpreterSession::run(const std::function<void()>& body) const {
  inside(lease().native, [&] {
    // The entry keeps the interpreter from closing, and its handlers take the GIL for themselves.
    const ReleaseGil others;
    body();
  });
}

}  // namespace pyinterp::deploy
