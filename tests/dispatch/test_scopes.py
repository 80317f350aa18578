"""Every `with` block is left, wherever an interrupt lands."""

import contextlib
import itertools
import sys
import threading

import pytest

import pyinterp
from pyinterp import _C
from pyinterp._dispatch.native import override_natively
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
    "native": block(override_natively, "int8"),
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


def run_until(run, stop):
    """Run it, and raise Interrupt at the `stop`th of the points where CPython hears signals.

    Those are the start of a function, the return from a built-in one, and the jump back in a loop.
    """
    monitoring, points = sys.monitoring, itertools.count()
    events, thread = monitoring.events, threading.get_ident()

    def point(code, *_):
        is_ours = threading.get_ident() == thread and code is not run_until.__code__
        if is_ours and next(points) == stop:
            raise Interrupt

    def jump(code, source, target):
        if target < source:
            point(code)

    monitoring.use_tool_id(4, "interrupts")
    for event, callback in {
        events.PY_START: point,
        events.C_RETURN: point,
        events.JUMP: jump,
    }.items():
        monitoring.register_callback(4, event, callback)
    try:
        monitoring.set_events(4, events.PY_START | events.CALL | events.JUMP)
        run()
    finally:
        monitoring.set_events(4, 0)
        monitoring.free_tool_id(4)


@pytest.mark.parametrize("name", BLOCKS)
def test_an_interrupt_at_any_point_leaves_nothing_behind(name):
    run = BLOCKS[name]
    run()
    before = state()
    for stop in itertools.count():
        try:
            run_until(run, stop)
        except Interrupt:
            # Its traceback is still alive here, so nothing is owed to the collector.
            assert state() == before
        else:
            break
    assert stop > 4 and state() == before


def test_real_signals_leave_nothing_behind(script):
    result = script(
        """
        import signal, pyinterp
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        override, autocast, scope = pyinterp.override, pyinterp.autocast, pyinterp.module_scope
        for attempt in range(500):
            try:
                signal.setitimer(signal.ITIMER_REAL, (20 + attempt) * 1e-6)
                while True:
                    with override("aten::neg", print), autocast("cpu"), scope("a"):
                        pass
            except KeyboardInterrupt:
                assert not pyinterp._C.trampolines() and not pyinterp.current_module()
                assert not pyinterp.is_autocast_enabled("cpu")
        """
    )
    assert (result.returncode, result.stderr) == (0, "")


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
