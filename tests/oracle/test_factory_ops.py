"""Factories give PyTorch's dtypes, layouts and values. Random ones agree on all but the values."""

from . import DTYPES, FLOATS, INTS, compare, raises, row

LIKE = [
    "f32()",
    "i16(0, 3)",
    "aten.t(f64(2, 3))",
    "aten.slice(aten.permute(b8(4, 3, 2), [2, 0, 1]), 1, 0, 4, 2)",
    "aten.expand(f16(3), [2, 3])",
    "aten.permute(f32(2, 3, 4, 5), [0, 3, 1, 2])",
]
FORMATS = ["contiguous_format", "preserve_format", "channels_last", "channels_last_3d"]

test_empty = compare(
    [f"aten.empty({shape}, device=device)" for shape in ([], [0], [2, 0, 3], [2, 3])],
    [
        row(f"aten.empty({shape}, device=device, memory_format=torch.{name})", may_raise=True)
        for shape in ([2, 3, 4, 5], [2, 3, 1, 5, 2])
        for name in FORMATS
    ],
    "aten.empty_strided([2, 3], [1, 5], dtype=torch.int8, device=device)",
    "aten.empty_permuted([2, 3, 4], [2, 0, 1], device=device)",
    [f"aten.empty_like({x})" for x in LIKE],
    "aten.empty_like(f32(2, 3, 4, 5), dtype=torch.bool, memory_format=torch.channels_last)",
    "aten.empty_like(aten.t(f32(2, 3)), device='meta', memory_format=torch.contiguous_format)",
    "aten.new_empty(i8(2), [3, 1]), aten.new_empty_strided(i8(2), [2, 2], [1, 2])",
    raises("aten.empty([2, -1])", "negative"),
    raises("aten.empty([2**40, 2**40])", "overflows"),
    raises("aten.empty([2], pin_memory=True)", "pin_memory"),
    raises("aten.empty_strided([2], [1, 1])", "differ in length"),
    raises("aten.empty_permuted([2, 3], [1, 1])", "more than once"),
    raises("aten.empty_permuted([2, 3], [0, -1])", "out of range"),
    values=False,
    strides=True,
)

test_constants = compare(
    [
        f"aten.{call}, dtype={dtype}, device=device)"
        for call in ("zeros([2, 3]", "ones([]", "full([3], 2.5", "scalar_tensor(3", "eye(2, 3")
        for dtype in [None, *DTYPES]
    ],
    [f"aten.full([2], {value}, device=device)" for value in ("True", "-7", "2**62 + 1", "nan")],
    [f"aten.eye({n}, device=device)" for n in (0, 1, 3)],
    [f"x = {x}; aten.zeros_like(x), aten.ones_like(x), aten.full_like(x, 2.5)" for x in LIKE],
    [
        f"x = i8(2); aten.new_zeros(x, [2]{d}), aten.new_ones(x, []{d}), "
        f"aten.new_full(x, [1], 3{d})"
        for d in ("", ", dtype=torch.float64")
    ],
    raises("aten.full([2], 300, dtype=torch.int8)", "overflow"),
    raises("aten.eye(-1)", "negative"),
    strides=True,
    tol=0,
)

test_ranges = compare(
    [
        f"aten.arange({bounds}, device=device)"
        for bounds in (
            *("0", "5", "2.5", "True", "-2, 3", "3, 3", "1, 10, 4", "10, -3, -4", "0, 1, 0.1"),
            *("1, 1.3, 0.1", "0.5, -2, -0.25", "2**62, 2**62 + 3", "-2**61, 2**61, 2**60 + 1"),
        )
    ],
    [f"aten.arange(1, 40, 3, dtype={dtype}, device=device)" for dtype in INTS + FLOATS],
    [f"aten.arange(0.5, 4.5, 1.5, dtype={dtype}, device=device)" for dtype in INTS],
    raises("aten.arange(0, 3, 0.5, dtype=torch.int64)", "nonzero", error=RuntimeError),
    [f"aten.linspace(-1, 2.5, {steps}, device=device)" for steps in (0, 1, 2, 7, 100)],
    [f"aten.linspace(1, 9, 17, dtype={dtype}, device=device)" for dtype in INTS + FLOATS],
    "torch.ops.prims.iota(4, start=3, step=-2, dtype=torch.int32, device=device, "
    "requires_grad=False)",
    raises("aten.arange(0, 3, 0)", "nonzero"),
    raises("aten.arange(3, 0)", "does not lead"),
    raises("aten.arange(inf)", "from 0 to inf"),
    raises("aten.arange(1e30)", "too many"),
    raises("aten.arange(2, dtype=torch.bool)", "bool"),
    raises("aten.linspace(0, 1, -1)", "negative"),
)

test_random_shapes_and_dtypes = compare(
    [
        row(f"aten.{call}, dtype={dtype}, device=device)", may_raise=True)
        for call in ("rand([2, 3]", "randn([3]", "normal(1.0, 2.0, []", "randint(2, [0, 2]")
        for dtype in DTYPES
    ],
    "aten.rand([]), aten.randn([0]), aten.randint(3, [2]), aten.randint(-3, 3, [2])",
    "aten.randperm(0), aten.randperm(5), aten.randperm(256, dtype=torch.uint8)",
    [
        f"x = {x}; aten.rand_like(x), aten.randn_like(x), aten.bernoulli.p(x, 0.5), "
        "aten.randint_like(x, 3), aten.randint_like(x, 1, 3)"
        for x in LIKE
        if "f" in x
    ],
    "aten.bernoulli(aten.t(f64(2, 3, low=0, high=1)))",
    "x = f32(3); aten.uniform_(x), aten.normal_(x), aten.exponential_(x), aten.bernoulli_(x)",
    "x = i8(3); aten.random_(x), aten.random_(x, 3), aten.random_(x, -3, None)",
    "aten.multinomial(f32(2, 5, low=0), 3), aten.multinomial(f16(5, low=0), 9, True)",
    raises("aten.uniform_(f32(2), 1, 0)", "from <= to"),
    raises("aten.normal_(f32(2), 0, -1)", "negative"),
    raises("aten.exponential_(f32(2), 0)", "positive"),
    raises("aten.randint(3, 3, [1])", "empty"),
    raises("aten.randint(300, [1], dtype=torch.int8)", "cannot hold"),
    raises("aten.randperm(-1)", "negative"),
    raises("aten.randperm(5000, dtype=torch.float16)", "cannot hold"),
    raises("aten.bernoulli(T([0.5, 1.5]))", "between 0 and 1, got 1.5"),
    raises("aten.multinomial(f32(3, low=0), 4)", "without replacement"),
    raises("aten.multinomial(T([0.5, -1.0]), 1)", "negative"),
    raises("aten.multinomial(T([0.0, 0.0]), 1)", "zero"),
    values=False,
    strides=True,
)

test_random_values_that_are_certain = compare(
    "aten.bernoulli(T([0.0, 1.0, 1.0, 0.0])), aten.bernoulli_(i8(2, 2), T([1.0, 0.0]))",
    "aten.uniform_(f32(3), 2, 2), aten.normal_(f32(3), 2, 0), aten.randint(4, 5, [3])",
    "aten.multinomial(T([[0.0, 3.0, 0.0], [0.0, 0.0, 1.0]]), 4, True)",
    "aten.sort(aten.randperm(50))[0]",
)

test_triangles_and_powers = compare(
    [
        f"[aten.{name}_indices(*shape, offset, device=device) "
        "for shape in [(3, 5), (5, 2), (1, 1)] for offset in range(-6, 7)]"
        for name in ("tril", "triu")
    ],
    "aten.triu_indices(3, 3, dtype=torch.int32, device=device)",
    "aten.tril_indices(0, 3, device=device), aten.triu_indices(3, 0, device=device)",
    raises("aten.tril_indices(-1, 3)", "negative"),
    [f"aten.logspace(-1, 2, {rest}, device=device)" for rest in ("0", "1", "5", "4, 2.0")],
    raises("aten.logspace(0, 1, -1)", "negative"),
)
