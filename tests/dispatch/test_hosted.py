import numpy as np
import pytest

import pyinterp
from pyinterp import ops


@pytest.fixture
def host(library):
    lib = library("host", "DEF", scope="process")

    def add(name, function, returns="Tensor"):
        lib.define(f"{name}(Tensor x) -> {returns}")
        lib.impl(name, function, "CPU")

    add.lib = lib
    return add


def test_hosted_kernel_uses_numpy_on_the_callers_memory(host, blue):
    host("flip", lambda x: pyinterp.from_dlpack(np.from_dlpack(x)[::-1].copy()))
    host("address", lambda x: np.from_dlpack(x).ctypes.data, "int")
    assert blue.eval("ops.host.flip(x).tolist(), ops.host.address(x) == x.data_ptr()") == (
        [2, -1],
        True,
    )


def test_a_hosted_kernel_cannot_keep_a_tenants_own_buffer(host, blue):
    kept = []
    host.lib.define("add_all(Tensor(a!) total, Tensor[] terms) -> Tensor(a!)")
    host.lib.impl("add_all", lambda y, xs: kept.extend([y, *xs]) or y.add_(sum(xs)), "CPU")
    host("clear", lambda x: x.zero_())
    blue.exec("""
        data = bytearray([1, 2, 3, 4])
        lent = pyinterp.frombuffer(data, dtype=pyinterp.uint8)
        result = ops.host.add_all(lent[:2], [lent[2:]])
    """)
    assert blue.eval("list(data), result.data_ptr() == lent.data_ptr()") == ([4, 6, 3, 4], True)
    with pytest.raises(RuntimeError, match="frozen"):
        blue.exec("ops.host.clear(lent)")
    blue.exec("del lent, result; data.clear()")  # It would raise if a tensor still had it.
    assert [each.tolist() for each in kept] == [[4, 6], [3, 4]]


def test_tenant_overrides_a_hosted_kernel(host, blue, green):
    host("f", lambda x: x + 1)
    blue.exec('pyinterp.override("host::f", lambda base, x: base(x) * 10)')
    assert [each.eval("ops.host.f(x).tolist()") for each in (blue, green)] == [[0, 30], [0, 3]]


def test_hosted_kernel_sees_the_base_alone(host, library, blue, x):
    class Broken(pyinterp.TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            return func(*args) if func.namespace == "host" else args[0]

    host("f", lambda x: x.neg())
    host("sees_private", lambda x: hasattr(ops.private, "g"), "bool")
    library("private", "DEF").define("g() -> ()")
    blue.exec('pyinterp.override("aten::neg", lambda base, x: x)')
    with pyinterp.override("aten::neg", lambda base, x: x), Broken():
        assert ops.host.f(x).tolist() == blue.eval("ops.host.f(x).tolist()") == [1, -2]
    assert (hasattr(ops.private, "g"), ops.host.sees_private(x), hasattr(ops.private, "g")) == (
        True,
        False,
        True,
    )


def test_hosted_kernel_draws_the_callers_random_numbers(host, blue):
    host("noise", pyinterp.rand_like)
    pyinterp.manual_seed(1)
    drawn = blue.eval("pyinterp.manual_seed(1) or ops.host.noise(x).tolist()")
    assert pyinterp.rand(2).tolist() == drawn


def test_tenants_own_kernel_stays_above_a_later_base_kernel(library, blue, green):
    blue.exec('pyinterp.override("aten::neg", lambda base, x: base(x) + 10)')
    lib = library("aten", "IMPL", scope="process")
    lib.impl("neg", lambda x: x, "OverrideCPU")
    assert [each.eval("x.neg().tolist()") for each in (blue, green)] == [[9, 12], [-1, 2]]
    lib._destroy()
    assert [each.eval("x.neg().tolist()") for each in (blue, green)] == [[11, 8], [1, -2]]


def test_tenants_definition_survives_a_later_base_one(host, blue, green):
    blue.exec('lib = Library("host", "DEF"); lib.define("f(int n) -> int"); lib.impl("f", abs)')
    host("f", lambda x: x)
    assert (blue.eval("ops.host.f(-3)"), green.eval("ops.host.f(x).tolist()")) == (3, [-1, 2])


def test_error_in_a_hosted_kernel_reaches_the_tenant_as_its_type(host, blue):
    host("f", lambda x: {}["absent"])
    blue.exec("""
        try:
            ops.host.f(x)
        except KeyError as error:
            seen = error.args, error.__notes__[0], str(error.__cause__)
    """)
    args, note, cause = blue.eval("seen")
    assert args == ("absent",) and "host::f" in note and "test_hosted.py" in cause


def test_tenants_follow_the_removal_of_a_hosted_operator(host, blue):
    host("f", lambda x: x)
    blue.exec("f = ops.host.f.default")
    host.lib._destroy()
    assert not blue.eval("hasattr(ops.host, 'f')")
    with pytest.raises(RuntimeError, match="host::f: no such operator"):
        blue.exec("f(x)")


def test_tenant_cannot_change_the_base(blue):
    with pytest.raises(RuntimeError, match='main interpreter, not "blue"'):
        blue.exec('Library("host", "DEF", scope="process")')
