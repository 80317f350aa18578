#include "schema_scanner.h"

#include <algorithm>
#include <charconv>
#include <limits>

namespace pyinterp::detail {
namespace {

// <cctype> would follow the locale.
bool is_digit(char c) { return c >= '0' && c <= '9'; }
bool is_letter(char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_'; }
bool is_space(char c) { return c == ' ' || (c >= '\t' && c <= '\r'); }
bool continues_utf8(char c) { return (c & 0xC0) == 0x80; }

/// One ASCII character for each character of `text`, so that a caret under it lines up.
std::string displayed(std::string_view text) {
  std::string out;
  for (char c : text) {
    if (!continues_utf8(c)) out += is_space(c) ? ' ' : (c > ' ' && c <= '~') ? c : '?';
  }
  return out;
}

}  // namespace

size_t SchemaScanner::position() {
  while (at_ < text_.size() && is_space(text_[at_])) ++at_;
  return at_;
}

bool SchemaScanner::accept(std::string_view token) {
  if (peek() != token[0] || !text_.substr(at_).starts_with(token)) return false;
  at_ += token.size();
  return true;
}

void SchemaScanner::expect(std::string_view token) {
  if (!accept(token)) refuse(at_, concat("expected '", token, "'"));
}

std::string_view SchemaScanner::accept_identifier() {
  if (!is_letter(peek())) return {};
  const size_t start = at_;
  while (at_ < text_.size() && (is_letter(text_[at_]) || is_digit(text_[at_]))) ++at_;
  return text_.substr(start, at_ - start);
}

std::string_view SchemaScanner::identifier(std::string_view what) {
  const std::string_view word = accept_identifier();
  if (word.empty()) refuse(at_, concat("expected ", what));
  return word;
}

bool SchemaScanner::at_number() { return is_digit(peek()) || peek() == '-' || peek() == '.'; }

Value SchemaScanner::number() {
  const size_t start = position();
  if (accept("-inf")) return -std::numeric_limits<double>::infinity();
  at_ = std::min(text_.find_first_not_of("0123456789.eE+-", start), text_.size());
  const std::string_view digits = text_.substr(start, at_ - start);
  auto read = [&](auto value) -> Value {
    const char* end = digits.data() + digits.size();
    const auto [stop, error] = std::from_chars(digits.data(), end, value);
    if (error == std::errc::result_out_of_range) refuse(start, "this number is out of range");
    if (error != std::errc() || stop != end) refuse(start, "expected a number");
    return value;
  };
  return digits.find_first_of(".eE") == digits.npos ? read(int64_t{}) : read(double{});
}

std::string SchemaScanner::string() {
  const size_t start = position();
  const char quote = text_[at_++];
  std::string out;
  while (at_ < text_.size()) {
    const char c = text_[at_++];
    if (c == quote) return out;
    out += c == '\\' && at_ < text_.size() ? escape() : c;
  }
  refuse(start, "this string has no closing quote");
}

char SchemaScanner::escape() {
  if (const size_t known = kEscapeLetters.find(text_[at_]); known != kEscapeLetters.npos) {
    ++at_;
    return kEscapedCharacters[known];
  }
  const std::string_view octal = text_.substr(at_, 3);
  uint8_t byte = 0;
  const auto [stop, error] = std::from_chars(octal.data(), octal.data() + octal.size(), byte, 8);
  if (error != std::errc() || stop - octal.data() != 3) refuse(at_ - 1, "unknown escape sequence");
  at_ += 3;
  return static_cast<char>(byte);
}

void SchemaScanner::refuse(size_t offset, std::string_view reason) const {
  constexpr size_t kContext = 40;
  const std::string_view head = text_.substr(0, offset);
  const auto line = std::count(head.begin(), head.end(), '\n') + 1;
  const size_t column = displayed(head.substr(head.rfind('\n') + 1)).size() + 1;

  std::string before = displayed(head);
  if (before.size() > kContext) before = "..." + before.substr(before.size() - kContext);
  std::string after = displayed(text_.substr(offset));
  if (after.size() > kContext) after = after.substr(0, kContext) + "...";
  fail(ErrorKind::Runtime, "invalid schema at ", line > 1 ? concat("line ", line, ", ") : "",
       "column ", column, ": ", reason, "\n  ", before, after, "\n  ",
       std::string(before.size(), ' '), '^');
}

}  // namespace pyinterp::detail
