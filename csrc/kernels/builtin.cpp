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

/// Counts a write on each storage that a kernel writes to, for as long as it runs. A kernel may
/// hold no GIL, and a weight that is frozen meanwhile must not be packed while it is half written.
class WritingKernel final : public Kernel {
 public:
  WritingKernel(std::shared_ptr<const Kernel> kernel, const Schema& schema)
      : kernel_(std::move(kernel)) {
    for (size_t i = 0; i < schema.arguments.size(); ++i) {
      if (schema.arguments[i].type.is_written()) written_.push_back(i);
    }
  }

  Value call(const Operator& op, DispatchKeySet keys, Args args) const override {
    return call_counting(written_, op, keys, args);
  }
  bool matches(const Schema& schema) const override { return kernel_->matches(schema); }

 private:
  struct EndWrite {
    void operator()(Storage* storage) const { storage->end_write(); }
  };

  Value call_counting(std::span<const size_t> written, const Operator& op, DispatchKeySet keys,
                      Args args) const {
    const Value& target = args[written.front()];
    Storage* storage = target.is_tensor() ? &target.to_tensor().storage() : nullptr;
    const std::unique_ptr<Storage, EndWrite> write(storage && storage->begin_write() ? storage
                                                                                     : nullptr);
    if (written.size() == 1) return kernel_->call(op, keys, args);
    return call_counting(written.subspan(1), op, keys, args);
  }

  std::shared_ptr<const Kernel> kernel_;
  std::vector<size_t> written_;
};

}  // namespace

void Builtins::add(std::string_view text, std::initializer_list<DispatchKey> keys,
                   const std::shared_ptr<const Kernel>& kernel, int line) {
  Schema schema = parse_schema(text);
  if (schema.name.find("::") == std::string::npos) schema.name.insert(0, "aten::");
  const std::string name = schema.full_name();
  const auto served =
      schema.is_mutable() ? std::make_shared<WritingKernel>(kernel, schema) : kernel;
  keep_forever(define_operator(base_context(), std::move(schema), site_in_tree(file_, line)));
  for (DispatchKey key : keys) impl(name, key, served, line);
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
