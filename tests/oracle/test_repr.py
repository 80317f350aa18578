from . import DTYPES, compare

TENSORS = """
f32(); f32(3); f32(2, 3); f32(2, 2, 2, 2); f32(30); f64(8); f64(2, 9); i64(40); i8(2, 3); b8(2, 20)
f32(0); f32(0, 3); i64(0); b8(2, 0); T(3.0); T([1.0, -20.0]); T([0.0, -0.0]); T([nan, 1.0, -inf])
T([1e-5, 1.0]); T([1.0, 1e4]); T([1e9]); T([0.5, 600.25]); T([nan]); T(1e-7, torch.float64)
f32(1001); f32(40, 40); i32(7, 2, 100); f32(2, 600); f32(4, 4, 4, 4, 4); f32(2, 3).to('meta')
i64(2).to('meta'); f32().to('meta')
"""

test_repr = compare(
    [
        f"repr({source.strip()}).replace('pyinterp.', 'torch.')"
        for source in TENSORS.strip().replace("\n", ";").split(";")
    ],
    [f"str(special({dtype})).replace('pyinterp.', 'torch.')" for dtype in DTYPES],
    [
        f"torch.set_printoptions({options}); text = repr(f32(9, 9)); "
        "torch.set_printoptions(profile='default'); text"
        for options in ("precision=1", "threshold=5, edgeitems=1", "linewidth=40", "sci_mode=True")
    ],
    meta=False,
)
