"""Fake quantisation, which must round exactly as PyTorch's does."""

from . import FLOATS, compare, raises

PER_TENSOR = "torch.fake_quantize_per_tensor_affine"
PER_CHANNEL = "torch.fake_quantize_per_channel_affine"
SCALES = "f32(3, low=0.01, high=0.1)"

test_per_tensor = compare(
    [f"{PER_TENSOR}(make({dtype}, 9, 50), 0.013, 3, -128, 127)" for dtype in FLOATS],
    f"{PER_TENSOR}(torch.arange(-8, 9, device=device) / 4, 0.5, 1, -2, 3)",
    f"{PER_TENSOR}(f32(5, 4).t(), T([0.1]), T([5], torch.int32), 0, 15)",
    f"{PER_TENSOR}(T([inf, -inf, nan, 1e30]), 0.1, 0, -8, 7)",
    "aten.fake_quantize_per_tensor_affine_cachemask(f32(40), 0.1, 2, 0, 15)",
    "aten._fake_quantize_per_tensor_affine_cachemask_tensor_qparams("
    "f32(9), T([0.1]), T([2], torch.int32), T([0]), 0, 15)",
    raises(f"{PER_TENSOR}(f32(2), 0.1, 0, 5, 4)", "quant_min"),
    raises(f"{PER_TENSOR}(f32(2), 0.1, 20, 0, 15)", "zero_point"),
    raises(f"{PER_TENSOR}(i32(2), 0.1, 0, 0, 15)", "int32"),
    tol=1e-7,
)

test_per_channel = compare(
    [
        f"{PER_CHANNEL}(f32(3, 3, 3), {SCALES}, {zero_points}, {axis}, -16, 15)"
        for axis in range(3)
        for zero_points in ("i32(3)", "f32(3)")
    ],
    f"{PER_CHANNEL}(f16(3, 40), {SCALES}, i32(3), 0, -16, 15)",
    f"aten.fake_quantize_per_channel_affine_cachemask(f32(3, 20), {SCALES}, i32(3), 0, -16, 15)",
    raises(f"{PER_CHANNEL}(f32(2, 3), {SCALES}, i32(3), 0, -16, 15)", "each channel"),
    raises(f"{PER_CHANNEL}(f32(3), {SCALES}, i64(3), 0, -16, 15)", "int64"),
    raises(f"{PER_CHANNEL}(f32(3), {SCALES}, i32(3, low=20, high=30), 0, -16, 15)", "zero_point"),
    tol=1e-7,
)
