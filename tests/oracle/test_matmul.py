"""Matrix products, and the composites that choose among them."""

from . import FLOATS, INTS, compare, raises, row

HALVES = ["torch.float16", "torch.bfloat16"]
PRODUCTS = [
    "aten.mm(make({0}, 5, 7), make({0}, 7, 3))",
    "aten.bmm(make({0}, 2, 5, 7), make({0}, 2, 7, 3))",
    "aten.addmm(make({0}, 3), make({0}, 5, 7), make({0}, 7, 3), beta=2, alpha=3)",
    "aten.baddbmm(make({0}, 5, 1), make({0}, 2, 5, 7), make({0}, 2, 7, 3), alpha=2)",
    "aten.mv(make({0}, 5, 7), make({0}, 7))",
    "aten.dot(make({0}, 7), make({0}, 7))",
    "aten.outer(make({0}, 5), make({0}, 3))",
]

test_dtypes = compare(
    [row(p.format(d), tol=5e-2 if d in HALVES else None) for p in PRODUCTS for d in FLOATS + INTS],
    "aten.mm(i64(3, 4, low=2**40, high=2**41), i64(4, 2, low=2**40, high=2**41))",
    "aten.addmm(f16(40), f16(9, 300), f16(40, 300).t()).float() / 100",
    "aten.addmm(i64(2), i64(2, 2), i64(2, 2), beta=2.0, alpha=0)",
    tol=1e-3,
)

test_shapes_and_strides = compare(
    [
        f"aten.mm({a}, {b})"
        for a in ["f32(19, 37)", "f32(37, 19).t()", "f32(19, 74)[:, ::2]", "f32(37).expand(19, 37)"]
        for b in ["f32(37, 21)", "f32(21, 37).t()", "f32(37, 42)[:, ::2]", "f32(37, 3)[:, :1]"]
    ],
    [
        f"aten.{op}({first}f32({batch}{m}, {k}), f32({batch}{k}, {n}))"
        for op, first, batch in [("mm", "", ""), ("addmm", "f32(1), ", ""), ("bmm", "", "2, ")]
        for m, k, n in [(0, 3, 4), (2, 0, 4), (2, 3, 0), (1, 1, 1), (2, 0, 1)]
    ],
    [
        f"aten.addmm({self}, f32(5, 3), f32(3, 4), beta={beta})"
        for self in ["f32()", "f32(4)", "f32(8)[::2]", "f32(5, 1)", "f32(5, 4)", "f32(4, 5).t()"]
        for beta in [1, -0.5]
    ],
    "aten.baddbmm(f32(2, 1, 4), f32(2, 5, 3), f32(3, 4).expand(2, 3, 4))",
    "aten.baddbmm(f32(2, 5, 4), f32(5, 2, 3).transpose(0, 1), f32(2, 4, 3).transpose(1, 2))",
    "aten.bmm(f32(0, 2, 3), f32(0, 3, 4))",
    [f"aten.addmv({self}, f32(3, 5).t(), f32(6)[::2], beta=2)" for self in ["f32()", "f32(5)"]],
    "aten.dot(f32(0), f32(0))",
    "aten.mv(f32(3, 0), f32(0))",
)

test_special_values = compare(
    "aten.mm(T([[nan, 1], [inf, 1], [1, 2]]), T([[1.0, 0, -1], [1, 1, 1]]))",
    "aten.addmm(T([nan, inf]), f32(2, 3), f32(3, 2), beta=0)",
    row("aten.dot(f32(10**6, low=0, high=1), f32(10**6, low=0, high=1))", tol=1e-5),
    row("aten.mm(f32(2, 10**5, low=0, high=1), f32(10**5, 2, low=0, high=1))", tol=1e-5),
)

test_out_and_in_place = compare(
    "o = f32(4, 2).t(); aten.mm.out(f32(2, 3), f32(3, 4), out=o); o",
    "o = f32(2, 2, 4); aten.bmm.out(f32(2, 2, 3), f32(2, 3, 4), out=o); o",
    "o = f32(2, 4); aten.addmm.out(o, f32(2, 3), f32(3, 4), beta=2, out=o); o",
    "o = f32(1, 2, 4); aten.baddbmm.out(f32(4), f32(1, 2, 3), f32(1, 3, 4), out=o); o",
    "o = f32(2); aten.mv.out(f32(2, 3), f32(3), out=o); o",
    "o = f32(2); aten.addmv.out(f32(2), f32(2, 3), f32(3), out=o); o",
    "o = f32(); aten.dot.out(f32(3), f32(3), out=o); o",
    "o = f32(2, 3); aten.outer.out(f32(2), f32(3), out=o); o",
    "o = f32(2, 4); aten.matmul.out(f32(2, 3), f32(3, 4), out=o); o",
    "o = f32(5, 2, 4); aten.matmul.out(f32(5, 2, 3), f32(3, 4), out=o); o",
    "o = f32(2, 4); aten.linear.out(f32(2, 3), f32(4, 3), f32(4), out=o); o",
    "o = f32(2, 4); aten.addmm_(o, f32(2, 3), f32(3, 4), alpha=2); o",
    "o = f32(1, 2, 4); aten.baddbmm_(o, f32(1, 2, 3), f32(1, 3, 4)); o",
    "o = f32(2); aten.addmv_(o, f32(2, 3), f32(3)); o",
)

test_composites_make_the_same_calls = compare(
    [
        f"aten.matmul({a}, {b})"
        for a, b in [
            ("f32(3)", "f32(3)"),
            ("f32(2, 3)", "f32(3)"),
            ("f32(2, 3)", "f32(3, 4)"),
            ("f32(5, 2, 3)", "f32(3, 4)"),
            ("f32(5, 2, 3)", "f32(3)"),
            ("f32(0, 2, 3)", "f32(3, 4)"),
            ("f32(3)", "f32(5, 3, 4)"),
            ("f32(3)", "f32(5, 4, 3).transpose(1, 2)"),
            ("f32(2, 3)", "f32(5, 3, 4)"),
            ("f32(2, 5, 3).transpose(0, 1)", "f32(3, 4)"),
            ("f32(2, 5, 3).transpose(0, 1)", "f32(3)"),
            ("f32(6, 1, 2, 3)", "f32(5, 3, 4)"),
        ]
    ],
    [
        f"aten.linear({x}, f32(4, 3), {bias})"
        for x in ["f32(2, 3)", "f32(5, 2, 3)", "f32(6, 5, 2, 3)", "f32(2, 5, 3).transpose(0, 1)"]
        for bias in ["None", "f32(4)"]
    ],
    "aten.linear(f32(3), f32(4, 3), f32(4))",
    "aten.outer(f32(2), f32(3))",
    # Tensors never change shape here, so squeeze stands in for squeeze_.
    row("aten.matmul(f32(3), f32(3, 4))", calls=False),
    row("aten.matmul(f32(1, 2, 3), f32(5, 3, 4))", calls=False),
    [
        row(f"aten.linear(f32(5, 2, 3), f32(4, 3), {bias})", calls=False)
        for bias in ["f32()", "f32(1, 4)", "f32(2, 4)"]
    ],
    row("aten.linear(f32(2, 3), f32(3))", calls=False),
    calls=True,
)

test_tensordot = compare(
    row("aten.tensordot(f32(2, 3, 4), f32(4, 3, 5), [1, -1], [1, 0])", calls=True),
    "aten.tensordot(f32(2, 3), f32(2, 3), [0, 1], [0, 1])",
    "aten.tensordot(i32(2, 3), i32(1, 4), [1], [0])",
    "aten.tensordot(f32(2), f32(3), [], [])",
    raises("aten.tensordot(f32(2, 3), f32(2, 3), [1], [0])", "3 != 2"),
    raises("aten.tensordot(f32(2, 3), f32(2, 3), [0, 0], [0, 0])"),
    raises("aten.tensordot(f32(2, 3), f32(2, 3), [0], [])", "cannot pair"),
)

test_einsum = compare(
    "aten.einsum('bij,bjk->bik', [f32(2, 3, 4), f32(2, 4, 5)])",
    "aten.einsum('bhld, bhrd -> blhr', [f32(2, 3, 4, 5), f32(2, 3, 6, 5)])",
    "aten.einsum('...ij,...jk', [f32(7, 1, 3, 4), f32(2, 4, 5)])",
    "aten.einsum('i...->i', [f32(2, 3, 4)])",
    "aten.einsum('ij,jk,kl->li', [f32(2, 3), f32(3, 4), f32(4, 5)])",
    "aten.einsum('ij,ij,ij->', [f32(2, 3), f32(1, 3), f32(2, 1)])",
    "aten.einsum('ijk,kl->l', [f32(2, 3, 4), f32(4, 5)])",
    "aten.einsum('iji,kjk->ki', [f32(2, 3, 2), f32(4, 3, 4)])",
    "aten.einsum('ii', [f32(3, 3)])",
    "aten.einsum('iii->i', [f32(3, 3, 3)])",
    "aten.einsum('bA', [f32(2, 3)])",
    "aten.einsum('ij,jk', [f32(2, 0), f32(0, 3)])",
    "aten.einsum('ij,jk', [i64(2, 3), i64(3, 2)])",
    "aten.einsum(',', [f32(), f32()])",
    row("aten.einsum('i,j', [f32(3), f32(4)])", calls=True),
    row("aten.einsum('bij,bjk->bik', [f32(2, 3, 4), f32(2, 4, 5)])", calls=True),
    raises("aten.einsum('ij,jk', [f32(2, 3), f32(4, 5)])", "subscript j has size 4"),
    raises("aten.einsum('ij,jk', [f32(2, 3)])", "has 2 operands"),
    raises("aten.einsum('i', [])", "has 1 operands"),
    raises("aten.einsum('i.j', [f32(2, 3)])", "letters"),
    raises("aten.einsum('ijk...', [f32(2, 3)])", "do not fit"),
    raises("aten.einsum('ii', [f32(2, 3)])", "repeated"),
    raises("aten.einsum('ij->ik', [f32(2, 3)])", "subscript k"),
    raises("aten.einsum('ij->ii', [f32(2, 3)])", "subscript i"),
)

test_errors = compare(
    raises("aten.mm(f32(2, 3), f32(4, 5))", r"multiply \(2, 3\) by \(4, 5\): 3 != 4", meta=True),
    raises("aten.mm(f32(3), f32(3, 5))", "2-D", meta=True),
    raises("aten.mm(f32(2, 3), f64(3, 5))", "dtype float32, got float64"),
    raises("aten.mm(b8(2, 3), b8(3, 5))", "bool"),
    raises("aten.bmm(f32(2, 2, 3), f32(3, 3, 5))", "batch sizes", meta=True),
    raises("aten.addmm(f32(3), f32(2, 3), f32(3, 5))", r"cannot add \(3"),
    raises("aten.addmm(f32(1, 2, 5), f32(2, 3), f32(3, 5))", "cannot add"),
    raises("aten.addmm(f64(5), f32(2, 3), f32(3, 5))", "dtype"),
    raises("aten.addmm(i8(2), i8(2, 2), i8(2, 2), alpha=1000)", "int8"),
    raises("aten.addmv(f32(3), f32(2, 3), f32(3))", "cannot add"),
    raises("aten.mv(f32(2, 3), f32(4))", "3 != 4"),
    raises("aten.dot(f32(3), f32(4))", "3 != 4"),
    raises("aten.outer(f32(2, 3), f32(4))", "1-D"),
    raises("aten.matmul(f32(), f32(4))", "at least one dimension"),
    raises("aten.matmul(f32(2, 2, 3), f32(3, 3, 4))", "broadcast"),
    raises("aten.linear(f32(2, 3), f32(3, 4))", r"weight of \(3, 4\)"),
    raises("aten.linear(f32(2, 2, 3), f32(4, 3), f32(3, 4))", "bias"),
    raises("aten.mm.out(f32(2, 3), f32(3, 4), out=f64(2, 4))", "out to have dtype"),
    raises("aten.addmm_(f32(4), f32(2, 3), f32(3, 4))", "shape"),
)
