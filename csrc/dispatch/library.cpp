#include "pyinterp/library.h"

#include "dispatch/native.h"
#include "dispatch/registry.h"

namespace pyinterp {
namespace {

using Kind = Registration::Kind;

thread_local std::vector<NativeRequest>* collected = nullptr;

}  // namespace

CollectRequests::CollectRequests(std::vector<NativeRequest>& requests)
    : outer_(std::exchange(collected, &requests)) {}

CollectRequests::~CollectRequests() { collected = outer_; }

Library::Library(std::string ns, DispatchKey key) : ns_(std::move(ns)), key_(key) {}

Library::~Library() {
  while (!handles_.empty()) handles_.pop_back();
}

Library& Library::def(std::string_view schema, const Site& site) {
  return def_with_kernel(schema, nullptr, site);
}

Library& Library::def_with_kernel(std::string_view text, std::shared_ptr<const Kernel> kernel,
                                  const Site& site) {
  Schema schema = parse_schema(text);
  schema.name = qualify(ns_, schema.name);
  const std::string name = schema.full_name();
  // The kernel goes first, so that no caller finds the operator without it.
  if (collected) {
    if (kernel) add_kernel(name, key_, std::move(kernel), site);
    collected->push_back({.kind = Kind::Definition, .text = concat(schema), .site = site});
    return *this;
  }
  RegistrationHandle implementation;
  if (kernel) implementation = register_kernel(base_context(), name, key_, std::move(kernel), site);
  RegistrationHandle definition = define_operator(base_context(), std::move(schema), site);
  handles_.push_back(std::move(implementation));
  handles_.push_back(std::move(definition));
  return *this;
}

Library& Library::add_kernel(std::string_view name, DispatchKey key,
                             std::shared_ptr<const Kernel> kernel, const Site& site) {
  const std::string qualified = qualify(ns_, name);
  if (collected) {
    collected->push_back({Kind::Kernel, qualified, key, std::move(kernel), site});
  } else {
    handles_.push_back(register_kernel(base_context(), qualified, key, std::move(kernel), site));
  }
  return *this;
}

Library& Library::add_fallback(std::shared_ptr<const Kernel> kernel, const Site& site) {
  if (collected) {
    collected->push_back({Kind::Fallback, "", key_, std::move(kernel), site});
  } else {
    handles_.push_back(register_fallback(base_context(), key_, std::move(kernel), site));
  }
  return *this;
}

}  // namespace pyinterp
