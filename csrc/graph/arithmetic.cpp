#include "graph/arithmetic.h"

#include <array>
#include <cmath>

namespace pyinterp::graph {
namespace {

int64_t whole(const Value& x) { return x.to_scalar().to<int64_t>(); }
bool any_real(Args a) {
  return a[0].tag() == Value::Tag::Double || a[1].tag() == Value::Tag::Double;
}
bool truth(const Value& x) { return x.to_double() != 0; }

void check_range(bool overflowed) {
  PYINTERP_CHECK_AS(Value, !overflowed, "a size computed by the program does not fit in 64 bits");
}

void check_divisor(const Value& x) {
  PYINTERP_CHECK_AS(Value, truth(x), "the program divides a size by zero");
}

int64_t to_integer(double x) {
  check_range(!(std::abs(x) < 0x1p63));
  return static_cast<int64_t>(x);
}

int64_t times(int64_t a, int64_t b) {
  check_range(__builtin_mul_overflow(a, b, &a));
  return a;
}

Value add(Args a) {
  if (any_real(a)) return a[0].to_double() + a[1].to_double();
  int64_t sum;
  check_range(__builtin_add_overflow(whole(a[0]), whole(a[1]), &sum));
  return sum;
}

Value subtract(Args a) {
  if (any_real(a)) return a[0].to_double() - a[1].to_double();
  int64_t difference;
  check_range(__builtin_sub_overflow(whole(a[0]), whole(a[1]), &difference));
  return difference;
}

Value multiply(Args a) {
  if (any_real(a)) return a[0].to_double() * a[1].to_double();
  return times(whole(a[0]), whole(a[1]));
}

Value apply(Value (*function)(Args), Value a, Value b) {
  const std::array<Value, 2> args{std::move(a), std::move(b)};
  return function(args);
}

Value divide(Args a) {
  check_divisor(a[1]);
  return a[0].to_double() / a[1].to_double();
}

Value floor_divide(Args a) {
  check_divisor(a[1]);
  if (any_real(a)) return std::floor(a[0].to_double() / a[1].to_double());
  const int64_t x = whole(a[0]), y = whole(a[1]);
  if (y == -1) return times(x, -1);
  return x / y - (x % y != 0 && (x < 0) != (y < 0));
}

Value modulo(Args a) { return apply(subtract, a[0], apply(multiply, floor_divide(a), a[1])); }

Value power(Args a) {
  if (any_real(a) || whole(a[1]) < 0) return std::pow(a[0].to_double(), a[1].to_double());
  int64_t result = 1, base = whole(a[0]);
  for (int64_t exponent = whole(a[1]); exponent; exponent >>= 1) {
    if (exponent & 1) result = times(result, base);
    if (exponent > 1) base = times(base, base);
  }
  return result;
}

std::partial_ordering compare(Args a) {
  if (any_real(a)) return a[0].to_double() <=> a[1].to_double();
  return whole(a[0]) <=> whole(a[1]);
}

// Two bools give a bool, as in Python.
Value bits(Args a, int64_t result) {
  const bool logical = a[0].tag() == Value::Tag::Bool && a[1].tag() == Value::Tag::Bool;
  return logical ? Value(result != 0) : Value(result);
}

Value rounded(const Value& x, double (*round)(double)) {
  return x.tag() == Value::Tag::Double ? to_integer(round(x.to_double())) : whole(x);
}

Value negate(Args a) { return apply(multiply, a[0], -1); }

constexpr Function kFunctions[] = {
    {"operator.add", 2, add},
    {"operator.sub", 2, subtract},
    {"operator.mul", 2, multiply},
    {"operator.truediv", 2, divide},
    {"operator.floordiv", 2, floor_divide},
    {"operator.mod", 2, modulo},
    {"operator.pow", 2, power},
    {"operator.neg", 1, negate},
    {"operator.pos", 1, [](Args a) { return Value(a[0].to_scalar()); }},
    {"operator.lshift", 2, [](Args a) { return apply(multiply, a[0], apply(power, 2, a[1])); }},
    {"operator.rshift", 2, [](Args a) { return apply(floor_divide, a[0], apply(power, 2, a[1])); }},
    {"operator.and_", 2, [](Args a) { return bits(a, whole(a[0]) & whole(a[1])); }},
    {"operator.or_", 2, [](Args a) { return bits(a, whole(a[0]) | whole(a[1])); }},
    {"operator.not_", 1, [](Args a) { return Value(!truth(a[0])); }},
    {"operator.eq", 2, [](Args a) { return Value(compare(a) == 0); }},
    {"operator.ne", 2, [](Args a) { return Value(compare(a) != 0); }},
    {"operator.lt", 2, [](Args a) { return Value(compare(a) < 0); }},
    {"operator.le", 2, [](Args a) { return Value(compare(a) <= 0); }},
    {"operator.gt", 2, [](Args a) { return Value(compare(a) > 0); }},
    {"operator.ge", 2, [](Args a) { return Value(compare(a) >= 0); }},
    {"min", 2, [](Args a) { return a[compare(a) > 0]; }},
    {"max", 2, [](Args a) { return a[compare(a) < 0]; }},
    {"abs", 1, [](Args a) { return a[0].to_double() < 0 ? negate(a) : a[0]; }},
    {"float", 1, [](Args a) { return Value(a[0].to_double()); }},
    {"round", 1, [](Args a) { return rounded(a[0], std::nearbyint); }},
    {"math.trunc", 1, [](Args a) { return rounded(a[0], std::trunc); }},
    {"math.floor", 1, [](Args a) { return rounded(a[0], std::floor); }},
    {"math.ceil", 1, [](Args a) { return rounded(a[0], std::ceil); }},
    {"math.sqrt", 1, [](Args a) { return Value(std::sqrt(a[0].to_double())); }},
    {kConditional, 3, [](Args a) { return a[truth(a[0]) ? 1 : 2]; }},
    {"size", 2, [](Args a) { return Value(a[0].to_tensor().size(a[1].to_int())); }},
};

}  // namespace

const Function& find_function(std::string_view name, size_t arity) {
  for (const Function& function : kFunctions) {
    if (function.name == name && function.arity == arity) return function;
  }
  fail(ErrorKind::Value, "there is no function ", name, " of ", arity, " numbers");
}

}  // namespace pyinterp::graph
