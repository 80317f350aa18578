// Registration from C++. It changes the base, which every interpreter sees.
#pragma once

#include "pyinterp/typed_kernel.h"

namespace pyinterp {

struct Registration;

/// Undoes one registration when it is destroyed.
class RegistrationHandle {
 public:
  RegistrationHandle() = default;
  explicit RegistrationHandle(std::shared_ptr<Registration> registration)
      : registration_(std::move(registration)) {}
  RegistrationHandle(RegistrationHandle&&) = default;
  RegistrationHandle& operator=(RegistrationHandle&& other) noexcept {
    remove();
    registration_ = std::move(other.registration_);
    return *this;
  }
  ~RegistrationHandle() { remove(); }

  /// `reason`, if given, is added to the errors of later calls that miss the registration.
  void remove(std::string_view reason = {}) noexcept;
  const Registration* get() const { return registration_.get(); }

 private:
  std::shared_ptr<Registration> registration_;
};

/// Registrations in one namespace, which last as long as the Library. A failed one throws and
/// changes nothing.
class Library {
 public:
  /// `key` is the one that `impl` and `fallback` use when they are given none.
  explicit Library(std::string ns, DispatchKey key = DispatchKey::CompositeImplicitAutograd);
  Library(Library&&) = default;
  ~Library();

  Library& def(std::string_view schema, const Site& site = Site::here());
  /// Defines an operator together with its kernel on the library's key.
  template <class Fn>
  Library& def(std::string_view schema, Fn fn, const Site& site = Site::here()) {
    return def_with_kernel(schema, make_kernel(fn), site);
  }
  template <class Fn>
  Library& impl(std::string_view name, DispatchKey key, Fn fn, const Site& site = Site::here()) {
    return add_kernel(name, key, make_kernel(fn), site);
  }
  template <class Fn>
  Library& impl(std::string_view name, Fn fn, const Site& site = Site::here()) {
    return add_kernel(name, key_, make_kernel(fn), site);
  }
  /// Serves every operator that has no kernel on the library's key.
  template <class Fn>
  Library& fallback(Fn fn, const Site& site = Site::here()) {
    return add_fallback(make_kernel(fn), site);
  }

 private:
  Library& def_with_kernel(std::string_view schema, std::shared_ptr<const Kernel> kernel,
                           const Site& site);
  Library& add_kernel(std::string_view name, DispatchKey key, std::shared_ptr<const Kernel> kernel,
                      const Site& site);
  Library& add_fallback(std::shared_ptr<const Kernel> kernel, const Site& site);

  std::string ns_;
  DispatchKey key_;
  std::vector<RegistrationHandle> handles_;
};

/// Loads a shared library and applies its PYINTERP_LIBRARY blocks, all or none. Loading one
/// again does nothing.
void load_library(const std::string& path);
bool is_library_loaded(const std::string& path);

namespace detail {
/// Runs `body` on a Library that lasts for the life of the process.
bool register_static(const char* ns, DispatchKey key, void (*body)(Library&));
}  // namespace detail

}  // namespace pyinterp

#define PYINTERP_CONCAT_(a, b) a##b
#define PYINTERP_CONCAT(a, b) PYINTERP_CONCAT_(a, b)
#define PYINTERP_LIBRARY_BLOCK_(ns, key, m, body)                                   \
  static void body(::pyinterp::Library&);                                           \
  [[maybe_unused]] static const bool PYINTERP_CONCAT(body, _done) =                 \
      ::pyinterp::detail::register_static(#ns, ::pyinterp::DispatchKey::key, body); \
  static void body(::pyinterp::Library& m)

/// `PYINTERP_LIBRARY_IMPL(demo, CPU, m) { m.impl("twice", twice); }`
#define PYINTERP_LIBRARY_IMPL(ns, key, m) \
  PYINTERP_LIBRARY_BLOCK_(ns, key, m, PYINTERP_CONCAT(pyinterp_library_, __COUNTER__))
/// `PYINTERP_LIBRARY(demo, m) { m.def("twice(Tensor x) -> Tensor"); }`
#define PYINTERP_LIBRARY(ns, m) PYINTERP_LIBRARY_IMPL(ns, CompositeImplicitAutograd, m)
#define PYINTERP_LIBRARY_FRAGMENT(ns, m) PYINTERP_LIBRARY(ns, m)
