#include "python/host/json_arrays.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <cstdlib>
#include <limits>
#include <stdexcept>

namespace pyinterp::json {
namespace {

constexpr size_t kMaxDimensions = 32;
constexpr size_t kDataDepth = 3;  // in the request, its array of inputs, and one input
constexpr size_t kLongestNumber = 1024;
constexpr size_t kLongestQuotation = 40;

bool is_space(char c) { return c == ' ' || c == '\n' || c == '\r' || c == '\t'; }
bool is_digit(char c) { return c >= '0' && c <= '9'; }
bool ends_value(char c) { return c == ',' || c == ']' || is_space(c); }

size_t skip_spaces(std::string_view text, size_t at) {
  while (at < text.size() && is_space(text[at])) ++at;
  return at;
}

bool has_at(std::string_view text, size_t at, char c) { return at < text.size() && text[at] == c; }

// Just past the string that opens at `at`, or the end of the text if it never closes.
size_t end_of_string(std::string_view text, size_t at) {
  for (++at; at < text.size(); ++at) {
    if (text[at] == '"') return at + 1;
    if (text[at] == '\\') ++at;
  }
  return text.size();
}

// Just past the array that opens at `at`.
size_t end_of_array(std::string_view text, size_t at) {
  size_t depth = 0;
  while (at < text.size()) {
    const char c = text[at];
    at = c == '"' ? end_of_string(text, at) : at + 1;
    if (c == '[') ++depth;
    if (c == ']' && --depth == 0) return at;
  }
  throw std::invalid_argument("the body is not valid JSON: it ends inside 'data'");
}

enum class Spelling { Invalid, Integer, Float };

// from_chars alone would also take "01", ".5", "1." and "inf", which JSON does not have.
Spelling spelling_of(std::string_view word) {
  size_t at = word.starts_with('-') ? 1 : 0;
  const auto skip_digits = [&] {
    const size_t first = at;
    while (at < word.size() && is_digit(word[at])) ++at;
    return at > first;
  };
  if (has_at(word, at, '0')) {
    ++at;
  } else if (!skip_digits()) {
    return Spelling::Invalid;
  }
  if (at == word.size()) return Spelling::Integer;
  if (has_at(word, at, '.')) {
    ++at;
    if (!skip_digits()) return Spelling::Invalid;
  }
  if (has_at(word, at, 'e') || has_at(word, at, 'E')) {
    ++at;
    if (has_at(word, at, '+') || has_at(word, at, '-')) ++at;
    if (!skip_digits()) return Spelling::Invalid;
  }
  return at == word.size() ? Spelling::Float : Spelling::Invalid;
}

[[noreturn]] void refuse_value(std::string_view word, std::string_view type_name) {
  throw std::invalid_argument(std::string(word.substr(0, kLongestQuotation)) +
                              " is not a value of type " + std::string(type_name));
}

[[noreturn]] void refuse_range(std::string_view type_name) {
  throw std::invalid_argument("a value is out of range for " + std::string(type_name));
}

double to_double(std::string_view number) {
  double value = 0;
  const auto result = std::from_chars(number.data(), number.data() + number.size(), value);
  if (result.ec == std::errc()) return value;
  // Past the range of a double, strtod gives the infinity or the zero that Python's json does.
  return std::strtod(std::string(number).c_str(), nullptr);
}

double parse_float(std::string_view word, std::string_view type_name) {
  const Spelling spelling = spelling_of(word);
  if (spelling != Spelling::Invalid) {
    const double value = to_double(word);
    if (spelling == Spelling::Integer && std::isinf(value)) refuse_range(type_name);
    return value;
  }
  if (word == "NaN") return std::numeric_limits<double>::quiet_NaN();
  if (word == "Infinity") return std::numeric_limits<double>::infinity();
  if (word == "-Infinity") return -std::numeric_limits<double>::infinity();
  refuse_value(word, type_name);
}

int64_t parse_integer(std::string_view word, const IntegerType& type) {
  const Spelling spelling = spelling_of(word);
  const bool is_bool = type.name == "bool";
  int64_t value = 0;
  if (spelling == Spelling::Integer) {
    const auto result = std::from_chars(word.data(), word.data() + word.size(), value);
    if (result.ec != std::errc()) refuse_range(type.name);
  } else if (spelling == Spelling::Float && !is_bool) {
    const double number = to_double(word);
    if (number != std::floor(number)) refuse_value(word, type.name);
    if (number < -0x1p63 || number >= 0x1p63) refuse_range(type.name);
    value = static_cast<int64_t>(number);
  } else if (is_bool && (word == "true" || word == "false")) {
    value = word == "true" ? 1 : 0;
  } else {
    refuse_value(word, type.name);
  }
  if (value < type.lowest || value > type.highest) refuse_range(type.name);
  return value;
}

// Walks nested arrays, gives each value's text to `take`, and finds their shape.
template <class Take>
class ArrayReader {
 public:
  ArrayReader(std::string_view text, Take take) : text_(text), take_(take) {}

  std::vector<size_t> read() {
    // The first value's depth is the number of dimensions, and every other must be as deep.
    for (size_t at = 0; has_at(text_, at, '['); at = skip_spaces(text_, at + 1)) {
      if (shape_.size() == kMaxDimensions) throw std::invalid_argument("'data' is nested too deep");
      shape_.push_back(kUnknown);
    }
    if (shape_.empty()) refuse_syntax("'['");
    read_array(0);
    if (at_ != text_.size()) refuse_syntax("its end");
    return shape_;
  }

 private:
  static constexpr size_t kUnknown = std::numeric_limits<size_t>::max();

  void read_array(size_t dimension) {
    if (!consume('[')) refuse_ragged();
    size_t length = 0;
    if (!consume(']')) {
      do {
        if (dimension + 1 < shape_.size()) {
          read_array(dimension + 1);
        } else {
          read_value();
        }
        ++length;
      } while (consume(','));
      if (!consume(']')) refuse_syntax("',' or ']'");
    }
    if (shape_[dimension] == kUnknown) shape_[dimension] = length;
    if (shape_[dimension] != length) refuse_ragged();
  }

  void read_value() {
    const size_t first = at_ = skip_spaces(text_, at_);
    if (has_at(text_, first, '[')) refuse_ragged();
    while (at_ < text_.size() && !ends_value(text_[at_])) ++at_;
    if (at_ == first) refuse_syntax("a value");
    if (at_ - first > kLongestNumber) refuse_syntax("a shorter value");
    take_(text_.substr(first, at_ - first));
  }

  bool consume(char c) {
    at_ = skip_spaces(text_, at_);
    if (!has_at(text_, at_, c)) return false;
    ++at_;
    return true;
  }

  [[noreturn]] void refuse_syntax(const std::string& expected) const {
    throw std::invalid_argument("'data' is not valid JSON: expected " + expected + " at its byte " +
                                std::to_string(at_));
  }

  [[noreturn]] static void refuse_ragged() {
    throw std::invalid_argument("its lists differ in length or depth");
  }

  std::string_view text_;
  Take take_;
  size_t at_ = 0;
  std::vector<size_t> shape_;
};

template <class T, class Parse>
std::vector<size_t> read_into(std::string_view array, std::span<T> out, Parse parse) {
  size_t stored = 0;
  const auto take = [&](std::string_view word) {
    const T value = parse(word);
    if (stored < out.size()) out[stored++] = value;
  };
  return ArrayReader(array, take).read();
}

void append(std::string& text, bool value) { text += value ? "true" : "false"; }

void append(std::string& text, int64_t value) {
  char digits[24];
  text.append(digits, std::to_chars(std::begin(digits), std::end(digits), value).ptr);
}

void append(std::string& text, double value) {
  if (std::isnan(value)) {
    text += "NaN";
  } else if (std::isinf(value)) {
    text += value > 0 ? "Infinity" : "-Infinity";
  } else {
    char digits[32];
    char* end = std::to_chars(std::begin(digits), std::end(digits), value).ptr;
    text.append(digits, end);
    // A client would read "1" as an integer, and "-0" as plain zero.
    if (std::none_of(digits, end, [](char c) { return c == '.' || c == 'e'; })) text += ".0";
  }
}

template <class T>
std::string join(std::span<const T> values) {
  std::string text;
  for (const T value : values) {
    if (!text.empty()) text += ',';
    append(text, value);
  }
  return text;
}

// Where the array starts if `: [` comes next, and otherwise npos.
size_t array_after_key(std::string_view text, size_t at) {
  const size_t colon = skip_spaces(text, at);
  if (!has_at(text, colon, ':')) return std::string_view::npos;
  const size_t bracket = skip_spaces(text, colon + 1);
  return has_at(text, bracket, '[') ? bracket : std::string_view::npos;
}

}  // namespace

Outline make_outline(std::string_view document, std::string_view marker, OutlineLimits limits) {
  Outline outline;
  const auto keep = [&](std::string_view part) {
    if (outline.text.size() + part.size() > limits.bytes) {
      throw std::invalid_argument("apart from tensors' data, the JSON is larger than the limit, " +
                                  std::to_string(limits.bytes) + " bytes");
    }
    outline.text += part;
  };
  size_t depth = 0;
  size_t values = 0;
  for (size_t at = 0; at < document.size();) {
    const char c = document[at];
    if (is_space(c)) {
      keep(" ");
      at = skip_spaces(document, at);
      continue;
    }
    const size_t end = c == '"' ? end_of_string(document, at) : at + 1;
    const std::string_view token = document.substr(at, end - at);
    keep(token);
    at = end;

    const bool opens = c == '[' || c == '{';
    if (opens) ++depth;
    if (c == ']' || c == '}') --depth;
    if ((opens || c == ',') && ++values > limits.values) {
      throw std::invalid_argument("apart from tensors' data, the JSON has more than " +
                                  std::to_string(limits.values) + " values");
    }
    if (depth != kDataDepth || token != "\"data\"") continue;
    if (const size_t first = array_after_key(document, at); first != std::string_view::npos) {
      keep(":\"" + std::string(marker) + std::to_string(outline.arrays.size()) + '"');
      at = end_of_array(document, first);
      outline.arrays.push_back(document.substr(first, at - first));
    }
  }
  return outline;
}

std::vector<size_t> read_integers(std::string_view array, IntegerType type,
                                  std::span<int64_t> out) {
  return read_into(array, out, [&](std::string_view word) { return parse_integer(word, type); });
}

std::vector<size_t> read_floats(std::string_view array, std::string_view type_name,
                                std::span<double> out) {
  return read_into(array, out, [&](std::string_view word) { return parse_float(word, type_name); });
}

std::string write_values(std::span<const bool> values) { return join(values); }
std::string write_values(std::span<const int64_t> values) { return join(values); }
std::string write_values(std::span<const double> values) { return join(values); }

}  // namespace pyinterp::json
