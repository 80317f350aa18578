"""A CPython interpreter with its own GIL and its own registrations."""

from __future__ import annotations

import errno
import math
import os
import sys
import textwrap
import time
import warnings
from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from types import BuiltinFunctionType, FunctionType
from typing import Any, Self

from .. import _C
from .signals import shielded
from .workers import WorkQueue

if _C.is_main:
    from .. import _host
    from . import fork  # noqa: F401

CLOSE_TIMEOUT = 5.0
# After Ctrl-C the user is waiting, so a call that will not stop is set aside sooner.
CLOSE_TIMEOUT_AFTER_CTRL_C = 0.25


def address(target: object) -> object:
    """The name that finds a callable in another interpreter, or the callable, to be pickled."""
    if isinstance(target, (FunctionType, BuiltinFunctionType)):
        module, name = target.__module__, target.__qualname__
        if module != "__main__" and getattr(sys.modules.get(module), name, None) is target:
            return f"{module}:{name}"
    elif isinstance(target, (_C.OpOverload, _C.OpOverloadPacket)):
        return f"pyinterp:ops.{target}"
    elif not callable(target):
        raise TypeError(f'expected a callable or "module:function", got {type(target).__name__}')
    return target


def _source(code: object) -> str:
    if not isinstance(code, str):
        raise TypeError(f"expected source code as a str, got {type(code).__name__}")
    is_indented = code.lstrip("\r\n").startswith((" ", "\t"))
    return textwrap.dedent(code) if is_indented else code


def _start(name: str | None) -> _host.Interpreter:
    try:
        return _host.Interpreter(name)
    except OSError as error:  # An import lists folders, for which the C library allocates.
        if f"[Errno {errno.ENOMEM}]" not in str(error):  # Only its text can cross, this early.
            raise
        raise MemoryError("out of memory for a new interpreter") from error


class Interpreter:
    """Runs Python beside the main interpreter, over the same tensors, with its own overrides.

    Every method may be called from any thread. Close it, or use it in a `with` block.
    """

    def __init__(self, name: str | None = None) -> None:
        if not _C.is_main:
            raise _C.InterpreterError(
                f'only the main interpreter can create others; this is "{_C.interpreter_name()}"'
            )
        if not isinstance(name, str | None):
            raise TypeError(f"an interpreter's name is a str, not {type(name).__name__}")
        # It closes the interpreter when it is dropped, even if this method gets no further.
        # The first one imports NumPy, which a signal would leave half imported for good.
        self._native = shielded(_start)(name)
        self._capsule = self._native.capsule
        self._closed_message = f'interpreter "{self.name}" is closed'
        self._queue = WorkQueue(self, self._closed_message)
        self._set_aside = False

    @property
    def id(self) -> int:
        """CPython's id for it, which is never used again."""
        return self._native.id

    @property
    def name(self) -> str:
        return self._native.name

    def call(self, target: object, /, *args: Any, **kwargs: Any) -> Any:
        """Call a function, an operator or "module:function" there, and return its result."""
        if type(target) is not str:
            target = address(target)
        return _C.call_in(self._capsule, target, args, kwargs, None)

    def _call_for(self, request: _host.Request, target: object, /, *args: Any) -> Any:
        """Like `call`, as part of a request. The main thread must not make one."""
        return _C.call_in(self._capsule, address(target), args, {}, request.capsule)

    def submit(self, target: object, /, *args: Any, **kwargs: Any) -> Future[Any]:
        """Like `call`, on a thread of the interpreter's own. Submitted calls run in order."""
        future = None
        if self._native.is_open:
            if not self._queue.workers:
                shielded(self._queue.add_worker)(f"pyinterp-{self.name}-submit", limit=1)
            # The pending call holds the interpreter, and the idle worker does not.
            future = self._queue.put(lambda: self.call(target, *args, **kwargs))
        if future is None:
            raise _C.InterpreterError(self._closed_message)
        return future

    def exec(self, code: str, /) -> None:
        """Run source code in its `__main__`. Code that is indented as a whole is dedented."""
        self.call("pyinterp._interpreters.inside:run_source", _source(code))

    def eval(self, expression: str, /) -> Any:
        """The value of an expression in its `__main__`."""
        return self.call("pyinterp._interpreters.inside:evaluate", _source(expression))

    def run_path(self, path: str | os.PathLike[str]) -> None:
        """Run a file in its `__main__`. The file can import those beside it."""
        self.call("pyinterp._interpreters.inside:run_path", os.path.abspath(path))

    def prepare_main(self, ns: Mapping[str, object] | None = None, /, **kwargs: object) -> None:
        """Bind names in its `__main__`. Tensors are shared, not copied."""
        self.call("pyinterp._interpreters.inside:prepare_main", {**(ns or {}), **kwargs})

    def interrupt(self) -> None:
        """Stop the calls that are running now; their callers get `Interrupted`. Returns at once.

        A call that is blocked, as in `time.sleep`, stops only when it wakes.
        """
        self._native.interrupt()

    def close(self, timeout: float | None = CLOSE_TIMEOUT) -> None:
        """Interrupt what is running, fail what is pending, and destroy the interpreter.

        One that has not stopped after `timeout` seconds is set aside with a RuntimeWarning, and is
        destroyed if it ever does stop. Closing again is harmless.
        """
        close_together([self], timeout)

    def _begin_close(self, *exception: object) -> None:
        """The part of `close` that never waits. On the main thread, call it shielded."""
        self._native.check_outside()
        self._queue.fail_waiting()
        self._native.begin_close()

    def _finish_exit(self, kind: type[BaseException] | None, *exception: object) -> None:
        if not self._set_aside:
            timeout = CLOSE_TIMEOUT_AFTER_CTRL_C if kind is KeyboardInterrupt else CLOSE_TIMEOUT
            close_together([self], timeout)

    def __enter__(self) -> Self:
        return self

    __exit__ = shielded(_begin_close, then=_finish_exit)

    def __repr__(self) -> str:
        state = "" if self._native.is_open else ", closed"
        return f"<Interpreter {self.name!r}, id={self.id}{state}>"

    def __reduce__(self) -> Any:
        raise TypeError(f"{self} belongs to the main interpreter, and cannot be pickled or sent")


def close_together(
    interpreters: Sequence[Interpreter], timeout: float | None, queue: WorkQueue | None = None
) -> None:
    """Close interpreters within one time-out, and settle the futures of a queue that they serve."""
    if timeout is not None and not timeout >= 0:
        raise ValueError(f"timeout must be a number of seconds or None, not {timeout!r}")
    for stuck in _close_within(math.inf if timeout is None else timeout, interpreters, queue):
        if not stuck._set_aside:
            stuck._set_aside = True
            message = f'interpreter "{stuck.name}" did not stop within {timeout:g} s'
            warnings.warn(f"{message}, and was set aside", RuntimeWarning, stacklevel=3)


@shielded
def _close_within(
    timeout: float, interpreters: Sequence[Interpreter], queue: WorkQueue | None
) -> list[Interpreter]:
    """Returns those that have not stopped."""
    for each in interpreters:
        each._native.check_outside()
    if queue:
        queue.fail_waiting()
    for each in interpreters:
        each._begin_close()
    deadline = time.monotonic() + timeout
    stuck = [each for each in interpreters if not each._native.close(deadline - time.monotonic())]
    for each in stuck:
        each._queue.fail_running()
    if stuck and queue:
        queue.fail_running()
    return stuck
