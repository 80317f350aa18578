"""Which object a kernel, a caller or another interpreter gets for a tensor."""

import numpy as np
import pytest

import pyinterp
from pyinterp import Tensor, ops

from .test_modes import Wrapper

aten = ops.aten


class Plain(Tensor):
    pass


def test_in_place_operator_returns_its_argument_whatever_a_subclass_returns(x):
    wrapper = before = Wrapper(x.clone())
    wrapper += 1
    assert wrapper is before
    assert x.copy_(wrapper) is x
    assert x.tolist() == [0, 3]


def test_kernel_gets_and_returns_the_objects_themselves(library, x):
    lib, plain, made = library("demo", "DEF"), Plain(x), Plain(x + 1)
    lib.define("f(Tensor a, Tensor b, Tensor?[] more, int[] sizes) -> (Tensor, Tensor)")
    seen = []
    lib.impl("f", lambda a, b, more, sizes: seen.extend([a, b, *more]) or (made, b), "CPU")
    results = ops.demo.f(plain, x, [None, made], range(2))
    assert list(map(id, seen)) == list(map(id, [plain, x, None, made]))
    assert list(map(id, results)) == [id(made), id(x)]


def test_constructor_refuses_arguments_that_it_would_ignore(x):
    class Tagged(Tensor):
        def __init__(self, data, tag):
            self.tag = tag

    assert Tagged(x, tag="t").tag == "t"
    for make in (lambda: Tensor(data=[1]), lambda: Plain([1], device="meta"), lambda: Tensor(x, x)):
        with pytest.raises(TypeError, match="only data or sizes"):
            make()


def test_no_kernel_reads_the_shell_of_a_wrapper_subclass(x):
    wrapper = Wrapper(x)
    with pytest.raises(RuntimeError, match="no data of its own"):
        Tensor(wrapper)
    with pytest.raises(RuntimeError, match="no data of its own"):
        super(Wrapper, Wrapper).__torch_dispatch__(aten.neg.default, (), (wrapper,))
    with (
        pyinterp.override("aten::cat", lambda base, tensors: base([wrapper])),
        pytest.raises(RuntimeError, match=r"aten::cat.*Wrapper has none of its own"),
    ):
        aten.cat([x])


def test_base_of_a_composite_takes_a_wrapper_subclass(x):
    with pyinterp.override("aten::matmul", lambda base, a, b: base(a, Wrapper(b))):
        assert (x @ x).inner.item() == 5


def test_hosted_kernel_cannot_hand_over_a_wrapper_or_see_a_private_operator(library, blue):
    library("mine", "DEF").define("f() -> ()")
    host = library("host", "DEF", scope="process")
    host.impl(host.define("wrap(Tensor x) -> Tensor"), Wrapper, "CPU")
    host.impl(host.define("peek() -> ()"), lambda: ops.mine.f())
    with pytest.raises(RuntimeError, match=r"host::wrap.*cannot hand over"):
        blue.exec("ops.host.wrap(x)")
    with pytest.raises(AttributeError, match=r"mine::f.* in the base"):
        blue.exec("ops.host.peek()")


def test_subclass_crosses_without_a_copy(blue, x):
    class Local(Tensor):
        pass

    class Boxed(Tensor):
        @classmethod
        def __torch_dispatch__(cls, func, types, args, kwargs):
            return func(args[0].inner)

    local, boxed = Local(x), Tensor._make_wrapper_subclass(Boxed, [2])
    local.tag, boxed.inner = "t", x
    assert blue.call(lambda t: (type(t).__name__, t.tag, t.data_ptr()), local) == (
        "Local",
        "t",
        x.data_ptr(),
    )
    assert blue.call(lambda t: (t.neg().tolist(), t.inner.data_ptr()), boxed) == (
        [1, -2],
        x.data_ptr(),
    )


def test_functions_and_every_numpy_float_cross(blue, x):
    assert blue.call(pyinterp.add, x, np.longdouble(1)).tolist() == [0, 3]
    with pytest.raises(TypeError, match="mask"):
        blue.call(len, np.ma.array([1.0], mask=[True]))


def test_object_of_one_interpreter_used_in_another_names_both(library, blue):
    lib = library("mine", "DEF")
    lib.define("f() -> ()")
    for action in (
        lambda: blue.call(ops.mine.f),
        lambda: blue.prepare_main(op=ops.mine.f.default),
        lambda: blue.prepare_main(lib=lib),
    ):
        with pytest.raises(Exception, match='from interpreter "main" to interpreter "blue"'):
            action()
    with pytest.raises(TypeError, match='from interpreter "blue" to interpreter "main"'):
        blue.eval("Library('theirs', 'DEF')")
