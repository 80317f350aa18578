"""Convolution, pooling, resizing and sampling."""

from . import FLOATS, compare, raises, row

LAST = "f32(2, 7, 9, 12).permute(0, 3, 1, 2)"  # (2, 12, 7, 9) with channels last
IMAGES = ["f32(2, 12, 7, 9)", LAST, "f32(3, 7, 9)", "f32(0, 3, 7, 9)"]
CONV = "torch.conv2d(f32(1, 4, 5, 5), "

test_convolution = compare(
    [
        row(f"torch.conv2d(make({d}, 2, 3, 6, 7), make({d}, 5, 3, 3, 2), make({d}, 5))", tol=tol)
        for d, tol in zip(FLOATS, [1e-2, 1e-1, 1e-5, 1e-12], strict=True)
    ],
    [
        row(f"torch.conv2d({x}, f32({weight}), {rest})", strides=True)
        for x in IMAGES[:2]
        for weight, rest in [
            ("20, 12, 1, 1", "f32(20)"),
            ("20, 12, 1, 1", "None, 2, 1"),
            ("21, 4, 1, 1", "f32(21), 1, 0, 1, 3"),
            ("20, 12, 3, 3", "f32(20), 1, 1"),
            ("20, 12, 7, 7", "None, 2, 3"),
            ("5, 12, 2, 3", "f32(5), [2, 1], [4, 5], [3, 2]"),
            ("8, 6, 3, 3", "f32(8), 1, 1, 1, 2"),
            ("12, 1, 3, 3", "f32(12), 2, 2, 2, 12"),
            ("24, 1, 3, 3", "f32(24), 1, 1, 1, 12"),
        ]
    ],
    "torch.conv2d(f32(1, 70, 15, 14), f32(33, 70, 3, 3) / 9, None, 1, 1)",
    "torch.conv2d(f32(1, 4, 6, 12)[..., ::2], f32(3, 4, 2, 3).transpose(2, 3))",
    "torch.conv2d(f32(0, 4, 5, 5), f32(3, 4, 2, 2))",
    "torch.conv2d(T([[[[nan, 1, 1], [1, 1, 1], [1, 1, inf]]]]), f32(2, 1, 2, 2), None, 1, 1)",
    "torch.conv1d(f32(2, 1, 400), f32(17, 1, 10), None, 5)",
    "torch.conv1d(f32(2, 6, 20), f32(6, 1, 5), f32(6), 1, 2, 1, 6)",
    "torch.conv3d(f32(2, 3, 4, 5, 6), f32(4, 3, 3, 2, 3), f32(4), [1, 2, 1], [2, 1, 0], [2, 1, 1])",
    "torch.conv_transpose1d(f32(2, 4, 200), f32(4, 3, 8), f32(3), 4, 2)",
    "torch.conv_transpose2d(f32(4, 5, 6), f32(4, 3, 3, 2), f32(6), [2, 3], 1, [1, 2], 2, [2, 1])",
    "torch.conv_transpose3d(f32(2, 3, 4, 2), f32(2, 3, 2, 2, 2), None, 2)",
    tol=3e-5,
)

test_convolution_makes_the_same_calls = compare(
    "torch.conv1d(f32(1, 2, 5), f32(3, 2, 2))",
    "torch.conv2d(f32(2, 5, 5), f32(3, 2, 2, 2))",
    "torch.conv1d(f32(1, 2, 5), f32(3, 2, 3), None, 1, 'same', 2)",
    "torch.conv2d(f32(1, 2, 5, 5), f32(3, 2, 2, 3), None, 1, 'same')",
    "torch.conv3d(f32(1, 2, 3, 3, 3), f32(3, 2, 2, 2, 2), None, 1, 'valid')",
    "torch.conv_transpose2d(f32(1, 2, 5, 5), f32(2, 2, 3, 3))",
    calls=True,
)

test_convolution_errors = compare(
    raises(CONV + "f32(3, 3, 2, 2))", "needs 3 input channels", meta=True),
    raises(CONV + "f32(3, 4, 6, 2))", "larger than", meta=True),
    raises(CONV + "f32(3, 4, 2))", "both"),
    raises(CONV + "f32(3, 4, 0, 2))", "empty"),
    raises(CONV + "f64(3, 4, 2, 2))", "dtype"),
    raises(CONV + "f32(3, 4, 2, 2), f32(4))", "bias"),
    raises(CONV + "f32(3, 4, 2, 2), None, 0)", "stride"),
    raises(CONV + "f32(3, 4, 2, 2), None, [1, 1, 1])", "stride"),
    raises(CONV + "f32(3, 4, 2, 2), None, 1, -1)", "padding"),
    raises(CONV + "f32(3, 4, 2, 2), None, 1, 2**62)", "padding"),
    raises(CONV + "f32(3, 2, 2, 2), None, 1, 0, 1, 2)", "2 groups"),
    raises(CONV + "f32(3, 4, 2, 2), None, 1, 0, 1, 0)", "0 groups"),
    raises("torch.conv2d(f32(1, 4, 5, 5), f32(3, 4, 2, 2), None, 2, 'same')", "stride"),
    raises("torch.conv2d(f32(1, 4, 5, 5), f32(3, 4, 2, 2), None, 1, 'full')", "full"),
    raises("torch.conv_transpose1d(f32(1, 2, 3), f32(2, 2, 2), None, 1, 0, 1)", "output_padding"),
    raises("torch.conv_transpose1d(f32(1, 2, 3), f32(2, 2, 2), None, 1, 5)", "no output"),
)

test_pooling = compare(
    [
        row(f"aten.{op}({x}, {arguments})", strides="0," not in x)
        for x in IMAGES
        for op, arguments in [
            ("max_pool2d", "3, 2, 1"),
            ("max_pool2d_with_indices", "[2, 3], [], [1, 0], [2, 1], True"),
            ("avg_pool2d", "3, 2, 1, True"),
            ("avg_pool2d", "[2, 4], 3, 1, True, False"),
            ("avg_pool2d", "2, [], 0, False, True, 3"),
            ("adaptive_avg_pool2d", "[3, 11]"),
            ("adaptive_max_pool2d", "[4, 2]"),
        ]
    ],
    [f"aten.max_pool2d_with_indices(make({d}, 2, 4, 5), 2)" for d in [*FLOATS, "torch.int8"]],
    [f"aten.avg_pool2d(make({d}, 2, 4, 5), 2)" for d in FLOATS],
    "aten.max_pool2d_with_indices(T([[[nan, 1, -inf, -inf, 2, 2]] * 2]), 2)",
    "aten.adaptive_avg_pool2d(f32(2, 3, 4), [0, 2])",
    "aten.max_pool3d_with_indices(f32(2, 3, 4, 5, 6), [2, 3, 2], [1, 2, 3], 1, 1, True)",
    "aten.avg_pool3d(f32(3, 4, 5, 6), 3, 2, 1, True)",
    "aten.adaptive_max_pool3d(f32(2, 3, 4, 5, 6), [3, 2, 4])",
    raises("aten.max_pool2d(f32(4, 4), 2)", "3-D", meta=True),
    raises("aten.max_pool2d(f32(1, 4, 4), 5)", "larger than", meta=True),
    raises("aten.max_pool2d(f32(1, 4, 4), 2, 1, 2)", "half"),
    raises("aten.max_pool2d(f32(1, 0, 4), 1)", "empty"),
    raises("aten.avg_pool2d(f32(1, 4, 4), 0)", "kernel size"),
    raises("aten.avg_pool2d(f32(1, 4, 4), 2, 2, 0, False, True, 0)", "divisor"),
    raises("aten.adaptive_avg_pool2d(f32(1, 4, 4), [-1, 2])", "output_size"),
)

test_pooling_makes_the_same_calls = compare(
    "aten.max_pool1d(f32(2, 3, 9), 3, 2, 1)",
    "aten.max_pool1d_with_indices(f32(3, 9), 2, [], 0, 2, True)",
    "aten.avg_pool1d(f32(2, 3, 9), 4, 3, 2, True, False)",
    "aten.adaptive_avg_pool1d(f32(2, 3, 9), 4)",
    "aten.adaptive_max_pool1d(f32(2, 3, 9), 4)",
    "aten.max_pool2d(f32(2, 4, 4), 2)",
    "aten.max_pool3d(f32(2, 4, 4, 4), 2)",
    "aten.adaptive_avg_pool2d(f32(2, 3, 4, 4), [1, 1])",
    "aten.adaptive_avg_pool3d(f32(2, 3, 4, 4), [1, 1, 1])",
    "aten.adaptive_avg_pool3d(f32(2, 3, 4, 4), [2, 3, 1])",
    calls=True,
)

RESIZES = [
    *[(f"upsample_nearest{rank}d", rank, "") for rank in (1, 2, 3)],
    *[(f"_upsample_nearest_exact{rank}d", rank, "") for rank in (1, 2, 3)],
    *[
        (f"upsample_{name}{rank}d", rank, f"{align}, ")
        for name, rank in [("linear", 1), ("bilinear", 2), ("trilinear", 3), ("bicubic", 2)]
        for align in (False, True)
    ],
    *[(f"_upsample_{name}2d_aa", 2, "False, ") for name in ("bilinear", "bicubic")],
]

test_resizing = compare(
    [
        row(f"aten.{op}.vec(f32(2, 3, *{[5, 6, 7][:rank]}), {size}, {align}{factors})", calls=True)
        for op, rank, align in RESIZES
        for size, factors in [([11, 4, 1][:rank], None), (None, [1.7, 0.6, 2.0][:rank])]
    ],
    f"aten.upsample_bilinear2d({LAST}, [7, 20], False)",
    row("aten.upsample_bicubic2d(f16(1, 2, 3, 3), [5, 3], False)", tol=4e-3),
    "aten._upsample_bicubic2d_aa(f64(1, 2, 37, 37), [5, 16], True)",
    "aten.upsample_bilinear2d(f64(0, 2, 3, 3), [5, 3], False)",
    [
        f"aten.upsample_nearest2d.vec(f32(1, 1, {height}, 9), None, [1.0, {factor}])"
        for height in (2, 130)
        for factor in (1.1, 2.1)
    ],
    "aten.upsample_nearest2d(u8(1, 2, 3, 3), [6, 4])",
    "x = f32(1, 2, 3, 3); aten.upsample_nearest2d(x, [3, 3]).zero_(); x",
    raises("aten.upsample_nearest2d(f32(1, 1, 2, 2), [2**31 - 1] * 2)", "too large"),
    raises("aten.upsample_nearest2d(f32(2, 3, 3), [6, 4])", "4-D"),
    raises("aten.upsample_nearest2d(f32(1, 2, 3, 3), [0, 4])", "output_size"),
    raises("aten.upsample_nearest2d.vec(f32(1, 2, 3, 3), None, None)", "exactly one"),
    raises("aten.upsample_nearest2d.vec(f32(1, 2, 3, 3), None, [2.0])", "2 values"),
    raises("aten.upsample_nearest2d.vec(f32(1, 2, 3, 3), None, [nan, 1.0])", "scale factor"),
)

test_grid_sampler = compare(
    [
        f"aten.grid_sampler_2d({LAST}, f32(2, 4, 5, 2, low=-3, high=3), {mode}, {padding}, {align})"
        for mode in range(3)
        for padding in range(3)
        for align in (False, True)
    ],
    row("aten.grid_sampler(f64(1, 2, 1, 1), f64(1, 2, 2, 2), 0, 2, True)", calls=True),
    "aten.grid_sampler_2d(f32(1, 1, 3, 3), T([[[[1e30, 0], [0, -1e30]]]]), 0, 1, False)",
    [
        row(
            f"aten.grid_sampler_2d(f32(1, 1, 3, 3), T([[[[nan, inf]]]]), {m}, {m}, False)",
            values=False,
        )
        for m in range(3)
    ],
    raises("aten.grid_sampler_2d(f32(1, 1, 3, 3), f32(2, 1, 1, 2), 0, 0, False)", "grid of"),
    raises("aten.grid_sampler_2d(f32(1, 1, 3, 3), f32(1, 1, 1, 3), 0, 0, False)", "grid of"),
    tol=3e-5,
)

test_patches = compare(
    [f"aten.im2col({x}, [2, 3], [2, 1], [1, 2], [1, 2])" for x in IMAGES],
    "aten.col2im(f32(2, 12, 42), [7, 9], [2, 3], [2, 1], [1, 2], [1, 2])",
    "aten.col2im(f16(8, 4), [4, 4], [2, 2], [1, 1], [0, 0], [2, 2])",
    [f"aten.pixel_shuffle({x}, 2)" for x in [LAST, "i64(2, 1, 8, 2, 3)", "f32(0, 4, 2, 2)"]],
    "aten.pixel_unshuffle(f32(2, 6, 9), 3)",
    raises("aten.im2col(f32(1, 2, 2), [3, 3], [1, 1], [0, 0], [1, 1])", "larger than"),
    raises("aten.col2im(f32(8, 5), [4, 4], [2, 2], [1, 1], [0, 0], [2, 2])", r"x 4, 4\)"),
    raises("aten.pixel_shuffle(f32(3, 2, 2), 2)", "multiple of 4"),
    raises("aten.pixel_unshuffle(f32(3, 2, 2), 0)", "factor"),
)
