// C++ kernels that one interpreter registers for itself.
#pragma once

#include "dispatch/table.h"

namespace pyinterp {

/// Adds a kernel for `op` to the set called `label`, and registers nothing. An interpreter takes up
/// the set with `pyinterp._dispatch.native.override_natively(label, where)`. The kernel reaches the
/// one that it covers through pyinterp/underneath.h.
///
/// A `variant` other than 0 says that fused paths know how to do this kernel's work themselves. See
/// Op::observation.
void offer_override(std::string_view label, std::string_view op,
                    std::shared_ptr<const Kernel> kernel, uint8_t variant,
                    const Site& site = Site::here());

/// Something that a library or an offered set asks to have registered.
struct NativeRequest {
  Registration::Kind kind;
  /// An operator's name, or the whole schema of a definition. Empty for a fallback.
  std::string text;
  DispatchKey key = DispatchKey::Undefined;
  std::shared_ptr<const Kernel> kernel = nullptr;
  Site site;
  uint8_t variant = 0;
};

/// Throws if nothing was offered under `label`.
std::vector<NativeRequest> offered_overrides(std::string_view label);

/// Loads a shared library, and gives what its PYINTERP_LIBRARY blocks ask for, without registering
/// any of it. Each interpreter gets static variables of its own.
std::vector<NativeRequest> read_library(const std::string& path, int64_t interpreter);

/// While it lasts, every Library on this thread adds to `requests`, and leaves the base alone.
class CollectRequests {
 public:
  explicit CollectRequests(std::vector<NativeRequest>& requests);
  CollectRequests(const CollectRequests&) = delete;
  ~CollectRequests();

 private:
  std::vector<NativeRequest>* outer_;
};

struct NativeRegistration {
  RegistrationHandle handle;
  /// How often the kernel has been called. Null for a definition or a fallthrough.
  std::shared_ptr<const std::atomic<int64_t>> calls;
};

/// Carries out `request` for `context` alone. `where` may be null, and applies to kernels only.
NativeRegistration register_native(Context& context, const NativeRequest& request,
                                   std::shared_ptr<const Where> where);

}  // namespace pyinterp
