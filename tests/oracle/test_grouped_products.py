"""The products by which a mixture of experts applies its experts."""

from . import compare, raises

ENDS = "T([3, 3, 8], torch.int32)"

test_grouped_mm = compare(
    f"aten._grouped_mm(f32(8, 4), f32(3, 4, 8), {ENDS})",
    f"aten._grouped_mm(f32(8, 4), f32(3, 8, 4).transpose(1, 2), {ENDS})",
    "aten._grouped_mm(f32(3, 2, 4), f32(4, 8), T([4, 4, 8], torch.int32))",
    "aten._grouped_mm(f32(4, 8), f32(8, 4), T([4, 4, 8], torch.int32))",
    "aten._grouped_mm(f32(3, 2, 4), f32(3, 4, 4))",
    f"aten._grouped_mm(bf16(8, 8), bf16(3, 8, 8), {ENDS})",
    raises("aten._grouped_mm(f32(8, 4), f32(3, 4, 8))", "offs"),
    raises(f"aten._grouped_mm(f32(8, 4), f32(2, 4, 8), {ENDS})", "groups"),
    raises(f"aten._grouped_mm(f32(8, 4), f32(3, 8, 8), {ENDS})", "4 != 8"),
    raises(f"aten._grouped_mm(f32(8, 4), f32(3, 4, 8), {ENDS}, f32(8))", "bias"),
)
