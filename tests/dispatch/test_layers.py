"""BackendSelect, Meta, autocast and the dispatch trace."""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest

import pyinterp
from pyinterp import bfloat16, float32, ops
from pyinterp.library import fallthrough_kernel


def test_factory_defined_in_python_is_routed_by_its_device(library, blue):
    lib = library("demo", "DEF")
    lib.define("where(*, Device? device=None) -> str")
    for key in ("CPU", "Meta", "PrivateUse1"):
        lib.impl("where", lambda device=None, key=key: key, key)
    devices = (None, "meta", pyinterp.device("privateuseone"))
    assert [ops.demo.where(device=each) for each in devices] == ["CPU", "Meta", "PrivateUse1"]
    assert not blue.eval("hasattr(ops.demo, 'where')")


def test_python_kernel_on_privateuse1_serves_a_base_factory(library, blue, x):
    library("aten", "IMPL").impl("empty.memory_format", lambda size, **options: x, "PrivateUse1")
    assert pyinterp.empty(2, device="privateuseone") is x
    with pytest.raises(NotImplementedError, match="no backend"):
        blue.exec("pyinterp.empty(2, device='privateuseone')")


def test_meta_tensors_have_shapes_and_no_data():
    huge = pyinterp.empty(10**6, 10**6, device="meta")
    result = (huge @ huge).softmax(-1).sum(0)
    assert (result.shape, result.device.type, result.data_ptr()) == ((10**6,), "meta", 0)
    with pytest.raises(RuntimeError, match="meta"):
        result.tolist()


def test_trace_shows_backend_select_and_tags_the_interpreter(script):
    source = """
        import pyinterp
        with pyinterp.Interpreter("blue") as blue, pyinterp.library.Library("aten", "IMPL") as lib:
            lib.impl("empty_strided", print, "ADInplaceOrView")
            options = dict(dtype=pyinterp.int64, device="meta", requires_grad=False)
            blue.call(pyinterp.ops.prims.arange, 0, 4, 1, **options)
    """
    result = script(source, os.environ | {"PYINTERP_SHOW_DISPATCH_TRACE": "1"})
    assert result.stderr.splitlines() == [
        "[call] op=[prims::arange], key=[BackendSelect], interpreter=[blue]",
        " [redispatch] op=[prims::arange], key=[Meta], interpreter=[blue]",
        "  [call] op=[aten::empty_strided], key=[BackendSelect], interpreter=[blue]",
        "   [redispatch] op=[aten::empty_strided], key=[Meta], interpreter=[blue]",
    ]
    assert script(source).stderr == ""


def dtypes():
    a = pyinterp.ones(2, 2)
    with pyinterp.autocast("cpu", dtype=pyinterp.bfloat16):
        return a.mm(a).dtype, a.matmul(a).dtype


def test_fallthrough_takes_mm_out_of_autocast_in_one_interpreter(blue):
    source = "a = pyinterp.ones(2, 2)\nwith pyinterp.autocast('cpu'): dtype = a.mm(a).dtype"

    def in_blue():
        blue.exec(source)
        return blue.eval("dtype")

    lib = pyinterp.library.Library("aten", "IMPL")
    lib.impl("mm", fallthrough_kernel, "AutocastCPU", allow_override=True)
    assert (dtypes(), in_blue()) == ((float32, bfloat16), bfloat16)
    del lib
    assert (dtypes(), in_blue()) == ((bfloat16, bfloat16), bfloat16)


def test_autocast_nests_and_leaves_float64_alone():
    a = pyinterp.ones(2, 2)
    with pyinterp.autocast("cpu", dtype=pyinterp.float16):
        with pyinterp.autocast("cpu", enabled=False):
            assert a.mm(a).dtype is float32
        assert (a.mm(a).dtype, a.add(a).dtype) == (pyinterp.float16, float32)
        assert a.double().mm(a.double()).dtype is pyinterp.float64
    assert a.mm(a).dtype is float32


def test_autocast_does_not_follow_a_thread_into_another_interpreter(blue):
    def on_worker():
        with pyinterp.autocast("cpu"):
            return blue.call(ops.aten.mm, pyinterp.ones(2, 2), pyinterp.ones(2, 2)).dtype

    with ThreadPoolExecutor(1) as worker:
        assert worker.submit(on_worker).result() is float32


def test_excluded_key_is_skipped(library, x):
    library("aten", "IMPL").impl("neg", lambda x: x, "AutogradCPU")
    with pyinterp.exclude_keys("Autograd"):
        assert x.neg().tolist() == [1, -2]
    assert x.neg() is x


def test_gradient_scopes_are_accepted(x):
    @pyinterp.no_grad()
    @pyinterp.inference_mode
    def negate(x):
        with pyinterp.inference_mode():
            return x.neg()

    assert negate(x).tolist() == [1, -2]


def test_tensor_in_a_list_chooses_the_backend_before_a_device_argument(library, x):
    lib = library("demo", "DEF")
    lib.define("move(Tensor[] xs, Device device) -> str")
    for key in ("CPU", "Meta"):
        lib.impl("move", lambda xs, device, key=key: key, key)
    assert (ops.demo.move([x], "meta"), ops.demo.move([], "meta")) == ("CPU", "Meta")
