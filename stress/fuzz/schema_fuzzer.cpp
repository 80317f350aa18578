// Any text either is refused with an Error, or parses to a schema that survives printing.
#include <cstdio>
#include <cstdlib>

#include "pyinterp/schema.h"

namespace {

void require(bool condition, const char* claim, const std::string& text) {
  if (condition) return;
  std::fprintf(stderr, "It is not true that %s:\n%s\n", claim, text.c_str());
  std::abort();
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace pyinterp;
  Schema schema;
  try {
    schema = parse_schema({reinterpret_cast<const char*>(data), size});
  } catch (const Error& error) {
    const std::string message = error.what();
    require(size > kMaxSchemaBytes || message.ends_with('^'), "an error has a caret", message);
    return 0;
  }
  const std::string printed = concat(schema);
  // `SymInt[256] x=1` prints in full, so a schema can outgrow the limit.
  if (printed.size() > kMaxSchemaBytes) return 0;
  const Schema again = parse_schema(printed);
  require(again == schema, "a schema parses back", printed);
  require(concat(again) == printed, "printing is stable", printed);
  require(again.is_mutable() == schema.is_mutable(), "mutability is kept", printed);
  return 0;
}
