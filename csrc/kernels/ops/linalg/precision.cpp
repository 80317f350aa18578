#include "kernels/ops/linalg/precision.h"

#include "dispatch/native.h"

namespace pyinterp::nn {

void offer_precision(Precision precision, std::string_view op, std::shared_ptr<const Kernel> kernel,
                     std::string_view file, int line) {
  const char* label = kPrecisionNames[static_cast<int>(precision)];
  const Site site{std::string(file.substr(file.rfind("csrc/"))), line};
  offer_override(label, op, std::move(kernel), static_cast<uint8_t>(precision), site);
}

}  // namespace pyinterp::nn
