"""Memory that comes from other libraries, or goes to them."""

import ctypes
from inspect import BufferFlags as Flags

import numpy as np
import pytest

import pyinterp


class Foreign:
    """An array of some other library: it speaks DLPack and nothing else."""

    def __init__(self, array):
        self.array = array
        self.asked = None

    def __dlpack__(self, **options):
        self.asked = options
        return self.array.__dlpack__(**options)


class OldForeign(Foreign):
    def __dlpack__(self, stream=None):
        return self.array.__dlpack__()


@pytest.mark.parametrize("dtype", ["bool", "bfloat16", "float32", "complex64"])
def test_a_dlpack_object_crosses_without_a_copy(dtype):
    source = pyinterp.ones(3, dtype=getattr(pyinterp, dtype))
    with pyinterp.Interpreter() as blue:
        blue.exec("def describe(given): return given['x'].data_ptr(), given['x'].dtype")
        seen = blue.call("__main__:describe", {"x": Foreign(source)})
    assert seen == (source.data_ptr(), source.dtype)


def test_a_program_takes_a_dlpack_object_without_a_copy():
    program = pyinterp.trace_program(lambda x: x.view(-1), pyinterp.zeros(2, 2))
    array = np.ones((2, 2), np.float32)
    assert program(Foreign(array)).data_ptr() == array.ctypes.data


@pytest.mark.parametrize("wrap", [Foreign, np.asarray])
def test_a_hosted_kernel_may_return_foreign_arrays(wrap):
    array = np.arange(3.0)
    with pyinterp.library.Library("exchange", "DEF", scope="process") as library:
        library.define("arrays(Tensor x) -> (Tensor, Tensor[])")
        library.impl("arrays", lambda x: (wrap(array), [wrap(array)]), "CPU")
        with pyinterp.Interpreter() as blue:
            one, (other,) = blue.call(pyinterp.ops.exchange.arrays, pyinterp.zeros(1))
    assert one.data_ptr() == other.data_ptr() == array.ctypes.data


def test_an_error_tells_another_librarys_tensor_from_ours():
    other = type("Tensor", (), {"__module__": "torch", "__dlpack__": None})
    with pytest.raises(TypeError, match=r"must be Tensor, not torch\.Tensor"):
        pyinterp.ops.aten.relu.default(other())


@pytest.mark.parametrize("wrap", [Foreign, OldForeign, pyinterp.from_numpy])
@pytest.mark.parametrize("copy", [None, False, True])
def test_from_dlpack_copies_only_when_asked(wrap, copy):
    array = np.arange(3.0)
    tensor = pyinterp.from_dlpack(wrap(array), copy=copy, device="cpu")
    array[0] = 7
    assert tensor.tolist() == [0 if copy else 7, 1, 2]


def test_from_dlpack_passes_its_options_to_the_producer():
    source = Foreign(np.zeros(1))
    pyinterp.from_dlpack(source, copy=False, device=pyinterp.device("cpu"))
    assert source.asked == {"max_version": (1, 0), "copy": False, "dl_device": (1, 0)}
    with pytest.raises(BufferError, match="CPU only"):
        pyinterp.from_dlpack(source, device="meta")


@pytest.mark.parametrize("convert", [pyinterp.tensor, pyinterp.as_tensor])
def test_arrays_that_no_tensor_can_view_are_converted(convert):
    wide = np.array([1, 2**32 - 1], np.uint32)
    assert convert(wide, dtype=pyinterp.int64).tolist() == [1, 2**32 - 1]
    assert convert(np.array([1j]), dtype=pyinterp.complex64).tolist() == [1j]
    assert convert(np.arange(3, dtype=">i4")[::-1]).tolist() == [2, 1, 0]
    with pytest.raises(TypeError, match=r"uint32.*dtype="):
        convert(wide)


def gives_buffer(tensor, flags):
    view = ctypes.create_string_buffer(256)  # Room for a Py_buffer.
    try:
        ctypes.pythonapi.PyObject_GetBuffer(ctypes.py_object(tensor), view, flags)
    except BufferError:
        return False
    ctypes.pythonapi.PyBuffer_Release(view)
    return True


def test_a_buffer_request_gets_the_order_that_it_asks_for():
    orders = [Flags.C_CONTIGUOUS, Flags.F_CONTIGUOUS, Flags.ANY_CONTIGUOUS, Flags.STRIDES]
    x = pyinterp.zeros(2, 4)
    for tensor in (x, x.T, x[:1], x[:, ::2], x[:0].T):
        flags = tensor.numpy().flags
        expected = [flags.c_contiguous, flags.f_contiguous, flags.forc, True]
        assert [gives_buffer(tensor, order) for order in orders] == expected
