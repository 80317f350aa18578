"""DLPack, the buffer protocol and freezing."""

import array
import gc
import weakref

import numpy as np
import pytest

import pyinterp
from pyinterp import _C

DTYPES = ["bool", "uint8", "int8", "int16", "int32", "int64", "float16", "float32", "float64"]


@pytest.mark.parametrize("name", DTYPES)
@pytest.mark.parametrize(
    ("take", "give"),
    [(pyinterp.from_dlpack, np.from_dlpack), (_C.from_buffer, lambda t: np.asarray(memoryview(t)))],
)
def test_strided_memory_goes_both_ways_without_a_copy(name, take, give):
    original = np.arange(24).reshape(4, 6).astype(name)[1:, ::2].T
    tensor = take(original)
    assert (tensor.dtype, tensor.tolist()) == (getattr(pyinterp, name), original.tolist())
    back = give(tensor)
    assert (back.ctypes.data, back.strides, back.dtype) == (
        original.ctypes.data,
        original.strides,
        original.dtype,
    )


def test_bfloat16_crosses_by_dlpack_only():
    tensor = pyinterp.tensor([1.5], dtype=pyinterp.bfloat16)
    assert pyinterp.from_dlpack(tensor.__dlpack__()).tolist() == [1.5]
    with pytest.raises(BufferError, match="bfloat16"):
        memoryview(tensor)


def test_array_is_released_in_its_own_interpreter_when_a_tenant_drops_it(blue):
    owner = np.ones(3)
    alive = weakref.ref(owner)
    blue.prepare_main(borrowed=pyinterp.from_dlpack(owner))
    del owner
    gc.collect()
    assert alive() is not None
    blue.exec("del borrowed")
    blue.exec("pass")
    assert alive() is None


@pytest.mark.parametrize(
    ("source", "error", "message"),
    [
        (np.ones(3)[::-1], ValueError, "negative"),
        (np.ones(3, np.uint32), TypeError, "no tensor dtype"),
        ([1], TypeError, "__dlpack__"),
    ],
)
def test_memory_that_no_tensor_can_view_is_refused(source, error, message):
    with pytest.raises(error, match=message):
        pyinterp.from_dlpack(source)


def test_capsule_is_used_once(x):
    capsule = x.__dlpack__()
    pyinterp.from_dlpack(capsule)
    with pytest.raises(RuntimeError, match="already used"):
        pyinterp.from_dlpack(capsule)


def test_freezing_covers_earlier_views_other_interpreters_and_exports(blue, x):
    view = x[1:]
    assert x.freeze() is x
    for write in (
        view.zero_,
        lambda: pyinterp.neg(x, out=x),
        lambda: blue.call(pyinterp.ops.aten.neg_, x),
    ):
        with pytest.raises(RuntimeError, match="frozen"):
            write()
    assert memoryview(view).readonly and not np.from_dlpack(x).flags.writeable
    with pytest.raises(BufferError, match="read-only"):
        x.__dlpack__()
    assert (x.tolist(), x.freeze() is x, x.clone().is_frozen) == ([-1, 2], True, False)


def test_freezing_memory_that_others_can_write_gives_a_copy(x):
    buffer = array.array("f", [-1, 2])
    for tensor, writer in ((x, memoryview(x)), (_C.from_buffer(buffer), buffer)):
        frozen = tensor.freeze()
        writer[0] = 9
        assert (frozen.tolist(), frozen.is_frozen, tensor.tolist()) == ([-1, 2], True, [9, 2])


def test_read_only_memory_stays_read_only():
    with pytest.raises(RuntimeError, match="read-only"):
        _C.from_buffer(b"abc").zero_()


@pytest.mark.parametrize(
    ("data", "error"),
    [
        ([[1], [2, 3]], ValueError),
        ([1, [2]], ValueError),
        ([[1], 2], ValueError),
        ([[], [1]], ValueError),
        (["a"], TypeError),
        ([2**70], RuntimeError),
    ],
)
def test_data_that_is_no_tensor_is_refused(data, error):
    with pytest.raises(error):
        pyinterp.tensor(data)
