"""Distinct values, histograms and quantiles."""

from . import DTYPES, compare, raises

BOTH = "return_inverse=True, return_counts=True"

test_unique = compare(
    [f"torch.unique(make({dtype}, 3, 7), {BOTH})" for dtype in DTYPES],
    "x = i64(20); x.unique(), x.unique(return_counts=True), aten._unique(x, True, True)",
    f"torch.unique(T(3), {BOTH}), torch.unique(i64(0, 2), {BOTH}), T([nan, 1, nan, 1]).unique()",
    [f"torch.unique(i64(6, 5, 2, low=0, high=2), dim={dim}, {BOTH})" for dim in (0, 1, -1)],
    "torch.unique(f32(0, 3), dim=0), i8(9, 2, low=0, high=2).t().unique(dim=1)",
    f"x = i64(4, 5, low=0, high=2); x.unique_consecutive(), torch.unique_consecutive(x, {BOTH})",
    f"torch.unique_consecutive(i64(9, 2, low=0, high=2), dim=0, {BOTH})",
    raises("torch.unique(f32(2, 0), dim=0)", "empty"),
    raises("torch.unique(f32(2), dim=1)", "out of range"),
    meta=False,
    tol=0,
)

test_bincount = compare(
    "x = i64(30, low=0); x.bincount(), x.int().bincount(minlength=14), u8(5).bincount()",
    "x = i64(30, low=0); x.bincount(f32(30)), x.bincount(f64(30)), torch.bincount(x, i32(30))",
    "i64(0).bincount(), i64(0).bincount(minlength=2), i64(0).bincount(f32(0), 2)",
    raises("T([1, -1]).bincount()", "-1"),
    raises("i64(2, 2, low=0).bincount()", "1-D"),
    raises("f32(2).bincount()", "integers"),
    raises("T([1, 2]).bincount(f32(3))", "weights"),
    meta=False,
)

test_histc = compare(
    "f32(200).histc(), f32(9, 9).t().histc(7, -1, 1.5), f64(50).histc(5), f16(50).histc(4, -2, 2)",
    [f"i64(500, low=0, high={n}).float().histc({n}, 0, {n} - 1)" for n in (1, 4, 60, 128)],
    "(torch.arange(101, device=device) / 100).histc(10, 0, 1), torch.arange(50.0).histc(49)",
    "T([2.0, 2.0]).histc(3), f32(0).histc(3), special(torch.float32).histc(4, -2, 2)",
    raises("f32(3).histc(0)", "bins"),
    raises("f32(3).histc(3, 2, 1)", "larger"),
    raises("T([1.0, inf]).histc(3)", "finite"),
    raises("T([1.0, nan]).histc(3)", "finite"),
    raises("i64(3).histc(3)", "int64"),
    tol=0,
)

test_quantile = compare(
    [
        f"torch.{name}(f32(3, 8), T([0.0, 0.3, 0.5, 1.0]), 1, interpolation='{how}')"
        for name in ("quantile", "nanquantile")
        for how in ("linear", "lower", "higher", "midpoint", "nearest")
    ],
    "x = f32(2, 3, 4); x.quantile(0.3), x.quantile(0.3, keepdim=True), x.quantile(0.9, 0, True)",
    "x = f64(2, 3, 4); x.quantile(T([0.2, 0.7], torch.double), -2)",
    "f64(2, 3).quantile(f64(2, low=0, high=1))",
    "f32(2, 3).quantile(T([0.5]), 0, True), f32().quantile(0.5, 0), f32(4).quantile(T(0.25))",
    "x = T([[1, nan, 3, 2], [nan] * 4, [4, 3, 2, 1]]); x.quantile(0.4, 1), x.nanquantile(0.4, 1)",
    raises("f32(3).quantile(1.5)", "0 to 1"),
    raises("f32(3).quantile(T([-0.1]))", "0 to 1"),
    raises("f32(0).quantile(0.5)", "empty"),
    raises("i64(3).quantile(0.5)", "int64"),
    raises("f32(3).quantile(0.5, interpolation='cubic')", "cubic"),
)

test_truth = compare(
    "x = T([True, False]); aten._is_all_true(x), aten._is_any_true(x)",
    "aten._is_all_true(b8(0)), aten._is_any_true(b8(0)), aten._is_all_true(T(True))",
    raises("aten._is_all_true(f32(2))", "bool"),
)
