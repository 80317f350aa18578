// The long arrays of numbers in the server's JSON, read and written with no Python object.
//
// Python's json module holds the GIL for a whole document and makes an object of each number, so
// one large body would stall every tenant's traffic. Here the arrays are cut out of a document,
// and the short outline that remains is left to Python. Bad input throws std::invalid_argument.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace pyinterp::json {

struct Outline {
  std::string text;
  std::vector<std::string_view> arrays;  // parts of the document
};

struct OutlineLimits {
  size_t bytes;
  size_t values;
};

// The document with the Nth array at `$.*[*].data` replaced by the string `marker` followed by N.
// Neither the outline nor the arrays have been checked to be JSON.
Outline make_outline(std::string_view document, std::string_view marker, OutlineLimits limits);

// An integer type, or "bool", which also takes true and false.
struct IntegerType {
  std::string_view name;
  int64_t lowest;
  int64_t highest;
};

// These check an array, which may be nested, and return its shape. They store as many of its
// values as `out` has room for. `type_name` is for messages.
std::vector<size_t> read_integers(std::string_view array, IntegerType type, std::span<int64_t> out);
std::vector<size_t> read_floats(std::string_view array, std::string_view type_name,
                                std::span<double> out);

// The values with commas between them, and no brackets.
std::string write_values(std::span<const bool> values);
std::string write_values(std::span<const int64_t> values);
std::string write_values(std::span<const double> values);

}  // namespace pyinterp::json
