#include "pyinterp/value.h"

#include <algorithm>

namespace pyinterp {
namespace {

template <class T>
T* copy_array(const void* from, size_t count) {
  T* to = new T[count];
  std::copy_n(static_cast<const T*>(from), count, to);
  return to;
}

}  // namespace

Value Value::bytes(std::string_view value) {
  return owning(Value(Tag::Bytes, value.data(), value.size()));
}

Value Value::sequence(Tag tag, std::vector<Value> items) {
  Value result(tag, nullptr, items.size());
  auto* array = new Value[items.size()];
  result.pointer_ = array;
  result.owned_ = true;
  for (Value& item : items) *array++ = item.owned_ ? std::move(item) : owning(item);
  return result;
}

void Value::take_ownership() {
  if (tag_ == Tag::Tensor) {
    Ref<detail::TensorImpl>::share(tensor_.impl()).release();
  } else if (tag_ == Tag::Object) {
    Ref<Object>::share(static_cast<Object*>(pointer_)).release();
  } else if (tag_ == Tag::IntList) {
    pointer_ = copy_array<int64_t>(pointer_, size_);
  } else if (has_items()) {
    pointer_ = copy_array<Value>(pointer_, size_);
  } else {
    pointer_ = copy_array<char>(pointer_, size_);
  }
  owned_ = true;
}

void Value::drop() noexcept {
  if (tag_ == Tag::Tensor) {
    tensor_.~Tensor();
  } else if (tag_ == Tag::Object) {
    Ref<Object>::adopt(static_cast<Object*>(pointer_));
  } else if (tag_ == Tag::IntList) {
    delete[] static_cast<int64_t*>(pointer_);
  } else if (has_items()) {
    delete[] static_cast<Value*>(pointer_);
  } else {
    delete[] static_cast<char*>(pointer_);
  }
}

bool Value::operator==(const Value& other) const {
  if (tag_ != other.tag_) return false;
  if (tag_ == Tag::Double && real_ != real_) return other.real_ != other.real_;
  if (tag_ == Tag::Double) return real_ == other.real_;
  if (tag_ <= Tag::Object) return integer_ == other.integer_;
  if (tag_ == Tag::IntList) return same_shape(to_ints(), other.to_ints());
  if (has_items()) return std::ranges::equal(items(), other.items());
  return to_string() == other.to_string();
}

void Value::mismatch(Tag expected) const {
  const bool is_complex_number =
      is_tensor() && tensor_.is_wrapped_number() && is_complex(tensor_.dtype());
  PYINTERP_CHECK_AS(Type, !is_complex_number, "expected a real number, got a complex one");
  fail(ErrorKind::Type, "expected ", name_of(expected), ", got ", name_of(tag_));
}

std::string_view name_of(Value::Tag tag) {
  constexpr std::string_view names[] = {
      "None",   "bool", "int",   "float", "dtype", "device", "layout", "memory_format", "Tensor",
      "object", "str",  "bytes", "int[]", "list",  "tuple",  "dict",   "pickled object"};
  return names[static_cast<int>(tag)];
}

}  // namespace pyinterp
