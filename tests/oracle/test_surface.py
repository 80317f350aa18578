"""Tensors from Python: operators, methods, functions and conversions."""

import pytest

import pyinterp

from . import DTYPES, FLOATS, INTS, ask, compare, raises, row

ARITHMETIC = ["+", "-", "*", "/", "//", "%", "**"]
BITWISE = ["&", "|", "^", "<<", ">>"]
COMPARISONS = ["==", "!=", "<", "<=", ">", ">="]


def every_form(x, symbol):
    yield from (f"{x} {symbol} {x}", f"{x} {symbol} 2", f"2 {symbol} {x}")
    if symbol not in COMPARISONS:
        yield from (f"x = y = {x}; x {symbol}= {other}; x, x is y" for other in (x, 2))


test_operators = compare(
    [every_form("f32(2, 3, low=0.5)", symbol) for symbol in ARITHMETIC + COMPARISONS],
    [every_form("i32(2, 3, low=1)", symbol) for symbol in BITWISE],
    "-f32(3), +f32(3), abs(f32(3)), ~i8(3), ~b8(3)",
    "f32(2, 3) @ f32(3, 4)",
    "x = y = f32(2, 2); x @= x; x, x is y",
    calls=True,
)

test_operands = compare(
    "i32(3) * 2.5, 7 / i64(3, low=1), f16(3) + 1.5, b8(3) + True, 2 ** i8(3, low=0, high=6)",
    "f32(3) * np.float32(2), i32(3) + np.int64(2), np.float64(2) * f32(3), np.int32(1) - i8(3)",
    row("f32(3) + np.ones(3)", meta=False),
    "x = f32(2); x == None, x != None, x == 'a', x in [None, x][1:]",
    "class R: __radd__ = lambda self, x: 'reflected'\nf32(2) + R()",
    "x, y = f32(2), f32(2); {x: 1, y: 2}[y], len({x, x, y})",
    raises("f32(2) + 'a'", "unsupported operand"),
    raises("None * f32(2)", "unsupported operand"),
    raises("f32(2) < None", "not supported"),
    raises("f32(2) + f32(3)"),
    raises("x = i32(2); x += 0.5; x"),
)

test_python_protocols = compare(
    "bool(T([0.5])), bool(T(0)), int(T(-2.7)), int(T([[True]])), float(T([3])), len(f32(4, 2))",
    "[10, 20, 30][T(1)], list(range(T([3]))), 2 in T([1, 2]), T(5) in T([1, 2])",
    "f'{T(1.5):.3f} {T(7):>4} {T([1, 2])} {T(True)}'",
    row("list(f32(2, 3)), list(f32(0)), reversed(f32(3, 2)), sum(f32(3))", calls=True),
    raises("bool(f32(2))", "ambiguous"),
    raises("bool(f32(0))", "ambiguous"),
    raises("float(f32(2))", "2 elements"),
    raises("int(T(nan))"),
    raises("[1][T(0.0)]", "integer tensor"),
    raises("list(T(1))", "0-d"),
    raises("f'{f32(2):.2f}'"),
    meta=False,
)

test_argument_spellings = compare(
    "x = f32(2, 3); x.view(3, 2), x.view((6,)), x.view(-1), x.reshape(1, 6), x.view(size=[6])",
    "x = f32(2, 3); x.permute(1, 0), x.expand(4, 2, 3), x.repeat(2, 1), x.flip(0, 1), x.tile(2)",
    "f32(1, 2, 1).squeeze(0, 2), f32(2).new_zeros(2, 3), f32(2).view(torch.int32).shape",
    "torch.zeros(2, 3), torch.ones(2, dtype=torch.long), torch.zeros(size=(2,)), torch.ones(())",
    "torch.zeros(np.int64(2), 3), torch.zeros(f32(2, 3).shape), f32(6).view(np.int32(2), -1)",
    "torch.ones(2, requires_grad=False), torch.ones(2, 3, device=device, requires_grad=False)",
    "torch.sum(input=f32(2, 3), axis=1, keepdims=True), f32(2, 3).mean(axis=0)",
    "torch.add(input=f32(2), other=f32(2), alpha=2), torch.cat([f32(1, 2), f32(1, 2)], axis=1)",
    "out = f32(2); torch.add(f32(2), f32(2), out=out) is out, out, torch.neg(out, out=None)",
    "v, i = f32(2), i64(2); torch.max(f32(2, 3), 1, out=(v, i)).indices is i, v, i",
    "x = f32(2, 3); x.max(), x.max(1).values, x.min(dim=0).indices, torch.max(x, -x)",
    "x = f32(5); x.sort(descending=True).values, torch.topk(x, 2).indices, tuple(x.topk(k=1))",
    "x = f32(4); x.split(3), x.split([1, 3]), torch.split(x, split_size_or_sections=2)",
    "x = f32(4); [type(r).__name__ for r in (x.chunk(2), x.unbind(), x.split(1))]",
    "x = f32(4); x.where(x > 0, 0.0), torch.where(x > 0, x, -x), x.clamp(min=0), x.softmax(-1)",
    row("x = b8(2, 3); x.nonzero(), x.nonzero(as_tuple=True), torch.where(x)", meta=False),
    row("T(3).nonzero(as_tuple=True)", meta=False),
    "x = f32(2, 3); x.norm(), x.norm(1, 0), torch.norm(x, dim=-1, keepdim=True), x.norm(p=inf)",
    "torch.linalg.vector_norm(f32(2, 3), ord=1, dim=1), torch.linalg.vector_norm(f32(3))",
    "torch.meshgrid(f32(2), f32(3), indexing='xy'), torch.broadcast_tensors(f32(2, 1), f32(3))",
    "torch.atleast_2d(f32(2)), torch.atleast_1d(f32(), f32(2))",
    "x = f32(2, 3); torch.einsum('ij,kj->ik', x, x), torch.einsum('ij->j', [x])",
    "x = f32(2, 3); x.cummax(1).indices, torch.cummin(x, 0).values, x.aminmax(dim=0).max",
    "x = f32(2, 3); torch.tensordot(x, x), torch.tensordot(x, x, ([1], [1])), torch.cdist(x, -x)",
    raises("f32(2).add()"),
    raises("f32(2).sum(dimension=0)"),
    raises("f32(2, 3).view(2.0, 3)"),
    raises("torch.add(f32(2), f32(2), out=(f32(2), f32(2)))"),
)

test_attributes = compare(
    row("x = f32(2, 3); x.T, f32(2, 3, 4).mT, x.data", calls=True, strides=True),
    "x = i16(2, 3); x.itemsize, x.nbytes, x.nelement(), x.ndimension(), torch.numel(x), x.layout",
    "x = f32(1); x.requires_grad, x.grad, x.grad_fn, x.is_leaf, x.is_cuda, x.is_sparse",
    "x = f32(1); x.requires_grad_(False) is x, x.is_complex()",
    "torch.is_tensor(f32(1)), torch.is_tensor(1)",
    "x = f32(1); x.is_cpu == (device == 'cpu'), x.is_meta == (device == 'meta')",
    "bf16(1).is_floating_point(), torch.is_floating_point(i8(1)), torch.get_default_dtype()",
    "isinstance(f32(2).shape, torch.Size), torch.Size([2, 3]) == f32(2, 3).shape",
    "torch.short, torch.int, torch.long, torch.half, torch.float, torch.double",
    "torch.pi, torch.e, torch.inf, torch.nan, torch.newaxis",
    "torch.result_type(i32(1), 1.5), torch.promote_types(torch.uint8, torch.int8)",
    [
        f"i = torch.finfo({dtype}); i.bits, i.eps, i.max, i.min, i.tiny, i.resolution, i.dtype"
        for dtype in FLOATS
    ],
    [f"i = torch.iinfo({dtype}); i.bits, i.max, i.min, i.dtype" for dtype in INTS],
    raises("torch.finfo(torch.int8)", "iinfo"),
    raises("torch.iinfo(torch.bool)", "integer dtype"),
    tol=0,
)

test_casts = compare(
    "x = f32(3, low=0); x.bool(), x.byte(), x.char(), x.short(), x.int(), x.long()",
    "x = f32(3); x.half(), x.bfloat16(), x.double(), x.float() is x, x.type(torch.int8)",
    "x = f32(3); x.to(torch.int8), x.to(i64(1)), x.to(dtype=torch.half), x.type_as(f64(1))",
    "x = f32(3); x.to(device) is x, x.to(x.device, torch.half), x.to(device, dtype=torch.half)",
    "x = f32(3); x.to(x.dtype, copy=True) is x, x.to(device, non_blocking=True), x.to('meta')",
    row("x = f32(3); x.cpu() is x", meta=False),
    calls=True,
)

test_construction = compare(
    row("torch.tensor([[1, 2], [3, 4]]), torch.tensor(1.5), torch.tensor([])", calls=True),
    "torch.tensor([True, 2]), torch.tensor((1, 2.5)), torch.tensor(range(3))",
    "torch.tensor([[], []])",
    "torch.tensor([1, 2], dtype=torch.bfloat16), torch.tensor([1.5], device='meta')",
    "torch.tensor(np.arange(3.0)), torch.tensor(np.float64(2)), torch.tensor(np.int8(2))",
    "torch.tensor([np.float32(1), 2]), torch.tensor([T(1), T(2)])",
    "x = f32(2); y = torch.tensor(x); y += 1; x, y, x.new_tensor([1]), torch.as_tensor(x) is x",
    "a = np.zeros(2); torch.tensor(a)[0] = 1; torch.as_tensor(a)[1] = 2; a",
    "a = np.zeros((2, 3), 'int16'); torch.from_numpy(a.T)[2] = 7; a",
    "torch.as_tensor([1, 2], dtype=torch.float64), torch.as_tensor(np.ones(2), dtype=torch.int8)",
    "b = bytearray(8); torch.frombuffer(b, dtype=torch.short, offset=2, count=2)[:] = -1; bytes(b)",
    "torch.frombuffer(bytes(range(8)), dtype=torch.bfloat16)",
    "x = f32(2, 3); x.T.numpy()[0] = 9; x, np.asarray(x), np.array(x, 'float64'), b8(2).numpy()",
    "f16(2).numpy(), i64().numpy(), f32(0, 2).numpy(), np.sum(np.asarray(i32(3)))",
    raises("torch.tensor([[1], [2, 3]])"),
    raises("torch.from_numpy([1])", "NumPy array"),
    raises("bf16(2).numpy()", "float"),
    raises("f32(2).to('meta').numpy()", "cpu"),
    raises("torch.frombuffer(bytes(7), dtype=torch.int16)", "whole number"),
    raises("torch.frombuffer(bytes(8), dtype=torch.int16, count=5)", "do not hold 5"),
    raises("torch.frombuffer(bytes(8), dtype=torch.int16, offset=8)", "offset 8"),
    meta=False,
)

test_copies = compare(
    [f"import pickle; pickle.loads(pickle.dumps(special({dtype})))" for dtype in DTYPES],
    "import pickle; pickle.loads(pickle.dumps([f32(), f32(0, 3), f32(3, 4).T[1:]]))",
    "import copy; x = f32(2); a, b = copy.copy(x), copy.deepcopy(x); x += 1; a, b",
    "import copy; x = f32(2); a, b = copy.deepcopy([x, x]); a is b, a is x",
    tol=0,
)

ACTIVATIONS = "relu relu6 selu silu mish hardsigmoid hardswish elu leaky_relu hardtanh"

test_functional = compare(
    [f"x = f32(5); F.{name}(x), x" for name in ACTIVATIONS.split()],
    [f"x = f32(5); F.{name}(x, inplace=True), x" for name in ACTIVATIONS.split()],
    "x = f32(4); F.gelu(x), F.gelu(x, approximate='tanh'), F.sigmoid(x), F.tanh(x)",
    "F.softplus(f32(4), 2), F.pad(f32(2), (1, 2), value=3), F.hardtanh(f32(4), 0, 1)",
    "x = f32(4); F.logsigmoid(x), F.glu(x), F.leaky_relu(x, 0.2), F.elu(x, 2.0)",
    "x = f32(2, 3); F.softmax(x, dim=-1), F.log_softmax(x, 0, dtype=torch.float64)",
    "F.linear(f32(2, 3), f32(4, 3), bias=f32(4)), F.normalize(f32(2, 3))",
    "F.layer_norm(f32(2, 3), (3,), f32(3), f32(3), eps=1e-3)",
    row(
        "F.rms_norm(f32(2, 3), [3], f32(3)), F.cosine_similarity(f32(2, 3), f32(2, 3))", calls=False
    ),
    "F.embedding(T([[1, 0]]), f32(3, 2)), F.embedding(T([2]), f32(3, 2), padding_idx=-1)",
    row("F.one_hot(T([0, 2]), num_classes=4)", calls=False),
    "x = f32(3); F.dropout(x, 0.3, training=False) is x",
    "q = f32(1, 2, 3, 4); F.scaled_dot_product_attention(q, q, q, is_causal=True)",
    "x = f32(4); F.celu(x, 2.0), F.threshold(x, 0, 9), F.softshrink(x), F.hardshrink(x, lambd=1)",
    raises("F.dropout(f32(2), 1.5)", "probability"),
    raises("F.hardtanh(f32(2), 1, 0)", "greater"),
    calls=True,
)

POOLS = [(n, f"f32({', '.join(['2'] * 2 + ['5'] * n)})") for n in (1, 2, 3)]

test_functional_on_images = compare(
    [
        f"F.max_pool{n}d({x}, 2), F.max_pool{n}d({x}, 3, 1, 1, return_indices=True)"
        for n, x in POOLS
    ],
    [f"F.max_pool{n}d_with_indices({x}, 2), F.avg_pool{n}d({x}, 2, stride=1)" for n, x in POOLS],
    [f"F.adaptive_avg_pool{n}d({x}, 2), F.adaptive_max_pool{n}d({x}, 3)" for n, x in POOLS],
    [f"F.conv{n}d({x}, {x}, padding='same'), F.conv_transpose{n}d({x}, {x})" for n, x in POOLS],
    [f"F.interpolate({x}, 3), F.interpolate({x}, scale_factor=1.5)" for _, x in POOLS],
    "x = f32(1, 2, 4, 5); F.adaptive_avg_pool2d(x, (None, 2)), F.adaptive_max_pool2d(x, 2, True)",
    "x = f32(1, 2, 4, 5); [F.interpolate(x, (3, 7), mode=mode) for mode in ('bicubic', 'area')]",
    "F.interpolate(f32(1, 1, 3, 3), scale_factor=(2, 3), mode='bilinear', align_corners=True)",
    "F.interpolate(f32(1, 1, 5), scale_factor=1.3, mode='linear', recompute_scale_factor=True)",
    "x = f32(2, 4, 3); F.group_norm(x, 2, f32(4), f32(4)), F.instance_norm(x, weight=f32(4))",
    "F.batch_norm(f32(2, 3, 4), f32(3), f32(3, low=0.5), f32(3), f32(3))",
    "F.embedding_bag(T([[0, 2], [1, 1]]), f32(3, 2), mode='sum', per_sample_weights=f32(2, 2))",
    "F.embedding_bag(T([0, 2, 1]), f32(3, 2), T([0, 1]))",
    "F.interpolate(f32(1, 2, 7, 9), (3, 4), mode='bilinear', antialias=True)",
    "F.interpolate(f32(1, 2, 7), 3, mode='nearest-exact')",
    "F.fold(F.unfold(f32(1, 2, 4, 5), 2, padding=1), (4, 5), 2, padding=1)",
    raises("F.interpolate(f32(1, 1, 2), 3, antialias=True)", "antialias"),
    raises("F.interpolate(f32(1, 1, 2))", "size or scale_factor"),
    raises("F.interpolate(f32(1, 1, 2), 3, mode='bilinear')", "bilinear"),
    raises("F.interpolate(f32(1, 1, 2), 3, align_corners=True)", "align_corners"),
    raises("F.interpolate(f32(1, 1, 2), (3, 3))", "1 spatial"),
    tol=1e-4,
)

test_assert_close = compare(
    "x = f32(3); torch.testing.assert_close(x, x + 1e-6)",
    "torch.testing.assert_close({'a': [T(1), 2.0, None]}, {'a': [T(1), 2.0, None]})",
    "x = special(torch.half); torch.testing.assert_close(x, x, equal_nan=True)",
    "x = f32(3); torch.testing.assert_close(x, x + 0.1, rtol=0, atol=0.11)",
    "x = f32(3); torch.testing.assert_close(x, x.double(), check_dtype=False)",
    raises("torch.testing.assert_close(T([[1.0, 2]]), T([[1.0, 2.1]]))", r"1 of 2 .* at \(0, 1\)"),
    raises("torch.testing.assert_close(T(nan), T(nan))"),
    raises("torch.testing.assert_close(T(1.0), T(inf))"),
    raises("torch.testing.assert_close(T(2**60), T(2**60 + 1))"),
    raises("torch.testing.assert_close([T(1)], [T(1.0)])", r"actual\[0\] has dtype"),
    raises(
        "torch.testing.assert_close(T([1]), T(1), msg=lambda m: 'layer: ' + m)", "^layer: .*shape"
    ),
    raises("x = f32(2, 2); torch.testing.assert_close(x, x.T.contiguous().T, check_stride=True)"),
    raises("torch.testing.assert_close(T(1), T(1), rtol=0)", "both"),
    raises("torch.testing.assert_close(T(1), 'a')", "cannot compare"),
    meta=False,
)


@pytest.mark.parametrize("owner", ["torch", "torch.Tensor", "F"])
def test_operators_are_offered_where_pytorch_offers_them(owner):
    names = [name for name in dir(pyinterp.ops.aten) if not name.startswith("_")]
    if owner == "F":
        names.remove("unfold")  # F.unfold is aten::im2col, not aten::unfold.
    source = f"[name for name in {names} if hasattr({owner}, name)]"
    assert eval(source, {"torch": pyinterp, "F": pyinterp.nn.functional}) == ask(source)
