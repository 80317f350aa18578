#include "kernels/builtin.h"

#include "dispatch/registry.h"

namespace pyinterp {
namespace {

// Sites are given from the root of the source tree, wherever it was built.
Site site_in_tree(std::string_view file, int line) {
  const size_t root = file.rfind("csrc/");
  return {std::string(root == file.npos ? file : file.substr(root)), line};
}

void keep_forever(RegistrationHandle handle) {
  static auto& handles = *new std::vector<RegistrationHandle>;
  handles.push_back(std::move(handle));
}

}  // namespace

void Builtins::add(std::string_view text, std::initializer_list<DispatchKey> keys,
                   const std::shared_ptr<const Kernel>& kernel, int line) {
  Schema schema = parse_schema(text);
  if (schema.name.find("::") == std::string::npos) schema.name.insert(0, "aten::");
  const std::string name = schema.full_name();
  keep_forever(define_operator(base_context(), std::move(schema), site_in_tree(file_, line)));
  for (DispatchKey key : keys) impl(name, key, kernel, line);
}

void Builtins::impl(std::string_view name, DispatchKey key,
                    const std::shared_ptr<const Kernel>& kernel, int line) {
  keep_forever(register_kernel(base_context(), name, key, kernel, site_in_tree(file_, line),
                               Origin::Builtin));
}

bool Builtins::run(const char* file, void (*body)(Builtins&)) {
  Builtins builtins(file);
  body(builtins);
  return true;
}

}  // namespace pyinterp
