// Derives an operator's functional, in-place and out= overloads from one row.
#pragma once

#include "kernels/builtin.h"
#include "pyinterp/stubs.h"

namespace pyinterp {

/// The names of the three overloads (null where there is none), and the arguments that they share.
struct Form {
  const char* functional;
  const char* in_place;
  const char* out;
  std::string arguments;

  Form with(std::string_view more) const {
    return {functional, in_place, out, concat(arguments, ", ", more)};
  }
  Form taking(const char* other) const { return {functional, in_place, out, other}; }
  Form no_in_place() const { return {functional, nullptr, out, arguments}; }
  /// For the packets whose in-place overloads PyTorch lists in another order than the rest.
  Form only_in_place() const { return {nullptr, in_place, nullptr, arguments}; }
  Form no_out() const { return {functional, in_place, nullptr, arguments}; }
};

/// ATen's usual spellings.
struct Forms {
  Form unary{"", "", "out", "Tensor self"};
  Form binary{"", "", "out", "Tensor self, Tensor other"};
  Form tensor{"Tensor", "Tensor", "out", "Tensor self, Tensor other"};
  Form tensor_out{"Tensor", "Tensor", "Tensor_out", "Tensor self, Tensor other"};
  Form scalar{"Scalar", "Scalar", "Scalar_out", "Tensor self, Scalar other"};
  Form scalar_first{"Scalar_Tensor", nullptr, "Scalar_Tensor_out", "Scalar self, Tensor other"};
};

/// The tensor, or the number as a wrapped one.
inline Tensor as_operand(const Value& value) {
  return value.is_tensor() ? value.to_tensor() : Tensor::wrap_number(value.to_scalar());
}

/// Which dtypes an operator computes in.
enum class Accepts : uint8_t { Any, Numbers, Floats, Integers, IntegersAndBool };
void check_accepts(Accepts accepts, DType dtype);

/// An operator that is one stub over a TensorIterator.
struct Elementwise {
  const ElementwiseStub& stub;
  /// This many leading arguments are operands, and the rest parameters. Numbers are wrapped.
  size_t inputs;
  Promotion promotion = Promotion::Common;
  Accepts accepts = Accepts::Any;
  /// Runs before the stub, on every device.
  void (*check)(const TensorIterator&) = nullptr;

  Tensor operator()(const Tensor* out, Args args) const;

 private:
  [[gnu::noinline]] Tensor wrap_and_call(const Tensor* out, Args args) const;
};

/// Any other operator: it writes to `out`, or to a new tensor if that is null.
using Body = Tensor (*)(const Tensor* out, Args args);

/// Defines operators for the length of a scope. The out= overloads come last, as in PyTorch.
class Variants {
 public:
  explicit Variants(Builtins& builtins) : builtins_(builtins) {}
  ~Variants();

  /// These two are structured: see Builtins.
  void define(std::string_view name, const Form& form, const Elementwise& elementwise,
              int line = __builtin_LINE());
  void define(std::string_view name, const Form& form, Body body, int line = __builtin_LINE());
  /// On the given keys instead.
  void define(std::string_view name, const Form& form, std::initializer_list<DispatchKey> keys,
              Body body, int line = __builtin_LINE());
  /// Each overload wraps the numbers among its first two arguments, and calls its like in `target`.
  void wrap(std::string_view name, const Form& form, const Form& target,
            int line = __builtin_LINE());
  /// Another spelling of `target`, which modes see in its place.
  void alias(std::string_view name, std::string_view target, const Form& form,
             int line = __builtin_LINE());

  /// The same, where the target's overloads have other names.
  void alias(std::string_view name, const Form& form, std::string_view target,
             const Form& target_form, int line = __builtin_LINE());

  enum class Kind { Functional, InPlace, Out };

 private:
  struct Definition {
    std::string schema;
    std::string name;
    std::vector<DispatchKey> keys;
    std::shared_ptr<const Kernel> kernel;
    int line;
  };
  template <class MakeKernel>
  void define_each(std::string_view name, const Form& form, std::initializer_list<DispatchKey> keys,
                   int line, MakeKernel make);
  void commit(const Definition& definition);

  Builtins& builtins_;
  std::vector<Definition> postponed_;
};

}  // namespace pyinterp
