from concurrent.futures import ThreadPoolExecutor

import pytest

import pyinterp
from pyinterp import Tensor, TorchDispatchMode, ops
from pyinterp.library import register_torch_dispatch

aten = ops.aten


class Log(TorchDispatchMode):
    def __init__(self, seen=None):
        self.seen = [] if seen is None else seen

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        self.seen.append(func)
        return func(*args, **kwargs)


class Wrapper(Tensor):
    def __new__(cls, inner):
        self = Tensor._make_wrapper_subclass(cls, inner.shape, inner.stride(), dtype=inner.dtype)
        self.inner = inner
        return self

    @classmethod
    def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
        def unwrap(value):
            if isinstance(value, list):
                return [unwrap(each) for each in value]
            return value.inner if isinstance(value, Wrapper) else value

        result = func(*map(unwrap, args), **kwargs)
        return cls(result) if isinstance(result, Tensor) else result


def test_mode_sees_overloads_with_composites_decomposed(x):
    row, weight = x.view(1, 2), pyinterp.ones(2, 2)
    with Log() as log:
        aten.linear(row, weight, x) + 1
    assert log.seen == [aten.t.default, aten.addmm.default, aten.add.Tensor]


def test_modes_nest_innermost_first(x):
    order = []

    class Named(Log):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            order.append(self.seen)
            return func(*args, **kwargs)

    with Named("outer"), Named("inner"):
        x.neg()
    x.neg()
    assert order == ["inner", "outer"]


def test_mode_belongs_to_one_thread_in_one_interpreter(blue, x):
    def on_worker():
        with Log() as log:
            blue.exec("x.neg()")  # On this very thread.
            with ThreadPoolExecutor(1) as other:
                other.submit(x.neg).result()
            x.abs()
        return log.seen

    with ThreadPoolExecutor(1) as worker:
        assert worker.submit(on_worker).result() == [aten.abs.default]


def test_mode_of_a_tenant_stays_entered_between_calls(blue, x):
    blue.exec("""
        class Identity(pyinterp.TorchDispatchMode):
            def __torch_dispatch__(self, func, types, args=(), kwargs=None):
                return args[0]
        Identity().__enter__()
    """)
    assert (blue.eval("x.neg().tolist()"), x.neg().tolist()) == ([-1, 2], [1, -2])


def test_mode_is_back_in_place_after_it_raises(x):
    class Failing(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            return {}[func]

    with Failing():
        for _ in range(2):
            with pytest.raises(KeyError, match="aten::neg: the __torch_dispatch__ of Failing"):
                x.neg()
    assert x.neg().tolist() == [1, -2]


def test_wrapper_subclass_is_found_in_lists_and_through_composites(x):
    assert aten.cat([x, Wrapper(x)]).inner.tolist() == [-1, 2, -1, 2]
    result = aten.linear(x.view(1, 2), Wrapper(pyinterp.ones(3, 2)))
    assert (type(result), result.shape, result.inner.tolist()) == (Wrapper, (1, 3), [[1, 1, 1]])
    assert result[0, 0].item() == 1


def test_wrapper_subclass_refuses_to_show_data_that_it_lacks(x):
    for read in (Tensor.tolist, memoryview, Tensor.__dlpack__):
        with pytest.raises(RuntimeError, match="no data of its own"):
            read(Wrapper(x))


def test_subclass_with_data_reaches_the_kernel_through_super(x):
    class Doubling(Tensor):
        @classmethod
        def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
            return super().__torch_dispatch__(func, types, args, kwargs) * 2

    class Plain(Tensor):
        pass

    assert Tensor._make_subclass(Doubling, x).neg().tolist() == [2, -4]
    assert x.as_subclass(Plain).neg().tolist() == [1, -2]


def test_subclass_is_asked_before_its_parent_and_may_decline(x):
    asked = []

    class Declining(Wrapper):
        @classmethod
        def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
            asked.append(types)
            return NotImplemented

    assert (Wrapper(x) + Declining(x)).inner.tolist() == [-2, 4]
    assert asked == [(Declining, Wrapper)]
    with pytest.raises(TypeError, match=r"aten::neg: .*Declining.*NotImplemented"):
        aten.neg(Declining(x))


def test_mode_runs_before_a_subclass(x):
    wrapped = Wrapper(x)
    with Log() as log:
        result = wrapped.neg()
    assert (log.seen, result.inner.tolist()) == ([aten.neg.default], [1, -2])


def test_rule_replaces_torch_dispatch_for_one_operator(library, blue, x):
    lib = library("aten", "FRAGMENT")
    register_torch_dispatch(
        "aten::neg", Log, lambda mode, func, types, args, kwargs: args[0], lib=lib
    )
    register_torch_dispatch(
        "aten::neg", Wrapper, lambda cls, func, types, args, kwargs: args[0].inner, lib=lib
    )
    with Log() as log:
        assert x.neg() is x
        x.abs()
    assert (log.seen, Wrapper(x).neg() is x) == ([aten.abs.default], True)
    assert blue.eval("pyinterp._C.dispatch_rules") == {}
    lib._destroy()
    assert type(Wrapper(x).neg()) is Wrapper


def test_subclass_that_calls_itself_is_told_to_unwrap(x):
    class Again(Tensor):
        @classmethod
        def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
            return func(*args, **kwargs)

    with pytest.raises(RecursionError, match=r"Again.*unwrap the arguments"):
        Again(x).neg()
