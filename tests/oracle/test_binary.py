"""Elementwise operators of several operands: values, promotion, broadcasting and overloads."""

from . import DTYPES, FLOATS, INTS, compare, raises, row

COMPARISONS = "eq ne lt le gt ge".split()
LOGICAL = "logical_and logical_or logical_xor".split()
BITWISE = "bitwise_and bitwise_or bitwise_xor".split()
SHIFTS = "bitwise_left_shift bitwise_right_shift".split()
DIVISIONS = "floor_divide remainder fmod".split()
EXTREMES = "maximum minimum fmax fmin".split()
OTHERS = "add sub rsub mul div pow atan2 hypot copysign nextafter logaddexp xlogy".split()
ALIASES = """subtract multiply divide true_divide not_equal less less_equal greater
greater_equal""".split()


def grid(dtype):
    return f"special({dtype})[:, None], special({dtype})"


def nonzero_grid(dtype):
    """Leaves out 0, and the lowest integer, which PyTorch cannot divide by -1."""
    return f"special({dtype})[1:, None], special({dtype})[5:]"


test_every_pair_of_awkward_values = compare(
    [
        f"aten.{op}({grid(d)})"
        for op in [*OTHERS, *COMPARISONS, *LOGICAL, *BITWISE, *SHIFTS, *EXTREMES]
        for d in DTYPES
    ],
    [f"aten.{op}({grid(d)})" for op in DIVISIONS for d in [*FLOATS, "torch.bool"]],
    [f"aten.{op}({nonzero_grid(d)})" for op in DIVISIONS for d in INTS],
    [f"aten.div({grid(d)}, rounding_mode='trunc')" for d in FLOATS[2:]],
    [f"aten.div({nonzero_grid(d)}, rounding_mode='trunc')" for d in INTS],
    [f"aten.{op}(make({d}, 50), make({d}, 50))" for op in ["gcd", "lcm"] for d in DTYPES],
    [f"aten.clamp(special({d})[:, None, None], {grid(d)})" for d in DTYPES],
    [f"aten.isclose({grid(d)}, 0.3, 0.6, True)" for d in DTYPES],
    [f"aten.nextafter({grid(d)})" for d in FLOATS],
    may_raise=True,
)

test_promotion = compare(
    [
        f"x = make({a}, 3); "
        f"[aten.mul(x, make(d, *shape)) for d in [{', '.join(DTYPES)}] for shape in [[3], []]]"
        for a in DTYPES
    ],
    [
        f"x = make({d}, {shape}); [torch.{op}(x, number) for number in (True, 3, 0.5)]"
        for op in ["add", "mul", "div", "lt", "pow", "result_type"]
        for d in DTYPES
        for shape in ["3", ""]
    ],
    "torch.result_type(i8(2), f64()), torch.result_type(2, b8(1)), torch.result_type(1, 2.0)",
    "torch.promote_types(torch.uint8, torch.int8), aten.can_cast(torch.float16, torch.int64)",
    "aten.add.Tensor(1, 2.5), aten.mul.Tensor(2, i8(3))",
    row("aten.eq(T([0.1], torch.float16), 0.1), aten.eq(T([0.1]), 0.1)"),
    row("aten.mul(f16(99) / 999, 1e5), aten.div(bf16(99), 3.3), aten.add(f16(99), 0.1)", tol=0),
    row("aten.add(i64(9, low=2**40, high=2**62), 1), aten.add(u8(9), 300)"),
)

test_broadcasting_and_strides = compare(
    [
        f"aten.{op}({a}, {b})"
        for op in ["sub", "lt"]
        for a, b in [
            ("f32()", "f32()"),
            ("f32(0, 3)", "f32(3)"),
            ("f32(2, 1, 3)", "f32(0, 1)"),
            ("f32(30, 70)", "f32(70)"),
            ("f32(30, 70)", "f32(30, 1)"),
            ("f32(700, 3)", "f64(3)"),
            ("f32(3000)", "f32(1)"),
            ("i8(3, 2500)", "f16(2500)"),
            ("f32(40, 50).t()", "f32(50, 40)"),
            ("f32(50, 40)", "f32(40, 50).t()"),
            ("f32(40)", "f32(40, 50).t()"),
            ("f32(2, 4, 5, 3).permute(0, 3, 1, 2)", "f32(3, 1, 1)"),
            ("f32(2, 1, 3, 1, 2, 1, 3)", "f32(2, 1, 3, 1, 2, 1)"),
            ("f32(5, 1).expand(5, 4)", "f32(8, 10).t()[::2, ::2]"),
        ]
    ],
    strides=True,
)


def variants(op, x="f32", *, result=None, number="1.5", in_place=True, scalar_out=True, more=""):
    """Each overload of an operator, with a tensor and, if `number` is given, with that."""
    for other in [f"{x}(5, low=1, high=4)", *[number] * bool(number)]:
        yield f"aten.{op}({x}(3, 5), {other}{more})"
        if in_place:
            yield f"x = {x}(6, 5); aten.{op}_(x[::2], {other}{more}), x"
        if scalar_out or other != number:
            yield f"y = {result or x}(5, 3); aten.{op}({x}(3, 5), {other}{more}, out=y.t()), y"


test_variants = compare(
    [variants(op) for op in ["add", "sub", "mul", "div", "pow", "copysign", "xlogy", *DIVISIONS]],
    [variants(op) for op in ["clamp_min", "clamp_max", "clamp", "clip"]],
    [variants(op, more=", alpha=-2") for op in ["add", "sub"]],
    [variants(op, result="b8") for op in [*COMPARISONS, *ALIASES[4:]]],
    [variants(op, scalar_out=False) for op in ALIASES[:4]],
    [variants("div", more=f", rounding_mode={mode!r}") for mode in [None, "floor", "trunc"]],
    variants("divide", more=", rounding_mode='floor'", scalar_out=False),
    variants("rsub", in_place=False, more=", alpha=2"),
    [variants(op, number=None) for op in ["atan2", "arctan2", "hypot", "nextafter", *LOGICAL]],
    [variants(op, number=None, in_place=False) for op in [*EXTREMES, "logaddexp", "max", "min"]],
    [variants(op, "i32", number="2") for op in [*BITWISE, *SHIFTS]],
    [variants(op, "i32", number=None) for op in ["gcd", "lcm"]],
    [
        f"aten.{op}(3, i64(5, low=1)), aten.{op}(3, i64(5, low=1), out=i64(5))"
        for op in ["pow", "remainder", *BITWISE, *SHIFTS]
    ],
    "aten.xlogy(2, f32(5)), aten.xlogy(0, f32(5), out=f32(5))",
    [
        f"aten.__{prefix}{op}__(i16(5), {other})"
        for op in ["and", "or", "xor", "lshift", "rshift"]
        for prefix in ["", "i"]
        for other in ["2", "i16(5, low=0)"]
    ],
    [f"aten.__{op}shift__(i16(5), {y}, out=i16(5))" for op in "lr" for y in ["2", "i16(5)"]],
    [
        f"aten.{op}.Scalar(f32(3), 2), aten.{op}_.Scalar(f32(3), 2)"
        for op in ["add", "sub", "mul", "div", "floor_divide", *ALIASES[:4]]
    ],
    [
        f"aten.{op}.Scalar_out(f32(3), 2, out=f32(3))"
        for op in "add sub mul div floor_divide".split()
    ],
    [
        f"aten.{op}.Scalar_mode(i32(9), 2, rounding_mode='floor')"
        for op in ["div", "div_", "divide", "divide_"]
    ],
    "aten.div.Scalar_mode_out(i32(9), 2, rounding_mode='trunc', out=i32(9))",
    "aten.add(i32(2000), i32(2000), out=f16(4000)[::2]), aten.add_(f32(2000), f64(2000))",
    "x = f32(50); aten.mul_(x, x), aten.add(x, x, out=x)",
    "aten.add(b8(9), b8(9), alpha=False), aten.add(i8(9), i8(9), alpha=100)",
)

test_powers = compare(
    [
        f"aten.pow(special({d}), {power})"
        for d in ["torch.float32", "torch.float64"]
        for power in [0, 1, 2, 3, -1, -2, 0.5, -0.5, 2.5, 7]
    ],
    "aten.pow(i32(20), 5), aten.pow(u8(20), 9), aten.pow(i8(20), 0.5), aten.pow(bf16(20), 3)",
    "aten.pow(10000.0, f32(20)), aten.pow(2, i8(20)), aten.pow(0.5, i8(20))",
)

test_three_operands = compare(
    [
        f"aten.where(b8(3, 1), make({a}, 40), make({b}, 3, 40))"
        for a, b in [*zip(DTYPES, DTYPES, strict=True), *zip(DTYPES, DTYPES[::-1], strict=True)]
    ],
    "aten.where(b8(5), f32(5), f32(), out=f32(5))",
    "aten.where(b8(5), i32(5), 0.5), aten.where(b8(5), 2, f16(5)), aten.where(b8(5), 1, True)",
    row("aten.where(b8(3, 4))", meta=False),
    [f"aten.masked_fill(make({d}, 3, 4), b8(4), 1)" for d in DTYPES],
    row("aten.masked_fill(f32(4, 3).t(), b8(2, 1, 4), -inf)", strides=True),
    "aten.masked_fill(i32(4), b8(4), 2.7), aten.masked_fill(i32(4), b8(4), T(2.7))",
    [f"aten.masked_fill_(f32(3, 4), b8(3, 1), {value})" for value in ["nan", "f64()"]],
    [f"aten.masked_fill(f32(4), b8(4), {value}, out=f32(4))" for value in ["3", "f32()"]],
    "aten.clamp(i32(9), -0.5, 2), aten.clamp(f32(9), 1, -1), aten.clamp(f32(9), None, nan)",
    "aten.clamp(f32(9), None, f64(2, 1)), aten.clamp(b8(9), 0, 1)",
    [
        f"aten.{op}({x}(3, 4), {x}(4), {last}), aten.{op}_({x}(4), {x}(4), {last}), "
        f"aten.{op}({x}(4), {x}(4), {last}, out={x}(4))"
        for op, x, last in [
            ("lerp", "f32", "0.3"),
            ("lerp", "f64", "f64(4)"),
            ("addcmul", "f32", "f32(4), value=0.5"),
            ("addcmul", "i16", "i16(4), value=3"),
            ("addcdiv", "f32", "f32(4), value=-2"),
        ]
    ],
)

test_whole_tensor_comparisons = compare(
    "x = f32(3, 4); aten.equal(x, x.clone()), aten.equal(x, x + 1), aten.equal(x, x[0])",
    "aten.equal(f32(0), f32(0)), aten.equal(T([1]), T([1.0])), aten.equal(T([nan]), T([nan]))",
    "x = f32(9); aten.allclose(x, x + 1e-9), [aten.allclose(x, x + 1, 0, d) for d in (0, 2)]",
    "x = T([nan, inf]); aten.allclose(x, x), aten.allclose(x, x, equal_nan=True)",
    meta=False,
)

test_inner_calls = compare(
    [f"aten.{op}(f32(3), f32(3))" for op in [*ALIASES, "max", "min", "arctan2", "rsub"]],
    [f"aten.__{op}__(i32(3), {y})" for op in ["and", "ior", "lshift"] for y in ["1", "i32(3)"]],
    "aten.add.Scalar(f32(3), 1), aten.clip(f32(3), 0), aten.where(b8(3), 1.0, f32(3))",
    "aten.isclose(f32(3), f32(3)), aten.isclose(i32(3), i32(3))",
    calls=True,
)

test_errors = compare(
    raises("aten.add(f32(2, 3), f32(4))", r"\(2, 3\).*\(4,?\)", meta=True),
    raises("aten.add_(f32(3), f32(2, 3))", "doesn't match the broadcast shape", meta=True),
    raises("aten.add_(i32(3), 0.5)", "float32 can't be cast to .* int32", meta=True),
    raises("aten.div_(i32(3), 2)", "can't be cast"),
    raises("aten.add(i32(3), i32(3), alpha=0.5)", "alpha"),
    raises("aten.add(f32(3), f32(3), alpha=True)", "alpha"),
    raises("aten.add(i8(3), i8(3), alpha=1000)", "overflow"),
    raises("aten.sub(b8(3), 1)", "bool"),
    raises("aten.add_(f32(1).expand(3), 1)", "single memory location"),
    raises("x = f32(9); aten.add_(x[1:], x[:-1])", "single memory location"),
    raises("x = f32(3, 3); aten.add_(x, x.t())", "single memory location"),
    raises("aten.div(f32(3), f32(3), rounding_mode='up')", "'up'"),
    [raises(f"aten.{op}(i32(3), 0)", "ZeroDivisionError") for op in DIVISIONS],
    raises("aten.div(u8(3), 0, rounding_mode='trunc')", "ZeroDivisionError"),
    raises("aten.pow(i32(3), -1)", "negative"),
    raises("aten.where(f32(3), f32(3), f32(3))", "bool condition"),
    raises("aten.masked_fill(f32(3), i32(3), 1)", "bool mask"),
    raises("aten.masked_fill(f16(3), b8(3), -1e9)", "overflow"),
    raises("aten.masked_fill(f32(3), b8(3), f32(1))", "0-d"),
    raises("aten.clamp(f32(3))", "at least one"),
    raises("aten.clamp(i8(3), 0, 1000)", "overflow"),
    raises("aten.lerp(f32(3), f64(3), 0.5)", "`end`"),
    raises("aten.addcdiv(i32(3), i32(3), i32(3))", "integer division"),
    raises("aten.isclose(f32(3), f64(3))", "one dtype"),
    raises("aten.isclose(f32(3), f32(3), -1)", "negative"),
)
