"""Elementwise operators and reductions, where NumPy or plain Python can say what is right."""

import os
import subprocess
import sys
import threading

import numpy as np
import pytest

import pyinterp

aten = pyinterp.ops.aten
tensor = pyinterp.from_dlpack

NUMPY_NAMES = {
    **{name: name for name in "exp exp2 expm1 log log2 log10 log1p".split()},
    **{name: name for name in "sin cos tan sinh cosh tanh".split()},
    **{f"a{name}": f"arc{name}" for name in "sin cos tan sinh cosh tanh".split()},
}
EVERY_FUNCTION = f"[getattr(pyinterp.ops.aten, name)(x) for name in {list(NUMPY_NAMES)}]"


def run_python(source, **environment):
    command = [sys.executable, "-c", source]
    return subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)


def random_view(random, shape, dtype):
    """An array of this shape whose dimensions are shuffled in memory, some with gaps."""
    order = random.permutation(len(shape))
    steps = random.choice([1, 1, 2], len(shape))
    base = random.uniform(-50, 50, [shape[d] * steps[d] for d in order]).astype(dtype)
    view = np.asarray(base).transpose(np.argsort(order))
    return view[(*(slice(None, None, step) for step in steps), ...)]


def random_shape(random):
    shape = random.choice([1, 2, 3, 5], random.randint(0, 5)).tolist()
    if shape:
        shape[random.randint(len(shape))] = int(random.choice([4, 31, 33, 513, 1025]))
    return shape


def check_random_layouts(seed):
    random = np.random.RandomState(seed)
    for _ in range(60):
        shape = random_shape(random)
        other = [size if random.rand() < 0.7 else 1 for size in shape]
        a = random_view(random, shape, random.choice(["int16", "float16", "float32"]))
        b = random_view(random, other, "float32")
        out = random_view(random, shape, random.choice(["float32", "float64"]))
        aten.sub(tensor(a), tensor(b), out=tensor(out))
        np.testing.assert_array_equal(out, a.astype("float32") - b)
        np.testing.assert_array_equal(aten.lt(tensor(a), tensor(b)), a < b)
        aten.copy_(tensor(out), tensor(a))
        np.testing.assert_array_equal(out, a)

        dims = tuple(d for d in range(len(shape)) if random.rand() < 0.5) or None
        total = aten.sum(tensor(a), dims, dtype=pyinterp.float64)
        np.testing.assert_allclose(total, a.sum(dims, "float64"), rtol=1e-12, atol=1e-9)
        np.testing.assert_array_equal(aten.amax(tensor(a), dims or []), a.max(dims))


@pytest.mark.parametrize("seed", range(4))
def test_any_layout_gives_numpys_result(seed):
    check_random_layouts(seed)


@pytest.mark.parametrize("capability", ["baseline", "avx2", "avx512"])
def test_every_instruction_set_gives_numpys_result(capability):
    source = f"import runpy; runpy.run_path({__file__!r})['check_random_layouts'](4)"
    result = run_python(source, PYINTERP_CPU_CAPABILITY=capability)
    if capability != "baseline" and "PYINTERP_CPU_CAPABILITY" in result.stderr:
        pytest.skip(f"this CPU has no {capability}")
    assert result.returncode == 0, result.stderr


def check_tenants_match_numpy():
    start = threading.Barrier(4)
    results = {}

    def tenant(index, array):
        with pyinterp.Interpreter() as interpreter:
            interpreter.prepare_main(x=array)
            interpreter.exec("import pyinterp")
            start.wait()
            results[index] = interpreter.eval(EVERY_FUNCTION)

    wide = np.random.RandomState(0).uniform(-3, 3, 100_000)
    arrays = [wide, wide.astype("float32"), wide[::2], wide.astype("float32")[::3]]
    threads = [threading.Thread(target=tenant, args=job) for job in enumerate(arrays)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    for index, array in enumerate(arrays):
        for name, result in zip(NUMPY_NAMES.values(), results[index], strict=True):
            with np.errstate(all="ignore"):
                expected = getattr(np, name)(np.ascontiguousarray(array))
            assert np.from_dlpack(result).tobytes() == expected.tobytes(), name


def test_tenants_that_race_to_first_use_get_numpys_bits():
    result = run_python(
        f"import runpy; runpy.run_path({__file__!r})['check_tenants_match_numpy']()"
    )
    assert result.returncode == 0, result.stderr


def test_scalar_overload_reaches_only_the_callers_override():
    call = "pyinterp.ops.aten.add.Scalar(pyinterp.tensor([5.0]), 2).item()"
    with pyinterp.Interpreter() as changed, pyinterp.Interpreter() as plain:
        plain.exec("import pyinterp")
        changed.exec(
            "import pyinterp\n"
            "@pyinterp.override('aten::add.Tensor')\n"
            "def add(base, x, y): return x * y"
        )
        assert (changed.eval(call), plain.eval(call)) == (10, 7)


def test_equal_ignores_an_override_of_eq():
    with pyinterp.Interpreter() as tenant:
        tenant.exec(
            "import pyinterp\n"
            "@pyinterp.override('aten::eq.Tensor')\n"
            "def eq(base, x, y): return x != y\n"
            "x = pyinterp.ones(1)"
        )
        assert tenant.eval("bool(x == x), pyinterp.equal(x, x)") == (False, True)


@pytest.mark.parametrize("dtype", ["int8", "int32", "int64"])
def test_lowest_integer_divided_by_minus_one_wraps(dtype):
    lowest = np.iinfo(dtype).min
    x = tensor(np.array([lowest], dtype))
    assert aten.floor_divide(x, -1).item() == lowest
    assert aten.div(x, -1, rounding_mode="trunc").item() == lowest
    assert aten.remainder(x, -1).item() == aten.fmod(x, -1).item() == 0


def test_any_nonzero_byte_is_true():
    mask = tensor(np.array([0, 1, 2, 128], "uint8").view("bool"))
    assert aten.sum(mask).item() == 3
    assert aten.logical_and(mask, mask[1]).tolist() == [False, True, True, True]
    assert aten.where(mask, 1, 0).tolist() == [0, 1, 1, 1]


def test_long_float64_sums_lose_nothing():
    tenths = pyinterp.full((1, 2), 0.1, dtype=pyinterp.float64).expand(10**6, 2)
    assert aten.sum(tenths, [0]).tolist() == [1e5, 1e5]
    assert aten.sum(tenths.contiguous()).item() == pytest.approx(2e5, rel=1e-15)


@pytest.mark.parametrize(
    "write",
    [
        "aten.add_(x, 1)",
        "aten.add_(x.t(), x.t())",
        "aten.exp(pyinterp.ones(2, 2), out=x)",
        "aten.copy_(x, x)",
        "aten.zero_(x)",
        "aten.fill_(x[:, 0], 2)",
        "aten.masked_fill_(x, x > 0, 2)",
        "aten.cumsum_(x, 0)",
        "aten.sum(x, [0], out=x[0])",
    ],
)
def test_frozen_tensor_is_never_written(write):
    x = pyinterp.ones(2, 2).freeze()
    with pytest.raises(RuntimeError, match="frozen"):
        eval(write, globals(), {"x": x})
    assert x.tolist() == [[1, 1], [1, 1]]


def test_refused_second_output_leaves_the_first_alone():
    values = pyinterp.zeros(2)
    with pytest.raises(RuntimeError, match="out to be int64"):
        aten.max(pyinterp.ones(2, 3), 1, max=values, max_values=pyinterp.zeros(2))
    assert values.tolist() == [0, 0]


@pytest.mark.parametrize("shape", [(0,), (3,), (1, 2), (2, 2)])
def test_out_is_never_resized(shape):
    x = pyinterp.ones(2)
    for call in (lambda out: aten.add(x, x, out=out), lambda out: aten.cumsum(x, 0, out=out)):
        with pytest.raises(RuntimeError, match="never resized"):
            call(pyinterp.empty(shape))


def test_two_imports_of_one_array_overlap():
    array = np.arange(9.0)
    with pytest.raises(RuntimeError, match="single memory location"):
        aten.add_(tensor(array[1:]), tensor(array[:-1]))


def test_only_a_zero_dimensional_cpu_input_may_join_another_device():
    meta = pyinterp.empty(2, device="meta")
    assert aten.add(meta, pyinterp.tensor(1.0)).is_meta
    for call in (
        lambda: aten.add(meta, pyinterp.ones(2)),
        lambda: aten.add_(pyinterp.ones(2), meta),
        lambda: aten.add_(pyinterp.ones(()), meta[0]),
        lambda: aten.abs(pyinterp.ones(2), out=meta),
    ):
        with pytest.raises(RuntimeError, match="same device"):
            call()


def test_meta_needs_no_memory():
    column = pyinterp.empty(10**8, 1, device="meta")
    huge = aten.where(column > 0, column.t(), 0.5).tanh().to(pyinterp.float16)
    assert huge.shape == huge.cumsum(0).shape == (10**8, 10**8)
    assert huge.var(0).shape == huge.argmax(1).shape == (10**8,)


def test_result_too_large_is_refused():
    column = pyinterp.ones(1, 1).expand(2**40, 1)
    with pytest.raises(RuntimeError, match=r"too large|overflow"):
        aten.add(column, column.t())


def test_highest_rank_works():
    x = pyinterp.arange(6.0).view(2, *[1] * 62, 3).transpose(0, 63)
    assert aten.sum(x + x, [63]).flatten().tolist() == [6, 10, 14]


def test_endless_reduction_can_be_interrupted():
    read, write = os.pipe()
    with pyinterp.Interpreter() as tenant, open(read, "rb") as started, open(write, "wb"):
        tenant.exec(
            "import os, pyinterp\n"
            "@pyinterp.override('aten::sum.dim_IntList')\n"
            "def announce(base, *args):\n"
            f"    os.write({write}, b'!')\n"
            "    return base(*args)"
        )
        future = tenant.submit(aten.sum.default, pyinterp.ones(1).expand(2**60))
        started.read(1)
        tenant.interrupt()
        assert "was interrupted" in str(future.exception())


@pytest.mark.parametrize("method", ["copy_", "add_"])
@pytest.mark.parametrize("shift", [1, -1])
def test_views_with_gaps_that_overlap_are_read_before_they_are_written(method, shift):
    parts = [(slice(None), slice(1, None)), (slice(None), slice(-1))]
    written, read = parts[::shift]
    x = pyinterp.arange(120.0).view(3, 40)
    expected = x.clone()
    getattr(expected[written], method)(x[read])
    getattr(x[written], method)(x[read])
    assert x.equal(expected)
