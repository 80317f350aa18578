"""Copies, casts, fills, and reading a tensor as a number."""

from . import DTYPES, FLOATS, INTS, compare, raises, row

ALL = f"[{', '.join(DTYPES)}]"
LAYOUTS = [
    "f32()",
    "f32(0, 3)",
    "f32(70, 90).t()",
    "i8(2, 4, 5, 3).permute(0, 3, 1, 2)",
    "f64(6, 8).t()[::2, 1:]",
    "f16(3, 1).expand(2, 3, 4)",
]

test_casts = compare(
    [f"x = make({d}, 37, low=0); [aten.to(x, d) for d in {ALL}]" for d in DTYPES],
    [f"[aten.to(special({d}), d) for d in {ALL}]" for d in INTS],
    [f"[aten.to(special({d}), d) for d in [torch.bool, {', '.join(FLOATS)}]]" for d in FLOATS],
    "aten.to(f32(3000) * 1e-5, torch.float16), aten.to(f32(3000) * 4e4, torch.float16)",
    "aten.to(f32(40) * 50, torch.int8), aten.to(f64(40) * 50, torch.uint8)",
    "aten.type_as(f32(3), i16()), aten.to.other(f32(3), i16())",
    "aten.to.device(f32(3), torch.device(device), torch.int8)",
    "aten.to(f32(3), dtype=torch.int8, copy=True), aten.to(f32(3), device='meta').shape",
    tol=0,
)

test_memory_formats = compare(
    [
        f"x = {x}; aten.clone(x), aten.contiguous(x), aten._to_copy(x, dtype=torch.int32), "
        "aten.clone(x, memory_format=torch.contiguous_format)"
        for x in LAYOUTS
    ],
    "aten.contiguous(f32(2, 3, 4, 5), memory_format=torch.channels_last)",
    "aten.to(f32(2, 3, 4, 5), torch.float32, False, False, torch.channels_last)",
    strides=True,
)

test_copies_and_fills = compare(
    [f"x = {x}; aten.copy_(f64(2, *x.shape), x), aten.copy(i32(*x.shape), x)" for x in LAYOUTS],
    "x = f32(40, 60); aten.copy_(x.t()[::2], i16(40)), x",
    "x = f32(4); aten.copy_(x, x), aten.copy_(f32(2), 3)",
    [f"aten.fill_({x}, 3), aten.zero_({x}), aten.fill({x}, 2.5)" for x in LAYOUTS],
    [f"aten.fill_(make({d}, 3), 1.5), aten.fill_(make({d}, 3), T(2))" for d in DTYPES],
    "x = f32(5); aten.fill_(x, x[2]), aten.fill(x, i8())",
)

test_numbers = compare(
    [f"aten.item(make({d}, 1, 1)), aten.is_nonzero(make({d}))" for d in DTYPES],
    "aten._local_scalar_dense(f32(3)[1])",
    meta=False,
)

test_inner_calls = compare(
    "x = f32(2, 3); aten.contiguous(x), aten.contiguous(x.t())",
    "x = f32(3); aten.to(x, torch.float32), aten.to(x, torch.int8), aten.type_as(x, f64())",
    row("aten.item(f32(1)), aten.is_nonzero(f32(1))", meta=False),
    calls=True,
)

test_errors = compare(
    raises("aten.copy_(f32(3), f32(2, 3))", "broadcast shape", meta=True),
    raises("aten.copy_(f32(1).expand(3), f32(3))", "single memory location", meta=True),
    raises("x = f32(9); aten.copy_(x[1:], x[:-1])", "single memory location"),
    raises("aten.to(f32(3).to('meta'), device='cpu')", "meta"),
    raises("aten.fill_(i8(3), 300)", "overflow"),
    raises("aten.fill_(f32(3), f32(1))", "0-d"),
    raises("aten.item(f32(2))", "2 elements"),
    raises("aten.item(f32(1).to('meta'))", "meta"),
    raises("aten.is_nonzero(f32(0))", "ambiguous"),
    raises("aten.clone(f32(2), memory_format=torch.channels_last)"),
)
