"""Views have PyTorch's shapes, strides and offsets, and their composites make its inner calls."""

from . import compare, raises, row

# Tensors of shape (4, 1, 6) in every kind of layout.
LAYOUTS = [
    "f32(4, 1, 6)",
    "aten.permute(f32(6, 4, 1), [1, 2, 0])",
    "aten.slice(f32(4, 1, 14), 2, 2, 14, 2)",
    "aten.slice(f32(4, 1, 8), 2, 1, 7)",
    "aten.expand(f32(6), [4, 1, 6])",
]


def views(inputs, *calls, **options):
    """Each call on each input. The offset is compared too."""
    return [
        row(f"x = {x}; y = aten.{call}; y, aten.sym_storage_offset(y)", **options)
        for call in calls
        for x in inputs
    ]


def pieces(inputs, *calls):
    return [f"x = {x}; aten.{call}" for call in calls for x in inputs]


test_reshaping = compare(
    views(
        LAYOUTS,
        *("view(x, [24])", "view(x, [2, 2, -1])", "view(x, [1, 4, 3, 2, 1])", "view(x, [6, 4])"),
        *("_unsafe_view(x, [4, 6])", "view_as(x, f32(4, 2, 3))", "unflatten(x, -1, [2, -1])"),
        may_raise=True,
    ),
    views(
        LAYOUTS,
        *("reshape(x, [-1])", "reshape(x, [2, 2, 6])", "reshape_as(x, f32(3, 8))", "ravel(x)"),
        *(
            "flatten(x)",
            "flatten(x, 1)",
            "flatten(x, -2, 1)",
            "unsqueeze(x, 0)",
            "unsqueeze(x, -1)",
        ),
        *("squeeze(x)", "squeeze(x, 0)", "squeeze(x, -2)", "squeeze(x, [1, 2])", "squeeze(x, [])"),
    ),
    views(
        ["f32()"],
        *("view(x, [1, 1])", "view(x, [])", "reshape(x, [-1])", "flatten(x)", "squeeze(x, -1)"),
        *("unsqueeze(x, -1)", "squeeze(x, [0])", "atleast_1d(x)", "atleast_2d(x)"),
    ),
    views(["f32(2, 0, 3)"], "view(x, [0, 5])", "reshape(x, [3, -1])", "flatten(x, 1)"),
    "aten.atleast_1d([f32(), f32(2)]), aten.atleast_2d([f32(), f32(2), f32(2, 2)])",
    strides=True,
    calls=True,
)

test_viewing_as_another_dtype = compare(
    views(["i32(2, 4)", "aten.slice(i32(3, 6), 1, 2)"], "view(x, torch.uint8)"),
    views(["i32(2, 4)", "aten.slice(i32(3, 6), 1, 2)"], "view(x, torch.int64)"),
    views(["f32()", "aten.t(f32(2, 3))"], "view(x, torch.int32)"),
    raises("aten.view(i32(2, 3), torch.int64)", "divisible by 2, got 3"),
    raises("aten.view(aten.slice(i32(5), 0, 1), torch.int64)", "storage offset"),
    raises("aten.view(aten.t(i32(2, 4)), torch.int8)", "stride 1"),
    raises("aten.view(i32(), torch.int8)"),
    strides=True,
)

test_rearranging = compare(
    views(
        LAYOUTS,
        *("expand(x, [2, 1, -1, 5, 6])", "expand(x, [1, 4, 0, -1])", "broadcast_to(x, [4, 2, 6])"),
        *("expand_as(x, f32(4, 3, 6))", "permute(x, [2, 0, -2])", "transpose(x, 0, -1)", "mT(x)"),
        *("transpose(x, 1, 1)", "swapaxes(x, 0, 1)", "swapdims(x, 2, 1)", "numpy_T(x)"),
        *("movedim(x, 0, -1)", "movedim(x, [2, 0], [0, 1])"),
        *("moveaxis(x, 2, 0)", "moveaxis(x, [1], [2])"),
    ),
    views(["f32()", "f32(3)", "f32(2, 3)", "f32(0, 3)"], "t(x)", "movedim(x, 0, -1)"),
    views(["f32()"], "expand(x, [1, 2])", "permute(x, [])", "transpose(x, 0, -1)", "mT(x)"),
    "aten.broadcast_tensors([f32(3), i64(2, 1), b8(), f32(2, 3)])",
    "aten.broadcast_tensors([])",
    strides=True,
    calls=True,
)

test_slicing = compare(
    views(
        LAYOUTS[:3],
        *("select(x, 0, -1)", "select(x, -1, 2)", "slice(x)", "slice(x, 2, 1, 2**63 - 1, 2)"),
        *("slice(x, 0, -3, -1)", "slice(x, 0, 3, 1)", "slice(x, -1, -99, 99, 4)", "slice(x, 0, 9)"),
        *("narrow(x, 2, -4, 3)", "narrow(x, 0, 4, 0)", "diagonal(x, 1, 0, 2)", "diagonal(x)"),
        *("diagonal(x, -2, -1, 0)", "diagonal(x, 9, 0, 2)", "diagonal_copy(x, -1, 0, 2)"),
        *("unfold(x, 2, 3, 2)", "unfold(x, 0, 0, 1)", "as_strided(x, [2, 2], [1, 2])"),
        *("as_strided(x, [3], [0], 5)", "alias(x)", "lift_fresh(x)", "lift_fresh_copy(x)"),
    ),
    views(LAYOUTS[:3], "detach(x)", "detach_(f32(2))", calls=False),
    views(["f32()"], "unfold(x, 0, 1, 1)"),
    views(["f32(6)"], "narrow(x, 0, T(2), 3)", meta=False),
    strides=True,
    calls=True,
)

test_splitting = compare(
    pieces(
        LAYOUTS[:3],
        *("split(x, 4, -1)", "split(x, 9)", "split(x, [1, 0, 3])", "chunk(x, 3)", "chunk(x, 4, 2)"),
        *("split_with_sizes(x, [2, 4], 2)", "tensor_split(x, 4, 2)", "tensor_split(x, 6)"),
        *("tensor_split(x, [4, 1, -1], -1)", "unbind(x)", "unbind(x, 1)"),
    ),
    pieces(["f32(0, 2)"], "split(x, 0)", "split(x, 3)", "chunk(x, 2)", "unbind(x)"),
    row("aten.tensor_split(f32(7), T(3))", meta=False),
    row("aten.tensor_split(f32(7), T([2, 5]))", meta=False, calls=False),  # PyTorch unbinds twice.
    strides=True,
    calls=True,
)

test_metadata = compare(
    [
        f"x = {x}; aten.sym_size(x, -1), aten.sym_stride(x, 0), aten.sym_numel(x), "
        "aten.sym_is_contiguous(x), aten.sym_is_contiguous(x, torch.channels_last)"
        for x in [*LAYOUTS, "aten.permute(f32(2, 3, 4, 5), [0, 3, 1, 2])"]
    ],
    "aten._assert_tensor_metadata(f32(2, 3), [2, 3], [3, 1], torch.float32, device=device)",
    "aten._assert_scalar(True, 'no'), aten._assert_async(T([1])), aten._assert_async(T(2.0), 'no')",
    "aten.sym_constrain_range(3, min=3, max=3), aten.sym_constrain_range_for_size(0)",
    raises("aten._assert_tensor_metadata(f32(2, 3), [3, 2])", r"shape \(3, 2\), got \(2, 3\)"),
    raises("aten._assert_tensor_metadata(f32(2, 3), None, [1, 2])", "strides"),
    raises("aten._assert_tensor_metadata(f32(2), dtype=torch.int8)", "dtype int8, got float32"),
    raises("aten._assert_tensor_metadata(f32(2), device='meta')", "device meta, got cpu"),
    raises("aten._assert_scalar(0, 'u0 >= 2')", "u0 >= 2"),
    raises("aten._assert_async(T(False), 'too long')", "too long"),
    raises("aten._assert_async(T([True, True]))", "neither true nor false"),
    raises("aten.sym_constrain_range(4, max=3)", "at most 3, got 4"),
    raises("aten.sym_constrain_range_for_size(-1)", "at least 0, got -1"),
)

test_views_refuse_what_pytorch_refuses = compare(
    raises(f"x = f32(2, 3); aten.{call}", match, meta=True)
    for call, match in {
        "view(x, [4])": "invalid for a tensor with 6 elements",
        "view(x, [-1, -1])": "only one dimension",
        "view(x, [-2, 3])": "negative",
        "view(f32(0), [0, -1])": "ambiguous",
        "view(aten.t(x), [6])": "use reshape",
        "flatten(x, 1, 0)": "comes after",
        "unflatten(x, 1, [2, 2])": "invalid",
        "unflatten(x, 1, [])": "empty",
        "squeeze(x, 2)": "out of range",
        "squeeze(x, [0, -2])": "more than once",
        "unsqueeze(x, 3)": "out of range",
        "expand(x, [3])": "fewer dimensions",
        "expand(x, [4, 3])": "2 cannot become 4",
        "expand(x, [-1, 2, 3])": "cannot become -1",
        "broadcast_tensors([x, f32(2)])": "3 != 2",
        "permute(x, [0])": "each of the 2 dimensions",
        "permute(x, [0, 0])": "more than once",
        "transpose(x, 0, 2)": "out of range",
        "t(f32(1, 1, 1))": "at most 2",
        "mT(f32(3))": "matrix",
        "movedim(x, [0, 1], [1])": "same length",
        "select(x, 1, 3)": "index 3 is out of range",
        "select(f32(), 0, 0)": "0-d",
        "slice(f32())": "0-d",
        "slice(x, 0, 0, 1, -1)": "positive",
        "narrow(x, 1, 2, 2)": "exceeds",
        "narrow(x, 1, 4, 0)": "out of range",
        "diagonal(x, 0, 1, -1)": "must differ",
        "unfold(x, 1, 4, 1)": "does not fit",
        "as_strided(x, [7], [1])": "storage has 24",
        "as_strided(x, [2], [-1], 1)": "negative",
        "split(x, 0)": "positive",
        "split_with_sizes(x, [1, 1], 1)": "add up to 3",
        "split_with_sizes(x, [3, -1])": "negative",
        "chunk(x, 0)": "positive",
        "tensor_split(x, 0)": "positive",
        "unbind(f32())": "out of range",
    }.items()
)
