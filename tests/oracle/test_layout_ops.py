"""Joining, repeating, padding and the other operators that only move elements."""

from . import DTYPES, compare, raises

# Tensors of shape (2, 3, 4, 5).
LAYOUTS = [
    "f32(2, 3, 4, 5)",
    "aten.permute(f64(2, 4, 5, 3), [0, 3, 1, 2])",
    "aten.slice(aten.transpose(f32(2, 3, 11, 4), 2, 3), 3, 1, 11, 2)",
]
AS_PYTORCH = {"strides": True, "calls": True, "tol": 0}


def on(inputs, *calls):
    return [f"x = {x}; aten.{call}" for call in calls for x in inputs]


test_joining = compare(
    [f"aten.cat([{x}, {y}], {d})" for x in LAYOUTS for y in LAYOUTS[:2] for d in (0, 1, -1)],
    [f"aten.cat([make({dtype}, 2, 9), make({dtype}, 2, 20)], 1)" for dtype in DTYPES],
    [f"aten.cat([make({dtype}, 2), i8(3), f16(0)])" for dtype in DTYPES],
    "aten.cat([f32(0), f32(2, 3), f32(2, 0), f32(2, 1)], 1), aten.cat([f32(0), i64(0)], 3)",
    "aten.cat([f32(0, 2), f32(0, 3)], 1), aten.concat([f32(2)]), aten.concatenate([f32(2)] * 2)",
    [f"aten.stack([aten.t(f32(2, 3)), i64(3, 2)], {dim})" for dim in (0, 1, -1)],
    "aten.stack([f32(), f32()]), aten.stack([f32(0), f32(0)]), aten.stack([f32(0), f32(0)], 1)",
    "aten.hstack([f32(), f32(2)]), aten.hstack([f32(2, 1), f32(2, 2)])",
    "aten.vstack([f32(2), f32(3, 2)])",
    "aten.diff(i64(3, 4)), aten.diff(f32(3, 4), 2, 0), aten.diff(f32(2), 5), aten.diff(f32(2), 0)",
    "aten.diff(b8(2, 3), 1, -1, b8(2, 1), b8(2, 2))",
    raises("aten.cat([])", "at least one"),
    raises("aten.cat([f32(), f32()])", "0-d"),
    raises("aten.cat([f32(2, 3), f32(2, 4)])", r"\(2, 3\) and \(2, 4\)"),
    raises("aten.cat([f32(2, 3), f32(3)])", "must match"),
    raises("aten.cat([f32(2)], 1)", "out of range"),
    raises("aten.stack([f32(2), f32(3)])", "equal"),
    **AS_PYTORCH,
)

test_repeating = compare(
    on(
        LAYOUTS,
        *("repeat(x, [2, 1, 2, 1, 3])", "repeat(x, [1, 0, 1, 1])", "tile(x, [2, 1])"),
        *("repeat_interleave(x, 2, 1)", "repeat_interleave(x, 3)", "flip(x, [0, -1])"),
        *("repeat_interleave(x, T([2, 0, 1]), 1, output_size=3)", "flip(x, [])"),
        *("repeat_interleave(x, T(2), -1, output_size=10)", "roll(x, [7], [])"),
        *("roll(x, [-1, 6], [1, -1])", "roll(x, [0], [0])"),
    ),
    on(["f32()", "i8(0)"], "repeat(x, [2])", "flip(x, [0])", "roll(x, [1])", "tile(x, [])"),
    [f"aten.flip(make({dtype}, 2, 3), [1])" for dtype in DTYPES],
    "aten.repeat_interleave(T([1, 0, 3], torch.int32), output_size=4)",
    "aten.meshgrid([f32(2), f32(), f32(3)]), aten.meshgrid([i8(2), i8(3)], indexing='xy')",
    raises("aten.repeat(f32(2, 2), [2])", "fewer dimensions"),
    raises("aten.repeat(f32(2), [-1])", "negative"),
    raises("aten.repeat_interleave(f32(2), T([1, -1]))", "negative"),
    raises("aten.repeat_interleave(f32(2), T([1, 1, 1]))", "1 or 2 repeats"),
    raises("aten.repeat_interleave(T([1, 1]), output_size=3)", "add up to 2"),
    raises("aten.flip(f32(2), [0, 0])", "more than once"),
    raises("aten.roll(f32(2, 2), [1, 1], [0])", "for each of dims"),
    raises("aten.meshgrid([f32(2), i64(2)])", "dtype"),
    **AS_PYTORCH,
)

test_regions = compare(
    [
        f"x = {x}; aten.{name}(x, {k}), aten.{name}_(x, {k}), x"
        for x, k in zip(LAYOUTS * 2, (0, 1, -2, 9, -9, 2**62), strict=True)
        for name in ("tril", "triu")
    ],
    [f"aten.triu(make({dtype}, 3, 3))" for dtype in DTYPES],
    on(
        LAYOUTS[:2],
        *(
            "select_scatter(x, f32(2, 4, 5), 1, -1)",
            "slice_scatter(x, i64(2, 3, 4, 2), 3, 1, 9, 2)",
        ),
        *("diagonal_scatter(x, f32(4, 5, 2), 1)", "diag_embed(x)", "diag_embed(x, -1, 3, 0)"),
    ),
    on(["f32(3)", "i8(3, 4)", "f32(0)"], "diag(x)", "diag(x, -2)"),
    "aten.tril(f32(0, 3))",
    raises("aten.tril(f32(3))", "at least 2 dimensions"),
    raises("aten.select_scatter(f32(2, 3), f32(2), 0, 0)", r"source of shape \(3"),
    raises("aten.diag(f32(2, 2, 2))", "vector or a matrix"),
    **AS_PYTORCH,
)

test_padding = compare(
    on(
        LAYOUTS,
        *("constant_pad_nd(x, [1, 2, 0, 1], 7)", "constant_pad_nd(x, [-1, 2, 1, -4])"),
        *("constant_pad_nd(x, [-1, -1])", "constant_pad_nd(x, [])", "pad(x, [0, 1] * 4)"),
    ),
    [
        f"aten.pad({x}, {pad}, '{mode}')"
        for mode in ("reflect", "replicate", "circular")
        for x, pad in [
            *(("f32(2, 5)", [4, 2]), ("i64(0, 2, 5)", [1, 1]), ("f64(1, 2, 5)", [-2, 2])),
            *((x, [2, 1, 0, 3]) for x in LAYOUTS),
            *(("f32(2, 3, 4, 5)", [1, 0, 2, -1, 2, 2]), ("f32(1, 2, 3, 4, 5)", [1] * 6)),
        ]
    ],
    "aten.replication_pad1d(f32(1, 2), [5, 5]), aten.constant_pad_nd(b8(0), [1, 1], True)",
    raises("aten.pad(f32(2), [1])", "pair"),
    raises("aten.pad(f32(2), [1, 1, 1, 1])", "pair"),
    raises("aten.pad(f32(2), [-2, -1])", "crops more"),
    raises("aten.pad(f32(1, 3), [3, 0], 'reflect')", "must be less"),
    raises("aten.pad(f32(1, 3), [4, 0], 'circular')", "more than once"),
    raises("aten.pad(f32(3), [1, 1], 'reflect')", "first one or two"),
    raises("aten.pad(f32(1, 3), [1, 1], 'reflect', 2.0)", "takes no value"),
    raises("aten.pad(f32(1, 3), [1, 1], 'mirror')", "got 'mirror'"),
    **AS_PYTORCH,
)
