#include "pyinterp/error.h"

#include <charconv>

namespace pyinterp {

void append(std::string& out, std::string_view text) { out += text; }

void append(std::string& out, double number) {
  char digits[32];
  out.append(digits, std::to_chars(digits, digits + sizeof digits, number).ptr);
}

void append(std::string& out, IntSpan shape) {
  out += '(';
  for (size_t i = 0; i < shape.size(); ++i) out += concat(i ? ", " : "", shape[i]);
  out += shape.size() == 1 ? ",)" : ")";
}

void append(std::string& out, const Site& site) { out += concat(site.file, ':', site.line); }

std::string_view name_of(ErrorOrigin origin) {
  constexpr std::string_view kNames[] = {"", "input", "kernel", "override"};
  return kNames[static_cast<int>(origin)];
}

ErrorOrigin parse_error_origin(std::string_view name) {
  for (ErrorOrigin origin : {ErrorOrigin::Input, ErrorOrigin::Kernel, ErrorOrigin::Override}) {
    if (name == name_of(origin)) return origin;
  }
  return ErrorOrigin::Unknown;
}

void Error::attribute_to(std::string_view name) {
  if (!attributed_) message_ = concat(name, ": ", message_);
  attributed_ = true;
}

void throw_error(ErrorKind kind, std::string message) { throw Error(kind, std::move(message)); }

}  // namespace pyinterp
