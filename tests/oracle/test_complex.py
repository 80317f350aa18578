"""complex64: making it, arithmetic, and the operators that only move it."""

from . import DTYPES, compare, raises, row

NOT_WIDER = [dtype for dtype in DTYPES if dtype != "torch.float64"]

test_views = compare(
    "torch.view_as_real(c64(2, 3)), torch.view_as_real(c64(4, 3).t()[1:])",
    "torch.view_as_real(c64())",
    "torch.view_as_complex(f32(3, 2)), torch.view_as_complex(f32(4, 3, 2)[1:].transpose(0, 1))",
    "x = c64(2, 3); x.real, x.imag, torch.real(x[:, 1]), torch.imag(x.t()), f32(2).real",
    "x = c64(3); x.real.mul_(2); x.imag = f32(3); x.imag += 1; x",
    "x = f32(3, 2); torch.view_as_complex(x).mul_(1j); x",
    "c64(2, 3).view(torch.float32), f32(2, 4).view(torch.complex64)",
    raises("torch.view_as_real(f32(2))", "complex"),
    raises("torch.view_as_complex(f32(2, 3))", "size 2"),
    raises("torch.view_as_complex(f32(2, 2).t())", "stride 1"),
    raises("torch.view_as_complex(f32(2, 3)[:, :2])", "even"),
    raises("torch.view_as_complex(f32(5)[1:].view(2, 2))", "offset"),
    raises("torch.view_as_complex(i32(2, 2))"),
    raises("f32(2).imag", "complex"),
    strides=True,
)

test_making = compare(
    "torch.complex(f32(2, 3), f32(3)), torch.polar(f32(2, 1, low=0), f32(3))",
    row("torch.polar(f32(3, 2).t(), f32(3, 2).t())", strides=True),
    "out = c64(3); torch.complex(f32(3), f32(3), out=out), torch.polar(f32(3), f32(3), out=c64(3))",
    "torch.tensor([1, 2.5j, True]), torch.tensor(1 - 1j), torch.tensor([1, 2], dtype=torch.cfloat)",
    "torch.zeros(2, dtype=torch.cfloat), torch.ones(2, dtype=torch.cfloat), torch.full((2,), 2j)",
    "x = c64(3); x.new_full((2,), 2j), torch.full_like(x, 3), x.clone().fill_(1j), x.fill_(T(2j))",
    "x = c64(2, 3); x[0] = 1j; x[1, 1:] = f32(2); x",
    [f"make({dtype}, 3).to(torch.complex64), c64(3, low=0.1).to({dtype})" for dtype in DTYPES],
    "f32(3, 300).t().cfloat(), T([0j, 1j, 1]).bool()",
    row("torch.randn(3, dtype=torch.cfloat), torch.rand(3, dtype=torch.cfloat)", values=False),
    raises("torch.complex(f32(2), i32(2))", "float32"),
    raises("torch.tensor([1j], dtype=torch.float32)", "complex"),
    raises("f32(2).fill_(1j)", "complex", error=TypeError),
)

test_promotion = compare(
    [f"c64(3) * make({dtype}, 3), make({dtype}, 3) + c64(3)" for dtype in NOT_WIDER],
    "c64(3) * f64(), i64(3) * 1j, f32(3) * c64(), f32(3) + 1j, 2 - c64(3), 1j / c64(3)",
    "torch.can_cast(torch.cfloat, torch.double), torch.can_cast(torch.double, torch.cfloat)",
    "torch.promote_types(torch.int64, torch.cfloat), torch.result_type(f32(2), 1j)",
    "d = torch.complex64; d.is_complex, d.is_floating_point, d.itemsize, torch.finfo(d).eps",
    raises("x = f32(2); x *= c64(2); x", "cast"),
)

UNARY = "abs angle neg reciprocal sqrt rsqrt exp log log10 sin cos tanh sgn square conj_physical"

test_arithmetic = compare(
    [f"c64(2, 3) {symbol} c64(3), c64(4)[::2] {symbol} 2" for symbol in "+ - * / ** == !=".split()],
    [f"torch.{name}(c64(3, 2).t())" for name in UNARY.split()],
    "torch.add(c64(3), c64(3), alpha=2.5), torch.sub(c64(3), c64(3), alpha=1j), 2 ** c64(3)",
    "x = c64(3); x.mul_(x).div_(3).add_(1j), torch.exp(1j * f32(3)), c64(3) ** 0.5, c64(3) ** 0",
    "x = c64(3); x.conj() * x, x.conj().resolve_conj(), x.resolve_neg(), f32(2).conj()",
    "x = c64(3); aten._conj_physical(x), torch.conj_physical(x, out=c64(3)), x.conj_physical_()",
    "torch.abs(c64(3), out=f32(3)), torch.angle(c64(3), out=f32(3)), T([0j]).sgn()",
    "special(torch.float32).angle(), i64(4).angle(), f64(3).angle()",
    "x = T([complex(nan, 0), complex(1, inf), 1j, 0j]); x.isnan(), x.isinf(), x.isfinite()",
    "T([1j, 0j]).logical_not(), T([1 + 1j, -1j]) / 0, T([3e30 + 4e30j]).abs(), T([1e30j]) / 1e30j",
    "torch.where(b8(2, 3), c64(3), c64(2, 1)), torch.where(b8(3), c64(3), 0)",
    "c64(3).masked_fill(b8(3), 2), torch.isclose(T([1j, 1j]), T([1j, 1.1j]))",
    raises("c64(2) < c64(2)", "complex64"),
    raises("c64(2).floor()", "complex64"),
    raises("c64(2).sign()", "sgn"),
    raises("c64(2).abs_()"),
    raises("c64(2).max()", "complex64"),
    raises("c64(2).sort()", "complex64", error=NotImplementedError),
    raises("F.softmax(c64(2), 0)", "complex64"),
    tol=1e-5,
)

test_reductions = compare(
    "x = c64(2, 3); x.sum(), x.sum(1, keepdim=True), x.mean(), x.mean(0), x.cumsum(1)",
    "f32(2, 3).sum(0, dtype=torch.cfloat), torch.sum(c64(2, 3), 0, out=c64(3))",
    "x = c64(2, 3); x.norm(), torch.linalg.vector_norm(x, 1, 1), x.any(), x.count_nonzero()",
)

test_products = compare(
    "c64(2, 3) @ c64(3, 4), c64(2, 2, 3) @ c64(2, 3, 4), c64(2, 3) @ c64(3), c64(3) @ c64(3)",
    "torch.einsum('bix,iox->box', c64(2, 3, 4), c64(3, 5, 4))",
    "torch.addmm(c64(4), c64(2, 3), c64(3, 4), beta=2, alpha=0.5)",
    tol=1e-5,
)

test_moving = compare(
    "x = c64(2, 3); x.t().contiguous(), x.flip(1), x.roll(1, 1), x.repeat(2, 1), x.tril()",
    "x = c64(2, 3); torch.cat([x, f32(1, 3)]), torch.stack([x, x], -1), F.pad(x, (1, 2))",
    "x = c64(4, 3); x[T([2, 0])], x.gather(1, i64(4, 2, low=0, high=3)), x.index_select(1, T([1]))",
    "x = c64(4); x[T([1, 3])] = c64(2); x, F.pad(c64(1, 4), (2, 1), mode='reflect')",
)

test_as_python = compare(
    "x = c64(2); x.tolist(), x[0].item(), complex(x[1]), bool(x[0]), bool(T(0j)), x.is_complex()",
    "c64(2, 2).numpy(), torch.from_numpy(np.ones(2, 'complex64')), torch.tensor([c64(), c64()])",
    "import pickle; pickle.loads(pickle.dumps(c64(2, 3).t()))",
    "x = c64(3); torch.equal(x, x), torch.allclose(x, x + 1)",
    "x = c64(3); torch.testing.assert_close(x, x + 1e-7)",
    [f"repr({x})" for x in ("c64()", "c64(9)", "c64(2, 3)", "c64(40, 40)", "T([1j, -20 - 3j])")],
    "repr(c64(0)).replace('pyinterp.', 'torch.')",
    meta=False,
)
