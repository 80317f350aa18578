// The tokens of the schema language, and errors that point at one of them.
#pragma once

#include "pyinterp/schema.h"

namespace pyinterp::detail {

class SchemaScanner {
 public:
  explicit SchemaScanner(std::string_view text) : text_(text) {}

  /// The offset of the next token.
  size_t position();
  /// The first character of the next token, or 0 at the end.
  char peek() { return position() < text_.size() ? text_[at_] : '\0'; }
  bool at_end() { return position() == text_.size(); }
  bool accept(std::string_view token);
  void expect(std::string_view token);

  /// Empty if the next token is something else.
  std::string_view accept_identifier();
  /// `what` completes "expected ...".
  std::string_view identifier(std::string_view what);
  bool at_number();
  /// An Int, or a Double if it has a point or an exponent.
  Value number();
  bool at_string() { return peek() == '"' || peek() == '\''; }
  std::string string();

  /// Reads `item, item, ...` up to and including `close`.
  template <class Fn>
  void list_until(std::string_view close, Fn&& item) {
    if (accept(close)) return;
    do {
      item();
    } while (accept(","));
    if (!accept(close)) refuse(position(), concat("expected ',' or '", close, "'"));
  }

  [[noreturn]] void refuse(size_t offset, std::string_view reason) const;

 private:
  char escape();

  std::string_view text_;
  size_t at_ = 0;
};

/// Reads the value after `=`, in the form that a kernel receives.
Value parse_default(SchemaScanner& in, const Type& type);

/// The letters that may follow a backslash, and what each stands for.
inline constexpr std::string_view kEscapeLetters = "\\'\"abfnrtv";
inline constexpr std::string_view kEscapedCharacters = "\\'\"\a\b\f\n\r\t\v";

}  // namespace pyinterp::detail
