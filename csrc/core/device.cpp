#include "pyinterp/device.h"

#include <atomic>
#include <memory>

namespace pyinterp {
namespace {

constinit std::atomic<const Backend*> installed{nullptr};
constexpr std::string_view kNames[] = {"cpu", "meta", "privateuseone"};

}  // namespace

std::string_view name_of(Device device) {
  const Backend* backend = device == Device::PrivateUse1 ? installed.load() : nullptr;
  return backend ? std::string_view(backend->name) : kNames[static_cast<int>(device)];
}

void append(std::string& out, Device device) { out += name_of(device); }

Device parse_device(std::string_view text) {
  const std::string_view type = text.ends_with(":0") ? text.substr(0, text.size() - 2) : text;
  for (int i = 0; i < kNumDevices; ++i) {
    if (type == kNames[i] || type == name_of(static_cast<Device>(i))) return static_cast<Device>(i);
  }
  fail(ErrorKind::Runtime, "unknown device \"", text, "\"; the devices are cpu, meta and ",
       Device::PrivateUse1);
}

void register_privateuse1_backend(Backend backend) {
  PYINTERP_CHECK_AS(Value, backend.allocate && backend.free && backend.copy,
                    "a backend needs allocate, free and copy");
  PYINTERP_CHECK_AS(Value,
                    !backend.name.empty() && backend.name != "cpu" && backend.name != "meta" &&
                        backend.name.find(':') == std::string::npos,
                    '"', backend.name, "\" cannot name a backend");
  auto owned = std::make_unique<Backend>(std::move(backend));
  const Backend* current = nullptr;
  PYINTERP_CHECK(installed.compare_exchange_strong(current, owned.get()),
                 "PrivateUse1 already belongs to the backend \"", current->name, '"');
  owned.release();
}

const Backend& privateuse1_backend() {
  const Backend* backend = installed.load();
  PYINTERP_CHECK_AS(NotImplemented, backend, "no backend for the device ", Device::PrivateUse1,
                    " is loaded");
  return *backend;
}

}  // namespace pyinterp
