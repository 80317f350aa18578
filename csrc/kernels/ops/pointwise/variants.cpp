#include "kernels/ops/pointwise/variants.h"

#include "kernels/ops/complex/complex.h"

namespace pyinterp {
namespace {

using Kind = Variants::Kind;
constexpr std::initializer_list<DispatchKey> kStructured = {DispatchKey::CPU, DispatchKey::Meta,
                                                            DispatchKey::PrivateUse1};

const char* overload_of(const Form& form, Kind kind) {
  return kind == Kind::Functional ? form.functional
         : kind == Kind::InPlace  ? form.in_place
                                  : form.out;
}

/// "aten::add_.Tensor", or "aten::__iand__.Tensor".
std::string name_of(std::string_view base, const Form& form, Kind kind) {
  std::string name(base);
  if (kind == Kind::InPlace) name = base.starts_with("__") ? name.insert(2, "i") : name + "_";
  const std::string_view overload = overload_of(form, kind);
  return concat("aten::", name, overload.empty() ? "" : ".", overload);
}

std::string signature_of(const Form& form, Kind kind) {
  const std::string_view arguments = form.arguments;
  if (kind == Kind::Functional) return concat("(", arguments, ") -> Tensor");
  if (kind == Kind::InPlace)
    return concat("(Tensor(a!)", arguments.substr(arguments.find(' ')), ") -> Tensor(a!)");
  const bool has_keywords = arguments.find('*') != std::string_view::npos;
  return concat("(", arguments, has_keywords ? "" : ", *", ", Tensor(a!) out) -> Tensor(a!)");
}

template <class Fn>
class VariantKernel final : public Kernel {
 public:
  VariantKernel(Fn fn, Kind kind) : fn_(fn), kind_(kind) {}
  Value call(const Operator& op, DispatchKeySet, Args args) const override {
    const Tensor* out = nullptr;
    if (kind_ == Kind::InPlace) {
      out = &args.front().to_tensor();
    } else if (kind_ == Kind::Out) {
      out = &args.back().to_tensor();
      args = args.first(args.size() - 1);
    }
    try {
      return fn_(out, args);
    } catch (Error& error) {
      error.attribute_to(op.name());
      throw;
    }
  }

 private:
  Fn fn_;
  Kind kind_;
};

class ForwardingKernel final : public Kernel {
 public:
  ForwardingKernel(std::string target, bool wraps) : name_(std::move(target)), wraps_(wraps) {}
  Value call(const Operator&, DispatchKeySet, Args args) const override {
    if (!wraps_) return target_.call_boxed(args);
    Value passed[4];  // Two operands, a parameter and `out`.
    for (size_t i = 0; i < args.size(); ++i) {
      passed[i] = i < 2 && args[i].is_number() ? Value(Tensor::wrap_number(args[i].to_scalar()))
                                               : args[i].borrowed();
    }
    return target_.call_boxed({passed, args.size()});
  }

 private:
  std::string name_;
  Op target_{name_.c_str()};
  bool wraps_;
};

}  // namespace

void check_accepts(Accepts accepts, DType dtype) {
  const bool accepted = accepts == Accepts::Numbers           ? dtype != DType::Bool
                        : accepts == Accepts::Floats          ? is_floating(dtype)
                        : accepts == Accepts::Integers        ? is_integer(dtype)
                        : accepts == Accepts::IntegersAndBool ? !is_floating(dtype)
                                                              : true;
  PYINTERP_CHECK_AS(NotImplemented, accepted, "not implemented for ", dtype);
}

Tensor Elementwise::wrap_and_call(const Tensor* out, Args args) const {
  Value wrapped[TensorIterator::kMaxInputs + 1];  // As many as addcmul or elu has.
  for (size_t i = 0; i < args.size(); ++i)
    wrapped[i] =
        i < inputs && !args[i].is_tensor() ? Value(as_operand(args[i])) : args[i].borrowed();
  return (*this)(out, {wrapped, args.size()});
}

Tensor Elementwise::operator()(const Tensor* out, Args args) const {
  const Tensor* operands[TensorIterator::kMaxInputs];
  for (size_t i = 0; i < inputs; ++i) {
    if (!args[i].is_tensor()) return wrap_and_call(out, args);
    operands[i] = &args[i].to_tensor();
  }
  TensorIterator iter(out, {operands, inputs}, promotion, args.subspan(inputs));
  if (check) check(iter);
  if (accepts != Accepts::Any) check_accepts(accepts, iter.common_dtype());
  if (out && inputs == 1 && promotion == Promotion::Common) {
    PYINTERP_CHECK(out->dtype() == iter.common_dtype(), "expected out to be ", iter.common_dtype(),
                   ", but it is ", out->dtype());
  }
  if (is_complex(iter.common_dtype())) [[unlikely]] {
    run_complex_loop(stub, iter);
  } else if (iter.numel() != 0) {
    stub(iter.device(), iter);
  }
  return iter.take_output();
}

Variants::~Variants() {
  for (const Definition& definition : postponed_) commit(definition);
}

void Variants::commit(const Definition& d) {
  builtins_.add(d.schema, {}, d.kernel, d.line);
  for (DispatchKey key : d.keys) builtins_.impl(d.name, key, d.kernel, d.line);
}

template <class MakeKernel>
void Variants::define_each(std::string_view base, const Form& form,
                           std::initializer_list<DispatchKey> keys, int line, MakeKernel make) {
  for (Kind kind : {Kind::Functional, Kind::InPlace, Kind::Out}) {
    if (!overload_of(form, kind)) continue;
    const std::string name = name_of(base, form, kind);
    Definition definition{name + signature_of(form, kind), name, keys, make(kind), line};
    if (kind == Kind::Out) {
      postponed_.push_back(std::move(definition));
    } else {
      commit(definition);
    }
  }
}

void Variants::define(std::string_view name, const Form& form, const Elementwise& elementwise,
                      int line) {
  define_each(name, form, kStructured, line, [&](Kind kind) {
    return std::make_shared<VariantKernel<Elementwise>>(elementwise, kind);
  });
}

void Variants::define(std::string_view name, const Form& form, Body body, int line) {
  define(name, form, kStructured, body, line);
}

void Variants::define(std::string_view name, const Form& form,
                      std::initializer_list<DispatchKey> keys, Body body, int line) {
  define_each(name, form, keys, line,
              [&](Kind kind) { return std::make_shared<VariantKernel<Body>>(body, kind); });
}

void Variants::wrap(std::string_view name, const Form& form, const Form& target, int line) {
  define_each(name, form, {DispatchKey::CompositeExplicitAutograd}, line, [&](Kind kind) {
    return std::make_shared<ForwardingKernel>(name_of(name, target, kind), true);
  });
}

void Variants::alias(std::string_view name, std::string_view target, const Form& form, int line) {
  alias(name, form, target, form, line);
}

void Variants::alias(std::string_view name, const Form& form, std::string_view target,
                     const Form& target_form, int line) {
  define_each(name, form, {DispatchKey::CompositeImplicitAutograd}, line, [&](Kind kind) {
    return std::make_shared<ForwardingKernel>(name_of(target, target_form, kind), false);
  });
}

}  // namespace pyinterp
