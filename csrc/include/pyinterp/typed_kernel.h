// Makes a Kernel of an ordinary C++ function.
#pragma once

#include "pyinterp/operator.h"

namespace pyinterp {

/// A kernel that takes its arguments boxed, and so can serve any operator.
using BoxedFunction = Value (*)(const Operator& op, DispatchKeySet keys, Args args);

namespace detail {

/// A typed function with its type erased. The boxing code exists once per signature.
struct Function {
  using Pointer = void (*)();
  using Matcher = bool (*)(const Type&);
  Pointer pointer;
  Value (*invoke)(Pointer pointer, const Value* args);
  std::span<const Matcher> arguments;
  Matcher result;  // Null for void.
};

std::shared_ptr<const Kernel> make_kernel(const Function& function);

template <class Result, class... Params>
struct Signature {
  static constexpr std::array<Function::Matcher, sizeof...(Params)> arguments{
      &Box<std::decay_t<Params>>::matches...};

  static Value invoke(Function::Pointer pointer, const Value* args) {
    return invoke_with(reinterpret_cast<Result (*)(Params...)>(pointer), args,
                       std::index_sequence_for<Params...>{});
  }

  template <size_t... I>
  static Value invoke_with(Result (*fn)(Params...), [[maybe_unused]] const Value* args,
                           std::index_sequence<I...>) {
    if constexpr (std::is_void_v<Result>) {
      fn(Box<std::decay_t<Params>>::from(args[I])...);
      return {};
    } else if constexpr (std::same_as<std::decay_t<Result>, Tensor>) {
      return fn(Box<std::decay_t<Params>>::from(args[I])...);
    } else {
      const auto& result = fn(Box<std::decay_t<Params>>::from(args[I])...);
      const Value borrowed = Box<std::decay_t<Result>>::to(result);
      return Value(borrowed);
    }
  }
};

template <class Result, class... Params>
Function erase(Result (*fn)(Params...)) {
  using S = Signature<Result, Params...>;
  Function function{reinterpret_cast<Function::Pointer>(fn), &S::invoke, S::arguments, nullptr};
  if constexpr (!std::is_void_v<Result>) function.result = &Box<std::decay_t<Result>>::matches;
  return function;
}

}  // namespace detail

std::shared_ptr<const Kernel> make_kernel(BoxedFunction function);
inline std::shared_ptr<const Kernel> make_kernel(std::shared_ptr<const Kernel> kernel) {
  return kernel;
}
/// `fn` is a function, or a lambda without captures, over the types of boxing.h.
template <class Fn>
  requires std::is_function_v<std::remove_pointer_t<decltype(+std::declval<Fn>())>>
std::shared_ptr<const Kernel> make_kernel(Fn fn) {
  if constexpr (std::is_convertible_v<Fn, BoxedFunction>) {
    return make_kernel(static_cast<BoxedFunction>(fn));
  } else {
    return detail::make_kernel(detail::erase(+fn));
  }
}

}  // namespace pyinterp
