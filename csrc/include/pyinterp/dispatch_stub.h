// A DispatchStub picks an operator's inner loop by device and, on the CPU, by instruction set.
#pragma once

#include <atomic>

#include "pyinterp/device.h"

namespace pyinterp {

enum class CpuCapability : uint8_t { Baseline, AVX2, AVX512 };

/// The best that this CPU runs, or what PYINTERP_CPU_CAPABILITY names. Throws if that is unknown or
/// more than the CPU has.
CpuCapability cpu_capability();
std::string_view name_of(CpuCapability capability);

template <class Signature>
class DispatchStub;

template <class Result, class... Params>
class DispatchStub<Result(Params...)> {
 public:
  using Function = Result (*)(Params...);
  explicit constexpr DispatchStub(const char* name) : name_(name) {}

  /// On Meta a stub that returns void does nothing.
  Result operator()(Device device, Params... params) const {
    if constexpr (std::is_void_v<Result>) {
      if (device == Device::Meta) return;
    }
    Function function = chosen_[static_cast<int>(device)].load(std::memory_order_acquire);
    if (!function) [[unlikely]]
      function = choose(device);
    return function(static_cast<Params&&>(params)...);
  }

  bool set_cpu_dispatch_ptr(CpuCapability capability, Function function) {
    cpu_[static_cast<int>(capability)] = function;
    return true;
  }
  bool set_privateuse1_dispatch_ptr(Function function) {
    chosen_[static_cast<int>(Device::PrivateUse1)] = function;
    return true;
  }

 private:
  [[gnu::noinline]] Function choose(Device device) const {
    for (int i = static_cast<int>(cpu_capability()); device == Device::CPU && i >= 0; --i) {
      if (cpu_[i]) return chosen_[static_cast<int>(device)] = cpu_[i];
    }
    fail(ErrorKind::NotImplemented, name_, " has no kernel for device ", device);
  }

  const char* name_;
  Function cpu_[3] = {};
  mutable std::atomic<Function> chosen_[kNumDevices] = {};
};

}  // namespace pyinterp

/// In a header: `DECLARE_DISPATCH(void(TensorIterator&), abs_stub);`
#define DECLARE_DISPATCH(signature, name) extern ::pyinterp::DispatchStub<signature> name
#define DEFINE_DISPATCH(name) constinit decltype(name) name(#name)

/// In a file that is compiled once per instruction set, each time with PYINTERP_ISA defined.
#define REGISTER_DISPATCH(name, function)                \
  [[maybe_unused]] static const bool name##_registered = \
      name.set_cpu_dispatch_ptr(::pyinterp::CpuCapability::PYINTERP_ISA, function)

/// Takes effect once its library has loaded, so a refused backend replaces no loop of another's.
#define REGISTER_PRIVATEUSE1_DISPATCH(name, function)     \
  extern "C" bool pyinterp_once_loaded(void (*)());       \
  [[maybe_unused]] static const bool name##_privateuse1 = \
      pyinterp_once_loaded([] { ::pyinterp::name.set_privateuse1_dispatch_ptr(function); })
