#include "pyinterp/dispatch_key.h"

namespace pyinterp {
namespace {

constexpr std::string_view kNames[kNumKeys] = {"Undefined",
                                               "CPU",
                                               "PrivateUse1",
                                               "Meta",
                                               "BackendSelect",
                                               "Python",
                                               "ADInplaceOrView",
                                               "AutogradCPU",
                                               "AutogradPrivateUse1",
                                               "AutogradMeta",
                                               "AutocastCPU",
                                               "TESTING_ONLY_GenericWrapper",
                                               "TESTING_ONLY_GenericMode",
                                               "Autograd",
                                               "CompositeImplicitAutograd",
                                               "CompositeExplicitAutograd",
                                               "OverrideCPU",
                                               "OverridePrivateUse1",
                                               "OverrideMeta",
                                               "Override"};

}  // namespace

std::string_view name_of(DispatchKey key) { return kNames[static_cast<int>(key)]; }

void append(std::string& out, DispatchKey key) { out += name_of(key); }

std::optional<DispatchKey> parse_dispatch_key(std::string_view name) {
  for (int i = 0; i < kNumKeys; ++i) {
    if (kNames[i] == name) return static_cast<DispatchKey>(i);
  }
  return std::nullopt;
}

}  // namespace pyinterp
