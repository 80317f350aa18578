// Devices, and what an out-of-tree backend supplies.
#pragma once

#include <cstddef>

#include "pyinterp/error.h"

namespace pyinterp {

enum class Device : uint8_t { CPU, Meta, PrivateUse1 };
inline constexpr int kNumDevices = 3;

/// These two exist because ATen's schemas take them. The values are ATen's.
enum class Layout : uint8_t { Strided };
enum class MemoryFormat : uint8_t { Contiguous, Preserve, ChannelsLast, ChannelsLast3d };

/// "cpu", "meta", or the backend's name.
std::string_view name_of(Device device);
void append(std::string& out, Device device);
/// Reads "cpu" or "cpu:0". There is one device of each type.
Device parse_device(std::string_view text);

/// The memory of the PrivateUse1 device.
struct Backend {
  std::string name = "privateuseone";
  void* (*allocate)(size_t nbytes) = nullptr;
  void (*free)(void* data) = nullptr;
  /// Copies bytes to, from or within the device.
  void (*copy)(void* to, Device to_device, const void* from, Device from_device,
               size_t nbytes) = nullptr;
};

/// Installs the backend for the life of the process. A second one is refused.
void register_privateuse1_backend(Backend backend);
/// The installed backend. Throws if there is none.
const Backend& privateuse1_backend();

}  // namespace pyinterp
