"""Every `with` block is left, wherever an interrupt lands."""

import contextlib
import signal

import pytest

import pyinterp
from pyinterp import _C
from pyinterp.library import Library
from pyinterp.utils._python_dispatch import _disable_current_modes


class Through(pyinterp.TorchDispatchMode):
    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        return func(*args, **(kwargs or {}))


def nothing(*args):
    pass


def library_block():
    with Library("scopes", "DEF") as library:
        library.define("f(Tensor x) -> ()")
        library.impl("f", nothing, "CPU")
        pyinterp.library.register_torch_dispatch("scopes::f", Through, nothing, lib=library)


def hidden_block():
    with Through(), _disable_current_modes():
        nothing()


def block(function, *args, **kwargs):
    def run():
        with function(*args, **kwargs):
            nothing()

    return run


BLOCKS = {
    "autocast": block(pyinterp.autocast, "cpu", pyinterp.float16),
    "include_keys": block(pyinterp.include_keys, "TESTING_ONLY_GenericMode"),
    "exclude_keys": block(pyinterp.exclude_keys, "Autograd"),
    "mode": block(Through),
    "hidden modes": hidden_block,
    "module_scope": block(pyinterp.module_scope, "a"),
    "decorator": pyinterp.module_scope("a")(pyinterp.autocast("cpu")(nothing)),
    "override": block(pyinterp.override, "aten::neg", nothing, where="a"),
    "after": block(pyinterp.after, "aten::neg", nothing),
    "override_module": block(pyinterp.override_module, "a", nothing),
    "profile": block(pyinterp.profile),
    "Library": library_block,
}


def state():
    return (
        _C.local_keys(),
        _C.active_modes(),
        _C.open_scopes(),
        _C.trampolines(),
        dict(_C.dispatch_rules),
        pyinterp.current_module(),
        pyinterp.registrations(),
        hasattr(pyinterp.ops.scopes, "f"),
    )


class Interrupt(BaseException):
    pass


@pytest.fixture
def interrupt_after():
    def handler(*_):
        raise Interrupt

    before = signal.signal(signal.SIGALRM, handler)
    timeout = signal.getitimer(signal.ITIMER_REAL)
    yield lambda seconds: signal.setitimer(signal.ITIMER_REAL, seconds)
    signal.setitimer(signal.ITIMER_REAL, 0)
    signal.signal(signal.SIGALRM, before)
    signal.setitimer(signal.ITIMER_REAL, *timeout)


@pytest.mark.parametrize("name", BLOCKS)
def test_a_signal_at_any_moment_leaves_nothing_behind(name, interrupt_after):
    run = BLOCKS[name]
    run()
    before = state()
    for attempt in range(300):
        try:
            interrupt_after((20 + attempt) * 1e-6)
            while True:
                run()
        except Interrupt:
            # Its traceback is still alive here, so nothing is owed to the collector.
            assert state() == before


def test_a_call_that_fails_leaves_the_blocks_that_it_opened(blue):
    with pytest.raises(ZeroDivisionError):
        blue.exec(
            """
pyinterp.autocast("cpu").__enter__()
pyinterp.module_scope("a").__enter__()
pyinterp.override("aten::neg", print).__enter__()
lasting = pyinterp.override("aten::abs", print)
1 / 0
"""
        )
    left = (
        "pyinterp.is_autocast_enabled('cpu'), pyinterp.current_module(), pyinterp._C.open_scopes()"
    )
    assert blue.eval(left) == (False, None, 0)
    assert [each.op for each in blue.eval("pyinterp.registrations()")] == ["aten::abs"]


def test_looking_at_exit_leaves_nothing():
    with pyinterp.autocast("cpu") as scope:
        assert hasattr(scope, "__exit__")
        assert pyinterp.is_autocast_enabled("cpu")


def test_an_exit_stack_holds_blocks():
    before = state()
    with contextlib.ExitStack() as stack:
        stack.enter_context(pyinterp.module_scope("a"))
        stack.enter_context(pyinterp.override("aten::neg", nothing))
        stack.push(pyinterp.after("aten::neg", nothing))
        assert (pyinterp.current_module().path, len(pyinterp.registrations())) == ("a", 2)
    assert state() == before


def test_a_generator_that_leaves_its_module_late_moves_nobody():
    def inner():
        with pyinterp.module_scope("inner"):
            yield

    generator = inner()
    with pyinterp.module_scope("outer"):
        next(generator)
    generator.close()
    assert pyinterp.current_module() is None
