// A boxed argument or result, and the form in which data crosses between interpreters.
#pragma once

#include <vector>

#include "pyinterp/tensor.h"

namespace pyinterp {

/// A thread-safe C++ object that every interpreter may hold, such as a Program.
class Object : public RefCounted {
 public:
  virtual ~Object() = default;
  static void destroy(Object* object) { delete object; }
  /// "module:Class", the subclass of pyinterp._C.Object that stands for it in Python.
  virtual const char* python_class() const = 0;
};

class Value;
using Args = std::span<const Value>;

/// A Value owns what it holds, unless it was made by `borrow`. A copy always owns.
class Value {
 public:
  // clang-format off
  enum class Tag : uint8_t {
    None, Bool, Int, Double, DType, Device, Layout, MemoryFormat,
    Tensor, Object, String, Bytes, IntList, List, Tuple,
    Dict,     ///< Its items are key, value, key, value.
    Pickled,  ///< Its items are the pickle's bytes, then the tensors and objects it refers to.
  };
  // clang-format on

  Value() : integer_(0) {}
  Value(std::nullopt_t) : Value() {}
  template <std::integral T>
  Value(T value) : Value(std::same_as<T, bool> ? Tag::Bool : Tag::Int, value) {}
  Value(double value) : real_(value), tag_(Tag::Double) {}
  Value(Scalar value) : Value(value.dtype() == DType::Bool ? Tag::Bool : Tag::Int, 0) {
    if (value.is_floating()) {
      tag_ = Tag::Double;
      real_ = value.to<double>();
    } else {
      integer_ = value.to<int64_t>();
    }
  }
  Value(DType value) : Value(Tag::DType, value) {}
  Value(Device value) : Value(Tag::Device, value) {}
  Value(Layout value) : Value(Tag::Layout, value) {}
  Value(MemoryFormat value) : Value(Tag::MemoryFormat, value) {}
  /// An undefined tensor becomes None.
  Value(Tensor value) : tensor_(std::move(value)) {
    owned_ = tensor_.defined();
    if (owned_) tag_ = Tag::Tensor;
  }
  /// Any kind of Object, such as a Program.
  template <class T>
  Value(Ref<T> value)
      : pointer_(static_cast<Object*>(value.release())), tag_(Tag::Object), owned_(true) {}
  Value(std::string_view value) : Value(owning(borrow(value))) {}
  Value(const std::string& value) : Value(std::string_view(value)) {}
  Value(const char* value) : Value(std::string_view(value)) {}
  Value(IntSpan value) : Value(owning(borrow(value))) {}
  static Value bytes(std::string_view value);
  /// `tag` is List, Tuple, Dict or Pickled.
  static Value sequence(Tag tag, std::vector<Value> items);
  static Value list(std::vector<Value> items) { return sequence(Tag::List, std::move(items)); }
  static Value tuple(std::vector<Value> items) { return sequence(Tag::Tuple, std::move(items)); }

  /// These count no reference and copy nothing, so the source must outlive the result.
  static Value borrow(const Tensor& value) {
    return Value(value.defined() ? Tag::Tensor : Tag::None, value.impl(), 0);
  }
  static Value borrow(std::string_view value) {
    return Value(Tag::String, value.data(), value.size());
  }
  static Value borrow(IntSpan value) { return Value(Tag::IntList, value.data(), value.size()); }
  static Value borrow(Args items) { return Value(Tag::List, items.data(), items.size()); }
  Value borrowed() const { return Value(tag_, pointer_, size_); }

  Value(const Value& other) : Value(other.borrowed()) {
    if (tag_ >= Tag::Tensor) take_ownership();
  }
  Value(Value&& other) noexcept
      : pointer_(other.pointer_), size_(other.size_), tag_(other.tag_), owned_(other.owned_) {
    other.owned_ = false;
  }
  Value& operator=(Value other) noexcept {
    std::swap(pointer_, other.pointer_);
    std::swap(size_, other.size_);
    std::swap(tag_, other.tag_);
    std::swap(owned_, other.owned_);
    return *this;
  }
  ~Value() {
    if (owned_) drop();
  }

  Tag tag() const { return tag_; }
  bool is_none() const { return tag_ == Tag::None; }
  bool is_tensor() const { return tag_ == Tag::Tensor; }
  bool is_number() const { return tag_ >= Tag::Bool && tag_ <= Tag::Double; }
  bool has_items() const { return tag_ >= Tag::List; }

  // Each of these throws a TypeError if the value is something else.
  bool to_bool() const { return expect(Tag::Bool).integer_ != 0; }
  int64_t to_int() const { return expect(Tag::Int).integer_; }
  double to_double() const { return tag_ == Tag::Double ? real_ : to_scalar().to<double>(); }
  Scalar to_scalar() const {
    if (tag_ == Tag::Int) return integer_;
    if (tag_ == Tag::Bool) return integer_ != 0;
    return expect(Tag::Double).real_;
  }
  DType to_dtype() const { return static_cast<DType>(expect(Tag::DType).integer_); }
  Device to_device() const { return static_cast<Device>(expect(Tag::Device).integer_); }
  Layout to_layout() const { return static_cast<Layout>(expect(Tag::Layout).integer_); }
  MemoryFormat to_memory_format() const {
    return static_cast<MemoryFormat>(expect(Tag::MemoryFormat).integer_);
  }
  const Tensor& to_tensor() const& { return expect(Tag::Tensor).tensor_; }
  Tensor to_tensor() && {
    if (!expect(Tag::Tensor).owned_) return tensor_;
    owned_ = false;
    tag_ = Tag::None;
    return std::move(tensor_);
  }
  /// An undefined tensor for None.
  const Tensor& to_optional_tensor() const { return is_none() ? tensor_ : to_tensor(); }
  Object& to_object() const { return *static_cast<Object*>(expect(Tag::Object).pointer_); }
  /// The contents of a String or of Bytes.
  std::string_view to_string() const {
    if (tag_ != Tag::Bytes) expect(Tag::String);
    return {static_cast<const char*>(pointer_), size_};
  }
  IntSpan to_ints() const {
    return {static_cast<const int64_t*>(expect(Tag::IntList).pointer_), size_};
  }
  /// The contents of a List, Tuple, Dict or Pickled.
  Args items() const {
    if (!has_items()) mismatch(Tag::List);
    return {static_cast<const Value*>(pointer_), size_};
  }

  /// Equal tags and contents. Tensors and objects compare by identity.
  bool operator==(const Value& other) const;

 private:
  template <class T>
  Value(Tag tag, T integer) : integer_(static_cast<int64_t>(integer)), tag_(tag) {}
  Value(Tag tag, const void* pointer, size_t size)
      : pointer_(const_cast<void*>(pointer)), size_(static_cast<uint32_t>(size)), tag_(tag) {
    PYINTERP_CHECK_AS(Value, size == size_, "a string or list is limited to 2^32 - 1 items");
  }
  static Value owning(const Value& value) { return value; }
  const Value& expect(Tag tag) const {
    if (tag_ != tag) mismatch(tag);
    return *this;
  }
  [[noreturn]] void mismatch(Tag expected) const;
  void take_ownership();
  void drop() noexcept;

  union {
    int64_t integer_;
    double real_;
    void* pointer_;
    Tensor tensor_;
  };
  uint32_t size_ = 0;
  Tag tag_ = Tag::None;
  bool owned_ = false;
};

/// "Tensor", "int" and so on.
std::string_view name_of(Value::Tag tag);

}  // namespace pyinterp
