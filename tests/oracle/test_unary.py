"""Elementwise functions of one tensor, activations among them."""

from . import DTYPES, FLOATS, compare, raises, row

REAL = """reciprocal sqrt rsqrt exp exp2 expm1 log log2 log10 log1p sin cos tan sinc asin acos atan
sinh cosh tanh asinh acosh atanh erf erfc erfinv lgamma sigmoid logit deg2rad rad2deg""".split()
EXACT = """abs neg sign sgn ceil floor trunc round frac nan_to_num square relu logical_not
bitwise_not""".split()
ACTIVATIONS = "leaky_relu elu celu hardsigmoid hardswish hardtanh mish".split()
ALIASES = "absolute negative fix arcsin arccos arctan arcsinh arccosh arctanh".split()
TESTS = "isnan isinf isposinf isneginf signbit".split()
SPECIAL = [f"special_{name}" for name in "erf erfc erfinv exp2 expm1 log1p sinc expit".split()]
WITHOUT_IN_PLACE = ["softplus", "hardshrink", "softshrink", *SPECIAL]
WITHOUT_OUT = ["relu6", "selu"]
# Functions that convert their input to float treat every integer type alike.
SOME_DTYPES = ["torch.bool", "torch.int8", *FLOATS]

test_awkward_values = compare(
    [f"aten.{op}(special({d}))" for op in REAL for d in SOME_DTYPES],
    [f"aten.{op}(special({d}))" for op in [*EXACT, *TESTS, "isfinite", "positive"] for d in DTYPES],
    [
        f"aten.{op}(special({d}))"
        for op in [
            *ACTIVATIONS,
            *WITHOUT_OUT,
            "softplus",
            "hardshrink",
            "softshrink",
            "log_sigmoid",
        ]
        for d in SOME_DTYPES
    ],
    may_raise=True,
)

test_layouts = compare(
    [
        f"aten.{op}({x})"
        for op in ["abs", "exp", "sigmoid", "isnan"]
        for x in [
            "f32()",
            "f32(0, 3)",
            "f32(5000)",
            "f16(70, 50).t()",
            "f64(9000)[1::3]",
            "i32(400, 7)[:, 2:5]",
            "f32(3, 1).expand(2, 3, 40)",
            "f32(2, 3, 4, 5, 2, 3).permute(4, 0, 5, 2, 1, 3)[..., ::2]",
        ]
    ],
    strides=True,
)


def variants(op, dtype="f32", result="f32", in_place=True, out=True):
    yield f"aten.{op}({dtype}(3, 67))"
    if in_place:
        yield f"x = {dtype}(6, 5); aten.{op}_(x[::2]), x"
    if out:
        yield f"y = {result}(5, 3); aten.{op}({dtype}(3, 5), out=y.t()), y"


test_variants = compare(
    [variants(op) for op in [*REAL, *EXACT[:-1], *ACTIVATIONS, *ALIASES]],
    variants("bitwise_not", "i16", "i16"),
    [variants(op, result="b8", in_place=False) for op in TESTS],
    [variants(op, in_place=False) for op in WITHOUT_IN_PLACE],
    [variants(op, out=False) for op in WITHOUT_OUT],
    "aten.exp(i32(4), out=f64(4))",
    "aten.logical_not(f32(4), out=i16(4))",
)

test_parameters = compare(
    [f"aten.round(f64(9) * 300, decimals={n})" for n in (-2, 0, 1, 3)],
    "aten.round_(f32(9), decimals=1), aten.round(f32(9), decimals=2, out=f32(9))",
    "aten.logit(special(torch.float32), 0.1)",
    [f"aten.nan_to_num(special({d}), 1.5, 2.0, -3.0)" for d in [*FLOATS, "torch.int32"]],
    "aten.leaky_relu(f32(40), 0.3)",
    "aten.elu(f32(40), 0.5, 2, 3), aten.celu(f32(40), 0.5)",
    "aten.softplus(f32(40), 2, 1), aten.softplus(f64(2000) * 400)",
    "aten.mish(f32(2000) * 60), aten.log_sigmoid(f32(2000) * 60), aten.sigmoid(f32(2000) * 60)",
    "aten.log_sigmoid_forward(f32(5))",
    "aten.hardtanh(f32(40), -0.5, 0.25), aten.hardtanh(i32(40), -2.5, 3.5)",
    "aten.hardshrink(f32(40), 1), aten.softshrink(f32(40), 1)",
    "aten.threshold(special(torch.float32), 0.5, 7), aten.threshold_(i64(9), 0, -1)",
    "aten.threshold(f32(9), 0, 1, out=f32(9))",
    "aten.glu(f32(4, 6)), aten.glu(f64(4, 6).t(), 1), aten.glu(f32(0, 2), out=f32(0, 1))",
    "aten.prelu(f32(2, 3, 4), f32(3)), aten.prelu(f32(5), f32(1)), aten.prelu(f32(), f32(1))",
    row("aten.erfinv(T([1e-300, 1e-9, 0.3, -0.9, 1 - 1e-12], torch.float64))", tol=1e-5),
)

test_inner_calls = compare(
    [f"aten.{op}(f32(3))" for op in [*ALIASES, *SPECIAL, *WITHOUT_OUT]],
    [f"aten.{op}(f32(3))" for op in ["square", "square_", "isfinite", "log_sigmoid", "celu"]],
    "aten.isfinite(i32(3))",
    "aten.prelu(f32(2, 3, 4), f32(3))",
    calls=True,
)

test_errors = compare(
    raises("aten.neg(b8(2))", "logical_not", meta=True),
    raises("aten.exp_(i32(2))", "float32 can't be cast to .* int32", meta=True),
    raises("aten.abs(f32(2), out=f64(2))", "out to be float32"),
    raises("aten.signbit(f32(2), out=f32(2))", "out to be bool"),
    raises("aten.softshrink(f32(2), -1)", "negative"),
    raises("aten.celu(f32(2), 0)", "alpha"),
    raises("aten.glu(f32(2, 3))", "even"),
    raises("aten.glu(f32())", "0-d"),
    raises("aten.prelu(f32(2, 3), f32(2))", "1 or 3 weights"),
    raises("aten.hardtanh(u8(2), -1, 1)", "negative"),
)
