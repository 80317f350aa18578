"""Reading and writing by index, sorting and searching."""

from . import DTYPES, FLOATS, INTS, compare, raises, row

# Tensors of shape (3, 4, 5).
LAYOUTS = [
    "f32(3, 4, 5)",
    "aten.permute(i16(5, 3, 4), [1, 2, 0])",
    "aten.slice(f64(3, 4, 11), 2, 1, 11, 2)",
]
SUBSCRIPTS = [
    "[T([2, -3, 2])]",
    "[None, T([[0, 3], [1, 1]])]",
    "[None, None, T(4)]",
    "[T([[0], [2]]), T([1, -1, 0], torch.int32)]",
    "[None, T([1, 2]), T([4, 0])]",
    "[T([1, 2]), None, T([4, 0])]",
    "[T(1), T(2), T(3)]",
]
MASKS = [
    "[b8(3)]",
    "[None, b8(4, 5)]",
    "[b8(3, 4, 5)]",
    "[T([True, False, True]), None, T([1, 0])]",
]
REDUCTIONS = ["sum", "prod", "mean", "amax", "amin"]


def below(size, *shape):
    return f"make(torch.int64, *{shape}, low=0, high={size})"


test_index = compare(
    [f"aten.index({x}, {indices})" for x in LAYOUTS for indices in SUBSCRIPTS],
    [row(f"aten.index({x}, {indices})", meta=False) for x in LAYOUTS for indices in MASKS],
    [f"aten.index(make({dtype}, 3, 2), [T([2, 0])])" for dtype in DTYPES],
    row("aten.index(f32(3), [T([1, 0, 2], torch.uint8)])", meta=False),
    "aten._unsafe_index(f32(3, 2), [None, T([1])])",
    row("aten.index(f32(3, 0), [T([1, 1])]), aten.index(f32(3, 2), [None, i64(0)])", strides=False),
    raises("aten.index(f32(3), [T([3])])", "index 3 is out of bounds for dimension 0 with size 3"),
    raises("aten.index(f32(2, 3), [None, T([-4])])", "index -4 .* dimension 1"),
    raises("aten.index(f32(0), [T([0])])", "size 0"),
    raises("aten.index(f32(3), [T([0]), T([0])])", "too many indices"),
    raises("aten.index(f32(3), [T([0.0])])", "got float32"),
    raises("aten.index(f32(3), [b8(4)])", "mask"),
    raises("aten.index(f32(3, 3), [T([0, 1]), T([0, 1, 2])])", "2 != 3"),
    strides=True,
    tol=0,
)

test_index_put = compare(
    [
        row(
            f"x = {x}; i = {indices}; v = make(x.dtype, *aten.index(x, i).shape); "
            f"aten.index_put(x, i, v, True), aten.index_put_(x, i, make(x.dtype)), x",
            meta=indices not in MASKS,
        )
        for x in LAYOUTS
        for indices in SUBSCRIPTS + MASKS
    ],
    [f"aten.index_put(special({d}), [T([0, 0, 5])], make({d}, 3), True)" for d in DTYPES],
    "aten.index_put(f32(3, 4), [T([2, 0])], f32(4))",
    row("aten.index_put(f32(3, 4), [b8(3, 4)], T(7))", meta=False),
    raises("aten.index_put(f32(3), [T([3])], f32(1))", "out of bounds"),
    raises("aten.index_put(f32(3), [T([0, 1])], f32(3))", "broadcast"),
    raises("aten.index_put(f32(3), [T([0])], f64(1))", "dtype float32, got float64"),
)

test_masks = compare(
    [f"aten.nonzero(special({dtype}))" for dtype in DTYPES],
    [
        f"aten.nonzero({x})"
        for x in ("b8(3, 4, 2)", "aten.t(i8(3, 4))", "T(1)", "T(0)", "f32(0, 2)")
    ],
    row(
        "aten.argwhere(b8(3, 2)), aten.nonzero_numpy(b8(3, 2)), aten.nonzero_numpy(T(1))",
        calls=True,
    ),
    [f"aten.masked_select({x}, b8(4, 1))" for x in LAYOUTS],
    "aten.masked_select(f32(3), b8(2, 3)), aten.masked_select(f32(), T(True))",
    [
        row(f"x = {x}; aten.masked_scatter_(x, b8(4, 5), aten.t(make(x.dtype, 9, 7)))", meta=True)
        for x in LAYOUTS
    ],
    row("aten.masked_scatter(f32(3), b8(2, 3), f32(6))", meta=True),
    raises("aten.masked_select(f32(3), i64(3))", "bool"),
    raises("aten.masked_scatter(f32(2), T([True, True]), f32(1))", "the source has 1"),
    meta=False,
    tol=0,
)

test_gathering = compare(
    [f"aten.index_select({x}, {dim}, T([2, 0, 2]))" for x in LAYOUTS for dim in (0, 1, -1)],
    [f"aten.gather({x}, {dim}, {below(3, 2, 4, 3)})" for x in LAYOUTS for dim in (0, 1, -1)],
    [f"aten.take({x}, T([[0, 59], [-1, 17]]))" for x in LAYOUTS],
    [f"aten.embedding(make({dtype}, 5, 3), {below(5, 2, 4)})" for dtype in DTYPES],
    [
        f"aten.embedding(aten.t(f32(3, 5)), {i})"
        for i in ("T(4)", "T([1], torch.int32)", "i64(0, 2)")
    ],
    "aten.index_select(f32(), 0, T([0])), aten.index_select(f32(3, 2), 0, T(1))",
    "aten.index_select(f32(3, 2), 1, i64(0)), aten.gather(f32(2, 3), 0, i64(0, 3))",
    "aten.gather(f32(), 0, T([0, 0])), aten.gather(f32(3), 0, T(2))",
    "aten.gather(f32(2, 3), 1, aten.expand(T([2, 0, 1, 1]), [2, 4]))",
    "aten.take_along_dim(f32(3, 4), T([[3, -1, 0]]), 1), aten.take_along_dim(f32(3, 4), T([[11]]))",
    "aten.one_hot(T([[0, 2], [1, 1]]), 4), aten.one_hot(i64(0), 2)",
    row("aten.one_hot(T([0, 3]))", meta=False),
    raises("aten.embedding(f32(5, 3), T([[5]]))", "index 5 is out of bounds"),
    raises("aten.embedding(f32(5, 3), T([-1]))", "index -1 is out of bounds"),
    raises("aten.embedding(f32(5, 3), T([1.0]))", "got float32"),
    raises("aten.embedding(f32(5), T([1]))", "matrix"),
    raises("aten.index_select(f32(5), 0, T([[1]]))", "vector"),
    raises("aten.gather(f32(2, 3), 1, T([[3]]))", "index 3 is out of bounds"),
    raises("aten.gather(f32(2, 3), 1, T([0]))", "as many dimensions"),
    raises("aten.gather(f32(2, 3), 1, T([[0], [0], [0]]))", "larger"),
    raises("aten.take(f32(2, 3), T([6]))", "out of bounds"),
    raises("aten.one_hot(T([2]), 2)", "class 2 is out of range"),
    raises("aten.one_hot(T([-1]))", "class -1"),
    strides=True,
    calls=True,
    tol=0,
)

test_scattering = compare(
    [
        f"x = {x}; i = {below(3, 2, 4, 3)}; s = make(x.dtype, 3, 5, 4); "
        f"aten.{name}(x, {dim}, i, {rest}), aten.{name}_(x, {dim}, i, {rest}), x"
        for name, rest in [
            *(("scatter", "s"), ("scatter", "3"), ("scatter", "s, reduce='multiply'")),
            *(
                ("scatter", "2, reduce='add'"),
                ("scatter_add", "s"),
                ("scatter_reduce", "s, 'amin'"),
            ),
        ]
        for x, dim in zip(LAYOUTS, (0, 1, -1), strict=True)
    ],
    [
        row(
            f"aten.scatter_reduce(make({dtype}, 6), 0, {below(5, 12)}, make({dtype}, 12), "
            f"'{reduce}', include_self={include})",
            tol=2e-2 if "16" in dtype else None,
            may_raise=True,
        )
        for dtype in ("torch.bool", "torch.uint8", "torch.int64", *FLOATS[1:3])
        for reduce in REDUCTIONS
        for include in (True, False)
    ],
    "aten.scatter_reduce(f32(3), 0, T([0, 0, 1]), T([nan, 1, -inf]), 'amax', include_self=False)",
    "aten.scatter(f32(), 0, T(0), f32()), aten.scatter(f32(2), 0, i64(0), f32(0))",
    raises("aten.scatter(f32(3), 0, T([3]), 1.0)", "index 3 is out of bounds"),
    raises("aten.scatter(f32(3), 0, T([0, 1]), f32(1))", "does not cover"),
    raises("aten.scatter(f32(3), 0, T([0]), i64(1))", "dtype float32, got int64"),
    raises("aten.scatter(i8(3), 0, T([0]), 300)", "overflow"),
    raises("aten.scatter_reduce(f32(3), 0, T([0]), f32(1), 'median')", "got 'median'"),
    raises("aten.scatter_(aten.expand(f32(1), [3]), 0, T([0]), 1.0)", "single memory location"),
)

test_writing_slices = compare(
    [
        f"x = {x}; i = T({index}); s = aten.index_select(make(x.dtype, 3, 4, 5), {dim}, i); "
        f"aten.{name}(x, {dim}, i, {rest}), aten.{name}_(x, {dim}, i, {rest}), x"
        for name, index, rest in [
            *(("index_add", [2, 0, 2], "s"), ("index_add", [1], "s, alpha=-2")),
            *(("index_copy", [2, 0], "s"), ("index_fill", [1], "7")),
            ("index_fill", [0, 2], "make(x.dtype)"),
        ]
        for x, dim in zip(LAYOUTS, (0, 1, -1), strict=True)
    ],
    "aten.index_fill(f32(3), 0, T(-1), 1.0), aten.index_add(f32(), 0, T([0]), f32())",
    raises("aten.index_add(f32(3), 0, T([3]), f32(1))", "out of bounds"),
    raises("aten.index_add(f32(3, 2), 0, T([1]), f32(1, 3))", r"source of shape \(1, 2\)"),
    "x = f32(2, 3, 5, 4); x.index_copy_(2, T([3]), f32(2, 3, 1, 4))",
    "i16(3, 4).index_copy_(-1, T([3]), i16(3, 1)), b8(3).index_copy_(0, T([0]), b8(1))",
    raises("aten.index_copy(f32(3), 0, T([3]), f32(1))", "out of bounds"),
    raises("aten.index_fill(f32(3), 0, T([-4]), 1.0)", "out of bounds"),
)

test_sorting = compare(
    [
        f"aten.sort(special({dtype}), stable=True, descending={descending})"
        for dtype in DTYPES
        for descending in (False, True)
    ],
    [f"aten.sort({x}, {dim})" for x in LAYOUTS for dim in (0, 1, -1)],
    [f"aten.topk({x}, 2, {dim}, {dim == 0})" for x in LAYOUTS[::2] for dim in (0, 1, -1)],
    [f"aten.topk(special({dtype}), 3)[0]" for dtype in INTS + FLOATS],
    "aten.sort(f32()), aten.sort(f32(0, 2)), aten.topk(f32(), 1), aten.topk(f32(2, 3), 0)",
    "aten.topk(f32(2, 5000), 40), aten.sort(i8(3000), stable=True)",
    "aten.argsort(f32(3, 4), 0, True), aten.argsort(b8(20), stable=True)",
    raises("aten.topk(f32(3), 4)", "k = 4 is out of range"),
    raises("aten.sort(f32(3), 1)", "out of range"),
    strides=True,
    calls=True,
    tol=0,
)

test_searching = compare(
    [
        f"aten.bucketize(special({dtype}), T([-1, 0, 1, 1, 7]), right={right})"
        for dtype in INTS + FLOATS
        for right in (False, True)
    ],
    "aten.bucketize(0.5, T([0, 1]), out_int32=True), aten.bucketize(f32(2, 2), f32(0))",
    "aten.searchsorted(aten.sort(i64(2, 9))[0], aten.t(i64(4, 2)), side='right')",
    "x = f32(9); aten.searchsorted(x, f32(2, 3), sorter=aten.argsort(x))",
    "aten.searchsorted(T([1.0, 2.0, nan]), 1.5), aten.searchsorted(T([1.0]), f32(0))",
    [f"aten.isin(special({dtype}), T([0, 1, 7, nan]))" for dtype in INTS + FLOATS],
    "aten.isin(i64(4, 5), i32(3, 4), invert=True), aten.isin(i64(3), i64(0))",
    "aten.isin(T([1, 2]), 2), aten.isin(2.0, T([1, 2])), aten.isin(2.5, T([1, 2]))",
    raises("aten.bucketize(f32(2), f32(2, 2))", "vector"),
    raises("aten.searchsorted(f32(2, 3), f32(3, 3))", "all but the last"),
    raises("aten.searchsorted(f32(2), f32(2), side='middle')", "'middle'"),
    raises("aten.searchsorted(f32(2), f32(2), sorter=T([0, 2]))", "out of bounds"),
)

test_median = compare(
    "aten.median(f32(3, 4)), aten.median(f32(0)), aten.median(i64())",
    "aten.median(i64(4, 30), 1), aten.median(f32(4, 3), 0, True), aten.median(f32(), 0)",
    "aten.median(T([[1.0, nan, 3.0, nan], [4.0, 2.0, 2.0, 0.0]]), -1)",
    "x = f32(2, 3); x.median(1).indices, torch.median(x)",
    raises("aten.median(f32(2, 0), 1)", "empty"),
)
