#include "pyinterp/library.h"

#include "dispatch/registry.h"

namespace pyinterp {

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
  RegistrationHandle implementation;
  if (kernel) implementation = register_kernel(base_context(), name, key_, std::move(kernel), site);
  RegistrationHandle definition = define_operator(base_context(), std::move(schema), site);
  handles_.push_back(std::move(implementation));
  handles_.push_back(std::move(definition));
  return *this;
}

Library& Library::add_kernel(std::string_view name, DispatchKey key,
                             std::shared_ptr<const Kernel> kernel, const Site& site) {
  handles_.push_back(
      register_kernel(base_context(), qualify(ns_, name), key, std::move(kernel), site));
  return *this;
}

Library& Library::add_fallback(std::shared_ptr<const Kernel> kernel, const Site& site) {
  handles_.push_back(register_fallback(base_context(), key_, std::move(kernel), site));
  return *this;
}

}  // namespace pyinterp
