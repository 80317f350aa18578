// The C++ half of the server's request decoder, for libFuzzer.
#include <cmath>
#include <cstdlib>
#include <stdexcept>

#include "python/host/json_arrays.h"

namespace {

using namespace pyinterp::json;

// Fewer than an array may hold, so that a write past the end would show.
constexpr size_t kRoom = 8;

void check_floats(std::string_view array) {
  std::vector<double> values(kRoom);
  read_floats(array, "float64", values);
  std::vector<double> again(kRoom);
  read_floats("[" + write_values(values) + "]", "float64", again);
  for (size_t i = 0; i < kRoom; ++i) {
    if (values[i] != again[i] && !std::isnan(values[i])) std::abort();
  }
}

void check_integers(std::string_view array, IntegerType type) {
  std::vector<int64_t> values(kRoom);
  read_integers(array, type, values);
  for (const int64_t value : values) {
    if (value < type.lowest || value > type.highest) std::abort();
  }
}

template <class Check>
void allowing_refusal(Check check) {
  try {
    check();
  } catch (const std::invalid_argument&) {
  }
}

void check_array(std::string_view array) {
  allowing_refusal([&] { check_floats(array); });
  allowing_refusal([&] { check_integers(array, {"int64", INT64_MIN, INT64_MAX}); });
  allowing_refusal([&] { check_integers(array, {"bool", 0, 1}); });
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const std::string_view text(reinterpret_cast<const char*>(data), size);
  check_array(text);
  allowing_refusal([&] {
    for (const auto array : make_outline(text, "marker", {512, 64}).arrays) check_array(array);
  });
  return 0;
}
