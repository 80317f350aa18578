"""`x[index]` and `x[index] = value`: results, aliasing, and the operators that they call."""

import random

from . import compare, raises, row

SETUP = "x = f32(4, 3, 2); i = T([2, 0]); m = T([[True, False, True]] * 4)"
VIEWS = """
0; -1; 1, 2; 1, 2, -1; :; 1:; :-1; ::2; 3:1; 1:99; -10**30:10**30; :, :; 0:4, 0:9; :, 1; :, 1:, ::2;
...; (); ..., 0; 0, ..., 1; ..., ...; None; ..., None; :, None, 1; None, 0, None; np.int64(1);
np.int8(1):, np.int32(0)
""".strip().split(";")
GATHERS = """
i; i, :; :, i; i, i; i, :, [0, 1]; i, 1; 0, i; i, None; ..., [1]; i[:, None], i; i.int(); [0, -1];
[[0, 1], [1, 2]]; [[0, 1], [1, 2]], 0; []; range(2); (0, 1), (1, 2); True; False; 0, True; 1:, i, 0
""".strip().split(";")
BY_VALUE = """
m; m, 1; m, i[1:]; :, m[0]; ..., m[0], :; [True, False, True, False]; T(1); T(1), 0;
T(1):; T(True); T(False), 1
""".strip().split(";")

test_read = compare(
    [row(f"{SETUP}; x[{index.strip()}]", strides=True) for index in VIEWS],
    [f"{SETUP}; x[{index.strip()}]" for index in GATHERS],
    [row(f"{SETUP}; x[{index.strip()}]", meta=False) for index in BY_VALUE],
    calls=True,
)

test_write = compare(
    [f"{SETUP}; x[{index.strip()}] = 7; x" for index in VIEWS + GATHERS + BY_VALUE],
    [
        f"{SETUP}; x[{index}] = {value}; x"
        for index in ("0", ":, 1", "i")
        for value in ("f32()", "f32(2)", "f32(1, 2)", "f32(1, 1, 1, 2)", "f32(1)")
    ],
    "x = f32(2, 3); x[0] = i64(3); x[:] = f32(2, 3); x[1, 1] += 1; x[[0]] *= 2; x",
    calls=True,
    meta=False,
)

test_arrays_and_numbers = compare(
    "x = f32(3, 2); x[np.array([2, 0])], x[np.array([True, False, True])], x[:, np.array([[1]])]",
    "x = i32(3); x[0] = 2.7; x[1] = True; x[2] = np.int64(4); x",
    "x = f64(2); x[0] = 0.1; x",
    "f32(3)[T([1, 0, 1], torch.uint8)]",
    "x = f32(3); x[1:][0] = 5; x[[0]][0] = 6; x",
    "x = f32(); x[...] = 1; x[None], x[()], x",
    meta=False,
    tol=0,
)

test_mistakes = compare(
    raises("f32(2)[2]", "2"),
    raises("f32(2)[[0, 5]]", "5"),
    raises("f32(2)[0, 0]", "too many indices"),
    raises("f32()[0]", "item"),
    raises("f32()[:]"),
    raises("f32(2)[::-1]", "greater than zero"),
    raises("f32(2)[::0]", "greater than zero"),
    raises("f32(2)[0.5]", "not float"),
    raises("f32(2)[0.5:]", "slice bounds"),
    raises("f32(2)['a']", "not str", error=IndexError),
    raises("f32(2)[f32(1)]"),
    raises("f32(2)[b8(3)]"),
    raises("x = f32(2); x[0] = [1]; x", "cannot assign a list"),
    raises("x = f32(2); x[:] = f32(3); x"),
    raises("x = u8(2); x[0] = 300; x"),
    raises("x = f32(2); del x[0]; x"),
)


def mixed_indices(count):
    parts = ["0", "-1", ":", "1:", "::2", "None", "...", "[1, 0]", "T([[0], [1]])", "True"]
    parts += ["T([True, False, True])", "T([[True, False, True]] * 3)"]
    choose = random.Random(0)
    return [", ".join(choose.choices(parts, k=choose.randint(2, 5))) for _ in range(count)]


test_mixtures = compare(
    [f"x = f32(3, 3, 3, 3); y = x[{i}].clone(); x[{i}] = 0; x, y" for i in mixed_indices(150)],
    meta=False,
    may_raise=True,
    calls=True,
)
