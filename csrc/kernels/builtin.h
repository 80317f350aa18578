// How the base operators register themselves.
#pragma once

#include "pyinterp/library.h"

namespace pyinterp {

/// Each method defines an operator and registers its kernel for the life of the process. A schema
/// without a namespace is in aten. A packet tries overloads in the order of their definition.
class Builtins {
 public:
  /// On CPU and Meta. The kernel works out the result's shape, and touches no data on Meta.
  template <class Fn>
  void kernel(const char* schema, Fn fn, int line = __builtin_LINE()) {
    add(schema, {DispatchKey::CPU, DispatchKey::Meta}, make_kernel(fn), line);
  }
  /// On CPU, Meta and PrivateUse1. The kernel touches data only through a DispatchStub, or never.
  template <class Fn>
  void structured(const char* schema, Fn fn, int line = __builtin_LINE()) {
    add(schema, {DispatchKey::CPU, DispatchKey::Meta, DispatchKey::PrivateUse1}, make_kernel(fn),
        line);
  }
  /// On CompositeImplicitAutograd: it only calls other operators, and modes see those.
  template <class Fn>
  void composite(const char* schema, Fn fn, int line = __builtin_LINE()) {
    add(schema, {DispatchKey::CompositeImplicitAutograd}, make_kernel(fn), line);
  }
  /// On CompositeExplicitAutograd: it serves every device, and modes see it whole.
  template <class Fn>
  void any_device(const char* schema, Fn fn, int line = __builtin_LINE()) {
    add(schema, {DispatchKey::CompositeExplicitAutograd}, make_kernel(fn), line);
  }

  /// Defines `schema`, and registers `kernel` on each of `keys`.
  void add(std::string_view schema, std::initializer_list<DispatchKey> keys,
           const std::shared_ptr<const Kernel>& kernel, int line = __builtin_LINE());
  /// One more kernel for "ns::name.overload", which any file may define.
  void impl(std::string_view name, DispatchKey key, const std::shared_ptr<const Kernel>& kernel,
            int line = __builtin_LINE());

  static bool run(const char* file, void (*body)(Builtins&));

 private:
  explicit Builtins(const char* file) : file_(file) {}
  const char* file_;
};

}  // namespace pyinterp

#define PYINTERP_BUILTINS_BLOCK_(m, body)                           \
  [[gnu::cold]] static void body(::pyinterp::Builtins&);            \
  [[maybe_unused]] static const bool PYINTERP_CONCAT(body, _done) = \
      ::pyinterp::Builtins::run(__FILE__, body);                    \
  static void body(::pyinterp::Builtins& m)

/// `PYINTERP_BUILTINS(m) { m.kernel("mm(Tensor self, Tensor mat2) -> Tensor", mm); }`
#define PYINTERP_BUILTINS(m) \
  PYINTERP_BUILTINS_BLOCK_(m, PYINTERP_CONCAT(register_builtins_, __COUNTER__))
