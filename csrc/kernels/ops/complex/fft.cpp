// The functions of torch.fft, on top of the `_fft_*` kernels.
#include "kernels/ops/complex/fft.h"

#include "kernels/builtin.h"
#include "kernels/ops/factories/factory.h"
#include "kernels/ops/shape/geometry.h"

namespace pyinterp {
namespace {

using std::optional;

/// Which side of a transform is real. The other then holds only the frequencies from 0 up.
enum class RealSide { Neither, Input, Output };

struct Kind {
  const char* name;
  RealSide real;
  bool forward;
};

constexpr Kind kKinds[] = {
    {"fft", RealSide::Neither, true}, {"ifft", RealSide::Neither, false},
    {"rfft", RealSide::Input, true},  {"irfft", RealSide::Output, false},
    {"hfft", RealSide::Output, true}, {"ihfft", RealSide::Input, false},
};

/// `norm` names the direction that is divided by the length.
int64_t scale_of(const Value& norm, bool forward) {
  const std::string_view name = norm.is_none() ? "backward" : norm.to_string();
  if (name == "ortho") return kByRootOfLength;
  PYINTERP_CHECK(name == "forward" || name == "backward",
                 "norm must be 'forward', 'backward' or 'ortho', not '", name, "'");
  return (name == "forward") == forward ? kByLength : kUnscaled;
}

/// Cuts the dimension, or pads it with zeros at its end.
Tensor resized(const Tensor& tensor, int64_t dim, int64_t size) {
  if (size == tensor.size(dim)) return tensor;
  if (size < tensor.size(dim)) return aten::slice(tensor, dim, 0, size);
  Dims padding(2 * (tensor.dim() - dim));
  padding.back() = size - tensor.size(dim);
  return aten::constant_pad_nd(tensor, padding);
}

Tensor converted(const Tensor& self, RealSide real) {
  const DType given = self.dtype();
  PYINTERP_CHECK_AS(NotImplemented, !is_floating(given) || given == DType::Float32,
                    "cannot transform ", given,
                    ": transforms are computed in float32 and complex64 only");
  PYINTERP_CHECK(real != RealSide::Input || !is_complex(given), "expected a real input, got ",
                 given);
  return aten::to(self, real == RealSide::Input ? DType::Float32 : DType::Complex64);
}

/// One number, a list of them, or none.
optional<Dims> numbers_in(const Value& value) {
  if (value.is_none()) return std::nullopt;
  return value.tag() == Value::Tag::Int ? Dims{value.to_int()} : Dims(value.to_ints());
}

/// As given, or else the last `count` dimensions.
Dims dims_of(const Tensor& self, const optional<Dims>& given, int64_t count) {
  Dims dims = given.value_or(Dims());
  for (int64_t d = -count; !given && d < 0; ++d) dims.push_back(d);
  PYINTERP_CHECK_AS(Index, self.dim() > 0 || dims.empty(), "a 0-d tensor has no dimensions");
  dim_bits(dims, self.dim());
  for (int64_t& dim : dims) dim = wrap_dim(dim, self.dim());
  return dims;
}

/// Serves the forms for one, two and any number of dimensions: `(self, lengths, dims, norm)`.
class Transform final : public Kernel {
 public:
  explicit Transform(Kind kind) : kind_(kind) {}

  Value call(const Operator& op, DispatchKeySet, Args args) const override try {
    return transform(converted(args[0].to_tensor(), kind_.real), numbers_in(args[1]),
                     numbers_in(args[2]), scale_of(args[3], kind_.forward));
  } catch (Error& error) {
    error.attribute_to(op.name());
    throw;
  }

 private:
  Tensor transform(Tensor input, const optional<Dims>& lengths, const optional<Dims>& given_dims,
                   int64_t scale) const {
    PYINTERP_CHECK(!lengths || std::ssize(*lengths) <= std::max<int64_t>(input.dim(), 1), "got ",
                   lengths->size(), " lengths for shape ", input.shape());
    const Dims dims = dims_of(input, given_dims, lengths ? std::ssize(*lengths) : input.dim());
    PYINTERP_CHECK(!lengths || lengths->size() == dims.size(), "got ", lengths->size(),
                   " lengths for ", dims.size(), " dimensions");
    int64_t length = 0;
    for (size_t i = 0; i < dims.size(); ++i) {
      const bool halved = kind_.real == RealSide::Output && i + 1 == dims.size();
      const int64_t size = input.size(dims[i]);
      length = lengths ? (*lengths)[i] : -1;
      if (length == -1) length = halved ? checked_mul(size - 1, 2) : size;
      PYINTERP_CHECK(length >= 1, "a transform needs at least 1 point, not ", length);
      input = resized(input, dims[i], halved ? length / 2 + 1 : length);
    }
    // The kernels for real data go one way each. The other way is the same on the conjugate.
    if (kind_.real == RealSide::Input) {
      const Tensor spectrum = aten::_fft_r2c(input, dims, scale, true);
      return kind_.forward ? spectrum : aten::conj(spectrum);
    }
    if (kind_.real == RealSide::Output)
      return aten::_fft_c2r(kind_.forward ? aten::conj(input) : input, dims, scale, length);
    return aten::_fft_c2c(input, dims, scale, kind_.forward);
  }

  Kind kind_;
};

template <bool kToCentre>
Tensor shift(const Tensor& self, optional<IntSpan> given) {
  const Dims dims = dims_of(self, given, self.dim());
  Dims shifts;
  for (const int64_t dim : dims)
    shifts.push_back(self.size(dim) / 2 + (kToCentre ? 0 : self.size(dim) % 2));
  return aten::roll(self, shifts, dims);
}

template <bool kOneSided>
Tensor frequencies(int64_t n, double spacing, OPTIONS_PARAMS) {
  PYINTERP_CHECK(n >= 0, "n must not be negative, got ", n);
  const Tensor out = aten::empty(Dims{kOneSided ? n / 2 + 1 : n}, OPTIONS);
  PYINTERP_CHECK(is_floating(out.dtype()), "expected a floating-point dtype, got ", out.dtype());
  return generate(out, [&]<class T>(int64_t i) {
    const bool negative = !kOneSided && 2 * i >= n;
    return static_cast<double>(negative ? i - n : i) / (static_cast<double>(n) * spacing);
  });
}

}  // namespace

PYINTERP_BUILTINS(m) {
  for (const Kind& kind : kKinds) {
    const auto kernel = std::make_shared<Transform>(kind);
    for (const char* form : {"(Tensor self, SymInt? n=None, int dim=-1",
                             "2(Tensor self, SymInt[1]? s=None, int[1] dim=[-2, -1]",
                             "n(Tensor self, SymInt[1]? s=None, int[1]? dim=None"}) {
      m.add(concat("fft_", kind.name, form, ", str? norm=None) -> Tensor"),
            {DispatchKey::CompositeImplicitAutograd}, kernel);
    }
  }
  m.composite("fft_fftshift(Tensor self, int[1]? dim=None) -> Tensor", shift<true>);
  m.composite("fft_ifftshift(Tensor self, int[1]? dim=None) -> Tensor", shift<false>);
  m.any_device("fft_fftfreq(int n, float d=1., *, " OPTIONS_SCHEMA ") -> Tensor",
               frequencies<false>);
  m.any_device("fft_rfftfreq(int n, float d=1., *, " OPTIONS_SCHEMA ") -> Tensor",
               frequencies<true>);
}

}  // namespace pyinterp
