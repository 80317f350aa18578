"""Reductions and scans."""

from . import DTYPES, FLOATS, compare, raises, row

WHOLE = """sum nansum mean prod amax amin max min aminmax argmax argmin any all var std var_mean
std_mean linalg_vector_norm norm count_nonzero""".split()
SCANS = ["cumsum", "cumprod", "cummax", "cummin"]
ONE_DIM = ["prod", "max", "min", "argmax", "argmin", "any", "all", "count_nonzero", *SCANS]
MANY_DIMS = "sum mean amax amin any all var std_mean logsumexp count_nonzero".split()
LAYOUTS = [
    "f32(3, 70, 5)",
    "f64(40, 3, 37).permute(2, 0, 1)",
    "f32(6, 5, 80)[::2, 1:, ::2]",
    "f32(3, 1, 33).expand(3, 4, 33)",
    "f32(1, 1, 1)",
]

test_dtypes = compare(
    [f"aten.{op}(make({d}, 3, 4))" for op in WHOLE for d in DTYPES],
    [f"aten.{op}(make({d}, 3, 4), 1)" for op in ONE_DIM for d in DTYPES],
    [f"aten.logsumexp(make({d}, 3, 4), [1])" for d in DTYPES],
    [f"aten.{op}(f32(9) * 3, dtype={d})" for op in ["sum", "prod", "mean"] for d in DTYPES[2:]],
    "aten.sum(f32(9), dtype=torch.bool), aten.prod(i32(2), dtype=torch.bool)",
    "aten.mean(i32(3, 4), [0], dtype=torch.float64), aten.cumsum(f32(9) * 3, 0, dtype=torch.int8)",
    "aten.sum(special(torch.int64)), aten.prod(special(torch.int64)[5:] * 9999)",
    may_raise=True,
)

test_dimensions = compare(
    [f"x = {x}; [aten.{op}(x, dim) for dim in (0, 1, -1)]" for op in ONE_DIM for x in LAYOUTS],
    [
        f"x = {x}; [aten.{op}(x, dims) for dims in ([0], [1], [-1], [2, 0], [0, 1], [0, 1, 2])]"
        for op in MANY_DIMS
        for x in LAYOUTS
    ],
    [f"aten.{op}(f32(2, 3, 4), 1, True)" for op in ONE_DIM[:7]],
    [f"aten.{op}(f32(2, 3, 4), [0, 2], keepdim=True)" for op in MANY_DIMS[:-1]],
    [f"aten.{op}(f32(2, 3), [])" for op in MANY_DIMS if op != "logsumexp"],
    [f"aten.{op}(f32(2, 3).t(), None, keepdim=True)" for op in ["sum", "argmax", "any", "var"]],
    "aten.aminmax(i32(3, 4), dim=1, keepdim=True)",
    "aten.any(b8(3, 200) & b8(3, 200) & (f32(200) > 1.9), 1), aten.all(f32(200, 3) > -1.99, 0)",
    tol=2e-5,
)

test_empty_and_zero_dimensional = compare(
    [f"aten.{op}({x})" for op in WHOLE for x in ["f32()", "f32(0)", "f32(2, 0)"]],
    [f"aten.{op}({x}, 0)" for op in ONE_DIM for x in ["f32()", "f32(0, 2)", "f32(2, 0)"]],
    [f"aten.{op}({x}, [0])" for op in MANY_DIMS for x in ["f32()", "f32(0, 2)", "f32(2, 0)"]],
    [f"aten.linalg_vector_norm(f32(0, 2), {p}, [0])" for p in ["0", "1", "inf", "-1"]],
    may_raise=True,
)

test_nan_and_infinity = compare(
    [
        f"x = special({d}); [aten.{op}(y) for y in (x, x[1:], x[2:], x.flip(0), x.repeat(9))]"
        for op in WHOLE
        if not op.endswith("_mean")  # PyTorch's running mean turns an infinity into NaN.
        for d in FLOATS[2:]
    ],
    [
        f"aten.{op}(T([[1, nan, 3, nan], [2, 2, -inf, -inf]]), {d})"
        for op in ONE_DIM
        for d in (0, 1)
    ],
    "x = i32(4, 999, high=99); aten.max(x, 1), aten.min(x / 2, 1), aten.argmax(x.double())",
    "x = f32(3, 200); x[0, 70:72] = nan; x[1, 199] = nan; aten.max(x, 1), aten.argmin(x, 1)",
    "aten.logsumexp(T([[inf, 1], [-inf, -inf], [nan, 0], [1e4, 1e4]]), [1])",
)

test_long_sums = compare(
    "x = f32(10**6, low=0); aten.sum(x), aten.mean(x), aten.sum(x[::3]), aten.cumsum(x, 0)[-1]",
    "x = f32(10**5, 3, low=0); aten.sum(x, [0]), aten.var(x + 1000, [0])",
    "aten.sum(f16(10**4, low=0)), aten.mean(bf16(10**5, 2, low=0), [0]), aten.sum(b8(10**5))",
    row("x = f64(10**5, 3, low=0); aten.sum(x), aten.sum(x, [0])", tol=1e-15),
)

test_statistics = compare(
    [f"aten.{op}(f32(4, 5), False), aten.{op}(f32(4, 5), [1], False, True)" for op in WHOLE[13:17]],
    [f"aten.{op}(f32(4, 5), [0], correction={c})" for op in WHOLE[13:17] for c in [0, 1.5, 4, 9]],
    [
        f"aten.linalg_vector_norm(f32(4, 50), {p}, [1]), aten.norm(f64(4, 5), {p}, [0], True)"
        for p in ["0", "1", "2", "3", "0.5", "-2", "inf", "-inf"]
    ],
    "aten.linalg_vector_norm(f16(9), dtype=torch.float32), aten.norm(f32(9), None, [0])",
    "aten.norm(f32(9), 1, dtype=torch.float64)",
    "aten.norm(f32(9), 1, [0], True, dtype=torch.float64)",
)

test_out_and_in_place = compare(
    [f"aten.{op}(f32(3, 4), out=f32())" for op in ["sum", "mean", "prod", "max", "min", "nansum"]],
    [
        f"aten.{op}(f32(3, 4), [1], out=f32(6)[::2])"
        for op in ["sum", "mean", "amax", "amin", "var", "std", "logsumexp"]
    ],
    [f"aten.{op}(f32(3, 4), [1], correction=0, out=f32(3))" for op in ["var", "std"]],
    [f"aten.{op}(f32(3, 4), 1, out=i64(3))" for op in ["argmax", "argmin", "count_nonzero"]],
    "aten.count_nonzero(f32(3, 4), [1], out=i64(3)), aten.prod(f32(3, 4), 1, out=f32(3))",
    [
        f"x = b8(3, 4); aten.{op}(x, out=b8()), aten.{op}(x, 0, out=u8(4)), "
        f"aten.{op}(x, [1], out=b8(3))"
        for op in ["any", "all"]
    ],
    "aten.max(f32(3, 4), 1, max=f32(3), max_values=i64(3))",
    "aten.min(f32(3, 4), 1, min=f32(3), min_indices=i64(3))",
    "aten.aminmax(f32(3, 4), dim=0, min=f32(4), max=f32(4))",
    "aten.linalg_vector_norm(f32(3), out=f32()), aten.norm(f32(3), 1, out=f32())",
    "aten.norm(f32(3), 1, [0], out=f32()), aten.norm(f32(3), 1, dtype=torch.float64, out=f64())",
    "aten.norm(f32(3), 1, [0], False, dtype=torch.float64, out=f64())",
    "aten.sum(i32(3, 4), [0], out=f64(4))",
    [f"aten.{op}_(i32(3, 4).t(), 0), aten.{op}(f32(5), 0, out=f64(5))" for op in SCANS[:2]],
)

test_inner_calls = compare(
    [f"aten.{op}(f32(3, 4)), aten.{op}(f32(3, 4), [0], False)" for op in WHOLE[13:17]],
    "aten.sum(f32(3)), aten.mean(f32(3)), aten.logsumexp(f32(3), [0])",
    calls=True,
)

test_errors = compare(
    raises("aten.sum(f32(2, 3), [2])", "out of range", meta=True),
    raises("aten.sum(f32(2, 3), [1, -1])", "more than once", meta=True),
    raises("aten.cumsum(f32(2, 3), 2)", "out of range", meta=True),
    raises("aten.mean(i32(2))", "dtype=", meta=True),
    raises("aten.amax(f32(2, 0), [1])", "size 0", meta=True),
    raises("aten.amax(f32(2), [0], out=f64())", "out to be float32"),
    raises("aten.sum(f32(2), [0], dtype=torch.float64, out=f32())", "out to be float64"),
    raises("aten.linalg_vector_norm(f64(2), dtype=torch.float32)", "narrow"),
)
