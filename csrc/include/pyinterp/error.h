// Errors, and the text they are made of.
#pragma once

#include <concepts>
#include <cstdint>
#include <exception>
#include <span>
#include <string>
#include <string_view>

namespace pyinterp {

using IntSpan = std::span<const int64_t>;

void append(std::string& out, std::string_view text);
/// Without this, a literal would convert to a Scalar as readily as to text.
inline void append(std::string& out, const char* text) { out += text; }
void append(std::string& out, double number);
/// Appends a shape, as in "(2, 3)".
void append(std::string& out, IntSpan shape);
template <std::integral T>
void append(std::string& out, T number) {
  if constexpr (std::same_as<T, char>) {
    out += number;
  } else {
    out += std::to_string(number);
  }
}

/// Joins anything that has an `append` overload.
template <class... Parts>
std::string concat(const Parts&... parts) {
  std::string out;
  (append(out, parts), ...);
  return out;
}

/// Each kind reaches Python as the built-in exception of that name.
enum class ErrorKind : uint8_t {
  Runtime,
  Type,
  Value,
  Index,
  NotImplemented,
  Memory,
  Buffer,
  Recursion,
  OS,
  FileNotFound,
  Argument,     ///< Both a TypeError and a RuntimeError, as PyTorch raises either.
  Interpreter,  ///< pyinterp.InterpreterError
};

/// Whose code an error came out of. In Python it is the exception's `_pyinterp_origin`.
enum class ErrorOrigin : uint8_t {
  Unknown,
  Input,     ///< A program refused its arguments before running anything.
  Kernel,    ///< A kernel that every interpreter shares.
  Override,  ///< An interpreter's own kernel, hook or mode, or something that it called.
};
/// "input", "kernel" or "override"; empty for Unknown.
std::string_view name_of(ErrorOrigin origin);
/// Unknown for any other text.
ErrorOrigin parse_error_origin(std::string_view name);

class Error : public std::exception {
 public:
  Error(ErrorKind kind, std::string message) : kind_(kind), message_(std::move(message)) {}
  const char* what() const noexcept override { return message_.c_str(); }
  ErrorKind kind() const { return kind_; }

  /// Puts "name: " in front, once. The dispatcher calls this, so kernels leave their name out.
  void attribute_to(std::string_view name);
  /// Says that the message already names its operator.
  void mark_attributed() { attributed_ = true; }

  ErrorOrigin origin() const { return origin_; }
  /// Override replaces any other origin, since an override answers for all that it calls. Of the
  /// others, the first stays.
  void blame(ErrorOrigin origin) {
    if (origin_ == ErrorOrigin::Unknown || origin == ErrorOrigin::Override) origin_ = origin;
  }

 private:
  ErrorKind kind_;
  bool attributed_ = false;
  ErrorOrigin origin_ = ErrorOrigin::Unknown;
  std::string message_;
};

[[noreturn]] void throw_error(ErrorKind kind, std::string message);

template <class... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void fail(ErrorKind kind, const Parts&... parts) {
  throw_error(kind, concat(parts...));
}

/// Where something was registered.
struct Site {
  std::string file;
  int line = 0;
  static Site here(const char* file = __builtin_FILE(), int line = __builtin_LINE()) {
    return {file, line};
  }
};
void append(std::string& out, const Site& site);

}  // namespace pyinterp

/// Throws an Error of the given kind unless `condition` holds. The message is built on failure
/// only.
#define PYINTERP_CHECK_AS(kind, condition, ...)                   \
  do {                                                            \
    if (!(condition)) [[unlikely]]                                \
      ::pyinterp::fail(::pyinterp::ErrorKind::kind, __VA_ARGS__); \
  } while (false)
#define PYINTERP_CHECK(condition, ...) PYINTERP_CHECK_AS(Runtime, condition, __VA_ARGS__)
