"""Activations, softmax, attention and dropout."""

from . import FLOATS, compare, raises, row

SDPA = "aten.scaled_dot_product_attention"
FLASH = "aten._scaled_dot_product_flash_attention_for_cpu"
QKV = "f32(2, 3, 5, 8), f32(2, 3, 7, 8), f32(2, 3, 7, 8)"
ACTIVATIONS = ["aten.gelu({})", "aten.gelu({}, approximate='tanh')", "aten.silu({})"]
SOFTMAXES = ["aten.softmax.int", "aten.log_softmax.int", "aten._safe_softmax"]

test_activations = compare(
    [op.format(f"make({dtype}, 3, 37)") for op in ACTIVATIONS for dtype in FLOATS],
    [row(op.format("f32(5000, low=-12, high=12)"), tol=1.5e-6) for op in ACTIVATIONS],
    [op.format("T([nan, -inf, -1e30, -100, -0.0, 100, 1e30])") for op in ACTIVATIONS],
    [op.format(x) for op in ACTIVATIONS for x in ["f32()", "f32(0, 2)", "f32(4, 6)[:, ::2]"]],
    row("aten.gelu(f32(3, 4).t())", strides=True),
    "x = f32(4, 6); aten.gelu_(x[:, ::2], approximate='tanh'); x",
    "x = f16(4, 6); aten.silu_(x); x",
    "o = f32(3); aten.gelu.out(f32(3), out=o); o",
    raises("aten.gelu(i64(3))", "floating", meta=True),
    raises("aten.gelu(f32(3), approximate='fast')", "fast"),
)

test_softmax = compare(
    [f"{op}(make({dtype}, 3, 37), -1)" for op in SOFTMAXES[:1] for dtype in FLOATS],
    [row(f"aten.log_softmax.int({x}(3, 37), -1)", tol=2e-2) for x in ["f16", "bf16"]],
    [row(f"{op}(f32(3, 4, 5), {dim})", strides=True) for op in SOFTMAXES for dim in range(3)],
    [f"{op}({x}, 0)" for op in SOFTMAXES for x in ["f32()", "f32(0, 3)", "f64(4, 6)[:, ::2]"]],
    [
        f"{op}(T([[-inf, -inf], [-inf, 1], [inf, 1], [nan, 1], [nan, -inf], [1e30, -1e30]]), 1)"
        for op in SOFTMAXES
    ],
    "aten._safe_softmax(T([[-inf, -inf], [-inf, 1]], torch.float64), 1)",
    [f"{op}(i64(2, 3), 1, torch.float64)" for op in SOFTMAXES],
    row("aten.softmax.int(f32(200000), 0) * 200000", tol=2e-5),
    row("aten.softmax.int(f32(2, 3), 1)", calls=True),
    row("aten.log_softmax.int(f32(2, 3), 1, torch.float64)", calls=True),
    raises("aten.softmax.int(f32(2, 3), 2)", "out of range", meta=True),
    raises("aten.softmax.int(i64(2, 3), 1)", "floating"),
    raises("aten._softmax(f16(2, 3), 1, True)", "half_to_float"),
)

test_attention = compare(
    [
        row(f"{SDPA}(*[make({dtype}, 2, 3, 9, 8) for _ in 'qkv'])", tol=tol)
        for dtype, tol in zip(FLOATS, [2e-3, 2e-2, 1e-5, 1e-12], strict=True)
    ],
    [
        f"{SDPA}({QKV}, {mask})"
        for mask in ["f32(2, 1, 1, 7)", "f32(5, 1)", "f32(7, 5).t()", "b8(1, 3, 5, 7)"]
    ],
    f"{SDPA}({QKV}, b8(2, 1, 1, 7).expand(2, 3, 5, 7), scale=-0.3)",
    f"{SDPA}({QKV}, T([[False]]))",
    f"{SDPA}({QKV}, f32(5, 7), is_causal=True)",
    [
        f"{SDPA}(f32(1, 2, {queries}, 20), *f32(2, 1, 2, {keys}, 20), is_causal={causal})"
        for queries, keys in [(1, 1), (1, 33), (33, 1), (150, 130), (70, 530)]
        for causal in [False, True]
    ],
    f"{SDPA}(f32(2, 6, 5, 1), f32(2, 2, 7, 1), f32(2, 2, 7, 1), enable_gqa=True)",
    f"{SDPA}(f32(2, 3, 5, 8), f32(1, 1, 7, 8), f32(1, 1, 7, 8))",
    f"{SDPA}(f32(2, 3, 8, 5).transpose(2, 3), f32(2, 3, 7, 8), f32(2, 3, 7, 8))",
    f"{SDPA}(f32(2, 3, 0, 8), f32(2, 3, 7, 8), f32(2, 3, 7, 8))",
    f"{SDPA}(f32(2, 3, 5, 8), f32(2, 3, 0, 8), f32(2, 3, 0, 8))",
    row(f"{SDPA}(*f32(3, 2, 5, 3, 8).transpose(2, 3))", strides=True),
    row(f"{FLASH}({QKV}, attn_mask=f32(5, 7))", strides=True),
    f"{FLASH}({QKV}, attn_mask=T([[-inf]]))",
    f"{FLASH}({QKV}, 0.0, True)",
    f"aten._scaled_dot_product_attention_math({QKV})",
)

test_attention_makes_the_same_calls = compare(
    f"{SDPA}({QKV})",
    f"{SDPA}({QKV}, b8(5, 7))",
    f"{SDPA}({QKV}, f32(3, 5, 7))",
    f"{SDPA}(f32(5, 8), f32(7, 8), f32(7, 4), is_causal=True)",
    f"{SDPA}(f32(1, 4, 5, 8), f32(1, 2, 7, 8), f32(1, 2, 7, 8), enable_gqa=True)",
    row(f"{SDPA}(f16(1, 4, 5, 8), f16(1, 2, 7, 8), f16(1, 2, 7, 4), enable_gqa=True)", tol=2e-3),
    row(f"{SDPA}(f32(5, 8), f32(7, 8), f32(7, 4), dropout_p=0.5)", values=False),
    calls=True,
)

test_attention_errors = compare(
    raises(f"{SDPA}(f32(5, 8), f32(7, 4), f32(7, 4))", "expected query"),
    raises(f"{SDPA}(f32(5, 8), f32(7, 8), f32(6, 4))", "expected query"),
    raises(f"{SDPA}(f32(5, 8), f64(7, 8), f32(7, 4))", "key to have dtype"),
    raises(f"{SDPA}({QKV}, i64(5, 7))", "attn_mask must be"),
    raises(f"{SDPA}({QKV}, f32(5, 6))", "does not broadcast"),
    raises(f"{SDPA}(f32(1, 3, 5, 8), *f32(2, 1, 2, 7, 8), enable_gqa=True)", "must divide"),
    raises(f"{SDPA}(f32(5, 8), f32(7, 8), f32(7, 4), b8(5, 7), is_causal=True)", "is_causal"),
    raises(f"{FLASH}(f32(5, 8), f32(7, 8), f32(7, 8))", "batch, heads", error=RuntimeError),
    raises(f"{FLASH}({QKV}, 0.5)", "dropout_p"),
    raises(f"{FLASH}({QKV}, attn_mask=b8(5, 7))", "bool"),
)

test_dropout = compare(
    [
        row(f"aten.{op}(f32(2, 3, 4), 0.5, False)", calls=True)
        for op in ["dropout", "dropout_", "feature_dropout"]
    ],
    row("aten.dropout(f32(2, 3), 0.5, True)", calls=True, values=False),
    "aten.dropout(f32(2, 3), 1.0, True)",
    "aten.native_dropout(f32(2, 3), 0.5, False)",
    # Whatever is drawn, survivors are scaled up, and a channel lives or dies whole.
    row("x = f32(99); y, kept = aten.native_dropout(x, 0.75, True); y - 4 * x * kept", meta=False),
    "y = aten.feature_dropout(f32(9, 9, 1).expand(9, 9, 2), 0.5, True); y[..., 0] - y[..., 1]",
    raises("aten.dropout(f32(3), 1.5, False)", "between 0 and 1"),
)
