// Conversions between C++ types and Values. A kernel's boxing is derived from its signature.
//
//   Tensor      const Tensor&       Tensor?    OptionalTensor     Tensor[], Tensor?[]  TensorList
//   int, SymInt int64_t             int[]      IntSpan            float                double
//   bool        bool                Scalar     Scalar             str                  string_view
//   ScalarType  DType               Device     Device             T?                   optional<T>
//   T[]         std::vector<T>      (A, B)     std::tuple<A, B>   any type             const Value&
#pragma once

#include <tuple>

#include "pyinterp/schema.h"

namespace pyinterp {

/// A borrowed `Tensor?`.
class OptionalTensor {
 public:
  OptionalTensor(std::nullopt_t = std::nullopt) {}
  OptionalTensor(const Tensor& tensor) : tensor_(tensor.defined() ? &tensor : nullptr) {}
  explicit operator bool() const { return tensor_ != nullptr; }
  const Tensor& operator*() const { return *tensor_; }
  const Tensor* operator->() const { return tensor_; }

 private:
  const Tensor* tensor_ = nullptr;
};

/// A borrowed `Tensor[]`, or a `Tensor?[]` whose Nones are undefined tensors.
class TensorList {
 public:
  struct Iterator {
    const Value* at;
    const Tensor& operator*() const { return at->to_optional_tensor(); }
    void operator++() { ++at; }
    bool operator==(const Iterator&) const = default;
  };
  explicit TensorList(Args items) : items_(items) {}
  size_t size() const { return items_.size(); }
  bool empty() const { return items_.empty(); }
  const Tensor& operator[](size_t i) const { return items_[i].to_optional_tensor(); }
  Iterator begin() const { return {items_.data()}; }
  Iterator end() const { return {items_.data() + items_.size()}; }
  Args values() const { return items_; }

 private:
  Args items_;
};

/// For each type: `matches` a schema type, `from` a Value, and `to` a Value that may borrow.
template <class T>
struct Box;

#define PYINTERP_BOX(type, schema_kind, getter, boxed)                               \
  template <>                                                                        \
  struct Box<type> {                                                                 \
    static bool matches(const Type& t) { return t.kind == Type::Kind::schema_kind; } \
    static decltype(auto) from(const Value& value) { return value.getter(); }        \
    static Value to(const type& x) { return boxed; }                                 \
  }
PYINTERP_BOX(Tensor, Tensor, to_tensor, Value::borrow(x));
PYINTERP_BOX(int64_t, Int, to_int, x);
PYINTERP_BOX(double, Float, to_double, x);
PYINTERP_BOX(bool, Bool, to_bool, x);
PYINTERP_BOX(Scalar, Scalar, to_scalar, x);
PYINTERP_BOX(std::string_view, String, to_string, Value::borrow(x));
PYINTERP_BOX(DType, DType, to_dtype, x);
PYINTERP_BOX(Device, Device, to_device, x);
PYINTERP_BOX(Layout, Layout, to_layout, x);
PYINTERP_BOX(MemoryFormat, MemoryFormat, to_memory_format, x);
#undef PYINTERP_BOX

template <>
struct Box<Value> {
  static bool matches(const Type&) { return true; }
  static const Value& from(const Value& value) { return value; }
  static Value to(const Value& x) { return x.borrowed(); }
};

template <>
struct Box<std::string> : Box<std::string_view> {
  static std::string from(const Value& value) { return std::string(value.to_string()); }
};

template <>
struct Box<IntSpan> {
  static bool matches(const Type& t) {
    return t.kind == Type::Kind::List && t.elements[0].kind == Type::Kind::Int;
  }
  static IntSpan from(const Value& value) { return value.to_ints(); }
  static Value to(IntSpan x) { return Value::borrow(x); }
};
template <>
struct Box<Dims> : Box<IntSpan> {};

template <class T>
struct Box<std::optional<T>> {
  static bool matches(const Type& t) {
    return t.kind == Type::Kind::Optional && Box<T>::matches(t.elements[0]);
  }
  static std::optional<T> from(const Value& value) {
    return value.is_none() ? std::nullopt : std::optional<T>(Box<T>::from(value));
  }
  static Value to(const std::optional<T>& x) { return x ? Box<T>::to(*x) : Value(); }
};

template <>
struct Box<OptionalTensor> : Box<std::optional<Tensor>> {
  static OptionalTensor from(const Value& value) { return value.to_optional_tensor(); }
  static Value to(OptionalTensor x) { return x ? Value::borrow(*x) : Value(); }
};

template <>
struct Box<TensorList> {
  static bool matches(const Type& t) {
    return t.kind == Type::Kind::List && t.elements[0].required().kind == Type::Kind::Tensor;
  }
  static TensorList from(const Value& value) { return TensorList(value.items()); }
  static Value to(TensorList x) { return Value::borrow(x.values()); }
};

template <class T>
struct Box<std::vector<T>> {
  static bool matches(const Type& t) {
    return t.kind == Type::Kind::List && Box<T>::matches(t.elements[0]);
  }
  static std::vector<T> from(const Value& value) {
    std::vector<T> out;
    for (const Value& item : value.items()) out.emplace_back(Box<T>::from(item));
    return out;
  }
  static Value to(const std::vector<T>& x) {
    std::vector<Value> items;
    items.reserve(x.size());
    for (const auto& item : x) items.push_back(Box<T>::to(item));
    return Value::list(std::move(items));
  }
};

template <>
struct Box<std::vector<int64_t>> : Box<IntSpan> {
  static std::vector<int64_t> from(const Value& value) {
    return {value.to_ints().begin(), value.to_ints().end()};
  }
};

template <class... Ts>
struct Box<std::tuple<Ts...>> {
  static bool matches(const Type& t) {
    size_t i = 0;
    return t.kind == Type::Kind::Tuple && t.elements.size() == sizeof...(Ts) &&
           (Box<Ts>::matches(t.elements[i++]) && ...);
  }
  static std::tuple<Ts...> from(const Value& value) {
    const Args items = value.items();
    PYINTERP_CHECK_AS(Type, items.size() == sizeof...(Ts), "expected ", sizeof...(Ts),
                      " values, got ", items.size());
    return [&]<size_t... I>(std::index_sequence<I...>) {
      return std::tuple<Ts...>{Box<Ts>::from(items[I])...};
    }(std::index_sequence_for<Ts...>{});
  }
  static Value to(const std::tuple<Ts...>& x) {
    return std::apply([](const Ts&... items) { return Value::tuple({Box<Ts>::to(items)...}); }, x);
  }
};

/// Boxes an argument for the length of a call. Literals such as `1`, "tanh" and nullopt work too.
template <class T>
Value box(const T& x) {
  if constexpr (requires { Box<T>::to(x); }) {
    return Box<T>::to(x);
  } else {
    return Value(x);
  }
}

}  // namespace pyinterp
