"""Normalisation, distances and embedding bags."""

from . import FLOATS, compare, raises, row

TOLERANCES = list(zip(FLOATS, [4e-3, 4e-2, 1e-5, 1e-10], strict=True))
AFFINE = "f32(4), f32(4)"
RUNNING = "f32(4), f32(4, low=0.5, high=2)"
BAGS = "f32(6, 5), T([1, 5, 5, 0, 2, 3]), T([0, 2, 2, 5])"

test_layer_norm = compare(
    [
        row(f"aten.native_layer_norm(make({d}, 3, 37), [37], *make({d}, 2, 37), 1e-5)", tol=tol)
        for d, tol in TOLERANCES
    ],
    row("aten.native_layer_norm(f16(3, 8), [8], f32(8), f32(8), 1e-5)", tol=4e-3),
    "aten.native_layer_norm(f32(3, 4, 2).transpose(0, 2), [4, 3], None, f32(3, 4).t(), 0.1)",
    "aten.native_layer_norm(f32(0, 3), [3], None, None, 1e-5)",
    "aten.native_layer_norm(f32(2, 0), [0], None, None, 1e-5)",
    "aten.layer_norm(T([[nan, 1], [inf, 1], [2, 2]]), [2])",
    row("aten.layer_norm(f32(2, 100000) + 100, [100000])", tol=1e-4),
    row("aten.layer_norm(f32(2, 3), [3], f32(3), f32(3))", calls=True),
    row("aten.rms_norm(f32(2, 3, 4), [3, 4], f32(3, 4), 0.1)", calls=True),
    row("aten.rms_norm(f16(2, 4), [4])", calls=True),
    raises("aten.layer_norm(f32(2, 3), [2])", "does not end in", meta=True),
    raises("aten.layer_norm(f32(2, 3), [])", "empty"),
    raises("aten.layer_norm(f32(2, 3), [3], f32(2))", "weight to have shape", meta=True),
    raises("aten.layer_norm(f32(2, 3), [3], f64(3))", "weight to have dtype"),
    raises("aten.layer_norm(i64(2, 3), [3])", "floating"),
    raises("aten.rms_norm(f32(2, 3), [3], f32(2))", "weight to have shape"),
)

test_batch_norm = compare(
    [
        row(f"aten.batch_norm({x}, {AFFINE}, {RUNNING}, False, 0.1, 1e-5, False)", strides=True)
        for x in ["f32(3, 4)", "f32(2, 4, 11)", "f32(2, 3, 5, 4).permute(0, 3, 1, 2)", "f32(0, 4)"]
    ],
    f"aten._native_batch_norm_legit_no_training(f16(2, 4, 3), {AFFINE}, {RUNNING}, 0.1, 1e-5)",
    f"aten.native_batch_norm(f32(2, 4, 6)[..., ::2], None, None, {RUNNING}, False, 0.1, 1e-5)",
    "aten._native_batch_norm_legit.no_stats(f64(2, 4, 3), None, None, True, 0.1, 1e-5)",
    f"r = {RUNNING}; aten._native_batch_norm_legit(f32(5, 4, 3), {AFFINE}, *r, True, 0.3, 1e-5), r",
    f"r = {RUNNING}; "
    f"aten._native_batch_norm_legit_functional(f32(5, 4), {AFFINE}, *r, True, 0.3, 1e-5), r",
    f"aten.instance_norm(f32(2, 4, 9), {AFFINE}, None, None, True, 0.1, 1e-5, False)",
    [
        f"r = {RUNNING}; aten.instance_norm(f32(2, 4, 9), {AFFINE}, *r, {own}, 0.3, 0.1, False), r"
        for own in [False, True]
    ],
    raises(f"aten.batch_norm(f32(2, 3), {AFFINE}, {RUNNING}, False, 0.1, 1e-5, False)", "shape"),
    raises(
        "aten.batch_norm(f32(2, 3), None, None, None, None, False, 0.1, 1e-5, False)", "running"
    ),
)

test_group_norm = compare(
    [
        row(
            f"aten.native_group_norm(make({d}, 2, 4, 9), *make({d}, 2, 4), 2, 4, 9, 2, 1e-5)", tol=t
        )
        for d, t in TOLERANCES
    ],
    "aten.group_norm(f32(2, 3, 5, 4).permute(0, 3, 1, 2), 4, None, f32(4))",
    "aten.group_norm(f32(3, 4), 1)",
    "aten.group_norm(f32(0, 4, 3), 2)",
    row(f"aten.group_norm(f32(2, 4, 3), 2, {AFFINE})", calls=True),
    raises("aten.group_norm(f32(2, 4, 3), 3)", "into 3 groups", meta=True),
    raises("aten.native_group_norm(f32(2, 4, 3), None, None, 2, 4, 30, 2, 1e-5)", "HxW"),
)

test_weight_norm = compare(
    row("aten._weight_norm(f32(3, 4, 2), f32(3, 1, 1), 0)", calls=True),
    "aten._weight_norm(f32(3, 4, 2), f32(1, 4, 1), 1)",
    "aten._weight_norm(f32(3, 4, 2), f32(), -1)",
    "aten._weight_norm_interface(f64(3, 4, 2), f64(1, 1, 2), 2)",
    "aten._weight_norm_interface(bf16(3, 4), bf16(3, 1), 0)",
)

test_distances = compare(
    [f"aten.cdist(f32(2, 1, 3, 5), f32(4, 6, 5), {p})" for p in [0, 0.5, 1, 2, 3, "inf"]],
    [f"aten._pdist_forward(f64(5, 3), {p})" for p in [0, 1, 2, 3, "inf"]],
    row("aten.cdist(f32(30, 5), f32(4, 5))", tol=1e-4),
    "aten._cdist_forward(f32(3, 0), f32(2, 0), 2, None)",
    "aten._cdist_forward(f32(0, 2), f32(2, 2), 2, None)",
    [row(f"aten.pdist(f32({rows}, 3))", calls=True) for rows in [0, 1, 4]],
    "aten.cosine_similarity(f32(3, 5), f32(1, 5))",
    "aten.cosine_similarity(T([[0.0, 0], [1, 2]]), i64(2, 2), -1)",
    raises("aten.cdist(f32(3, 5), f32(3, 4))", "expected"),
    raises("aten.cdist(f32(3, 5), f32(3, 5), -1)", "negative"),
    raises("aten.pdist(f32(3))", "2-D"),
    raises("aten.cosine_similarity(i64(2, 2), i64(2, 2))", "floating"),
)

test_embedding_bag = compare(
    [f"aten._embedding_bag({BAGS}, False, {mode})" for mode in range(3)],
    [
        f"aten.embedding_bag.padding_idx({BAGS}, False, {m}, False, None, False, -1)[0]"
        for m in range(3)
    ],
    row(f"aten.embedding_bag({BAGS}, False, 0, False, f32(6))[0]", calls=True),
    "i = T([0, 1, 3]).int(); aten.embedding_bag(f16(5, 6).t(), i, i, False, 1, False, None, True)",
    raises("aten.embedding_bag(f32(6, 5), T([6]), T([0]))", "index 6"),
    raises("aten.embedding_bag(f32(6, 5), T([1]), T([1]))", "first offset"),
    raises("aten.embedding_bag(f32(6, 5), T([1]), T([0, 2]))", "offsets"),
    raises("aten.embedding_bag(f32(6, 5), T([1.0]), T([0]))", "int32 or int64"),
    raises(f"aten.embedding_bag({BAGS}, False, 0, False, f32(5))", "per_sample_weights"),
)
