"""Losses, norms and small layers that export leaves whole."""

from . import compare, raises, row

DROPOUTS = [
    "feature_dropout_",
    "alpha_dropout",
    "alpha_dropout_",
    "feature_alpha_dropout",
    "feature_alpha_dropout_",
]

test_dropout = compare(
    [
        f"aten.{name}(f32(2, 3, 4), {rest})"
        for name in DROPOUTS
        for rest in ("0.5, False", "1, True")
    ],
    # So many draws give both outcomes: a kept element, and a dropped one.
    [
        f"aten.aminmax(aten.{name}(torch.ones(9, 99, 2, device=device), 0.3, True))"
        for name in DROPOUTS
    ],
    "F.alpha_dropout(f32(3)), F.feature_alpha_dropout(f32(2, 3), 1, True, inplace=True)",
    raises("aten.alpha_dropout(f32(2), 1.5, True)", "probability"),
)

test_layers = compare(
    "aten.bilinear(f32(2, 5, 3), f32(2, 5, 4), f32(6, 3, 4), f32(6))",
    "aten.bilinear(f32(3), f32(4), f32(6, 3, 4))",
    raises("aten.bilinear(f32(2, 3), f32(1, 4), f32(6, 3, 4))", "last dimension"),
    raises("aten.bilinear(f32(2, 3), f32(2, 4), f32(6, 3, 1))", "weight"),
    "aten._trilinear(f32(2, 3), f32(5, 3, 4), f32(2, 4), [1, 3], [0], [1, 2], [2, 3])",
    "aten.channel_shuffle(f32(2, 6, 2, 3), 2)",
    "aten.channel_shuffle(i64(2, 6, 2), 6)",
    raises("aten.channel_shuffle(f32(2, 6, 2), 4)", "4 groups"),
    "aten.pairwise_distance(f32(2, 3), f32(3))",
    "aten.pairwise_distance(f32(2, 3), f32(2, 3), 1, 0.5, True)",
)

test_norms = compare(
    "aten.linalg_norm(f32(2, 3, 4))",
    "aten.linalg_norm(f32(2, 3, 4), None, [0, 2], dtype=torch.float64)",
    "aten.linalg_norm(f32(2, 3), 3, -1, True)",
    "aten.linalg_norm(f32(2, 3), inf)",
    [
        f"aten.linalg_norm(f32(2, 3, 4), {order}, [-1, 1], {keep})"
        for order in ("1", "-inf")
        for keep in (True, False)
    ],
    raises("aten.linalg_norm(f32(2, 3, 4), 1)", "1 or 2 dimensions"),
    raises("aten.linalg_norm(f32(2, 3), 3)", "order"),
)

LABELS = "T([[0, 2], [-100, 1]])"

test_losses = compare(
    [f"aten.mse_loss(f32(2, 3), f32(2, 3), {reduction})" for reduction in range(3)],
    [
        f"aten.cross_entropy_loss(f32(2, 3, 2), {target}, {weight}, {reduction}, -100, {smoothing})"
        for target in (LABELS, "f32(2, 3, 2, low=0)")
        for weight, smoothing in [("None", 0.0), ("f32(3, low=0)", 0.2)]
        for reduction in range(3)
    ],
    "F.mse_loss(f32(3), f32(3)), F.mse_loss(f32(3), f32(3), reduction='none')",
    raises("F.mse_loss(f32(3), f32(3), reduction='max')", "reduction"),
    "aten.cross_entropy_loss(f32(3), T(1))",
    row("aten.cross_entropy_loss(f32(2, 3), T([1, 1]), None, 1, 1)", meta=False),
    raises("aten.cross_entropy_loss(f32(2, 3), T([0, 3]))", "3", error=RuntimeError),
    raises("aten.cross_entropy_loss(f32(2, 3), T([0]))", "labels", error=RuntimeError),
)

test_geometry = compare(
    [f"aten.affine_grid_generator(f32(2, 2, 3), [2, 1, 3, 4], {align})" for align in (True, False)],
    "aten.affine_grid_generator(f32(1, 3, 4), [1, 1, 2, 1, 4], False)",
    raises("aten.affine_grid_generator(f32(2, 2, 2), [2, 1, 3, 4], True)", "theta"),
    "aten.cross(f32(2, 3, 3), f32(1, 3, 3)), aten.linalg_cross(i64(2, 3), i64(2, 3))",
    raises("aten.cross(f32(2), f32(2))", "size 3"),
    raises("aten.linalg_cross(f32(2, 3), f32(2, 1))", "size 3"),
)
