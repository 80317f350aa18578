// What the factories share: their common arguments, and filling a tensor on any device.
#pragma once

#include "kernels/aten.h"
#include "kernels/copy.h"
#include "pyinterp/caller.h"

/// The keyword arguments of every factory: in a schema, as parameters, and passed on.
#define OPTIONS_SCHEMA \
  "ScalarType? dtype=None, Layout? layout=None, Device? device=None, bool? pin_memory=None"
#define OPTIONS_PARAMS                                                                    \
  std::optional<DType> dtype, std::optional<Layout> layout, std::optional<Device> device, \
      std::optional<bool> pin_memory
#define OPTIONS dtype, layout, device, pin_memory
/// The end of a `*_like` schema.
#define LIKE_SCHEMA OPTIONS_SCHEMA ", MemoryFormat? memory_format=None) -> Tensor"

namespace pyinterp {

/// Calls `write` on a contiguous CPU tensor whose elements end up in `out`, so that a backend needs
/// only to copy. Returns `out`.
template <class Write>
const Tensor& fill_from_host(const Tensor& out, Write write) {
  if (out.is_meta()) return out;
  const bool direct = out.device() == Device::CPU && out.is_contiguous();
  const Tensor host = direct ? out : Tensor::empty(out.shape(), out.dtype());
  {
    ReleaseGil unlocked(out.numel());
    write(host);
  }
  if (out.device() != Device::CPU) {
    aten::copy_(out, host);
  } else if (!direct) {
    copy_into(out, host);
  }
  return out;
}

/// Sets element `i` of `out`, in row-major order, to `value_at.operator()<T>(i)`.
template <class ValueAt>
const Tensor& generate(const Tensor& out, ValueAt value_at) {
  return fill_from_host(out, [&](const Tensor& host) {
    visit_dtype(host.dtype(), [&]<class T>() {
      T* data = host.mutable_data<T>();
      for (int64_t i = 0, n = host.numel(); i < n; ++i) {
        data[i] = static_cast<T>(value_at.template operator()<T>(i));
      }
    });
  });
}

}  // namespace pyinterp
