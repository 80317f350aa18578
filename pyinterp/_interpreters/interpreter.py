"""A CPython interpreter with its own GIL and its own registrations."""

import os
import sys
import textwrap
import threading
import time
import warnings
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from contextlib import suppress
from types import BuiltinFunctionType, FunctionType
from typing import Any, Self

from .. import _C
from .workers import StandIn, WorkQueue

if _C.is_main:
    from .. import _host
    from . import fork  # noqa: F401

CLOSE_TIMEOUT = 5.0
# After Ctrl-C the user is waiting, so a call that will not stop is set aside sooner.
CLOSE_TIMEOUT_AFTER_CTRL_C = 0.25


def _address(target: object) -> object:
    """The name that finds a callable in another interpreter, or the callable, to be pickled."""
    if isinstance(target, FunctionType | BuiltinFunctionType):
        module, name = target.__module__, target.__qualname__
        if module != "__main__" and getattr(sys.modules.get(module), name, None) is target:
            return f"{module}:{name}"
    elif isinstance(target, _C.OpOverload | _C.OpOverloadPacket):
        return f"pyinterp:ops.{target}"
    elif not callable(target):
        raise TypeError(f'expected a callable or "module:function", got {type(target).__name__}')
    return target


def _source(code: object) -> str:
    if not isinstance(code, str):
        raise TypeError(f"expected source code as a str, got {type(code).__name__}")
    return textwrap.dedent(code) if code.lstrip("\r\n")[:1] in " \t" else code


class Caller:
    """The way into an interpreter. Worker threads hold this, and so keep no Interpreter alive."""

    def __init__(self, native: _host.Interpreter) -> None:
        self.native, self.capsule = native, native.capsule

    def __call__(self, target: object, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return _C.call_in(
            self.capsule, target if type(target) is str else _address(target), args, kwargs
        )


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
        self._main_thread = threading.main_thread().ident
        self._stand_ins: list[StandIn] = []
        self._queue = WorkQueue()
        self._set_aside = False
        self._worker_started = threading.Lock()
        self._native = _host.Interpreter(name)
        self._caller = Caller(self._native)
        self._capsule = self._caller.capsule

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
            target = _address(target)
        if threading.get_ident() != self._main_thread or not self._native.is_open:
            return _C.call_in(self._capsule, target, args, kwargs)
        try:
            stand_in = self._stand_ins.pop()
        except IndexError:
            # A signal handler may call while another call waits, and gets a thread of its own.
            stand_in = StandIn(f"pyinterp-{self.name}")
        result, error = stand_in.run(
            self._native.interrupt, _C.call_in, self._capsule, target, args, kwargs
        )
        self._stand_ins.append(stand_in)
        if not self._native.is_open:
            self._stop_stand_ins()
        if error is None:
            return result
        try:
            raise error
        finally:
            del error  # Or this frame and its traceback would keep each other alive.

    def submit(self, target: object, /, *args: Any, **kwargs: Any) -> Future[Any]:
        """Like `call`, on a thread of the interpreter's own. Submitted calls run in order."""
        future = self._queue.put(target, args, kwargs) if self._native.is_open else None
        if future is None:
            raise self._closed_error()
        # A pending call keeps the interpreter from being collected.
        holder = [self]
        future.add_done_callback(lambda _: holder.clear())
        if self._worker_started.acquire(blocking=False):
            name = f"pyinterp-{self.name}-submit"
            threading.Thread(
                target=self._queue.serve, args=[self._caller], name=name, daemon=True
            ).start()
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
        close_together([self], timeout, self._queue, self._closed_error)

    def _begin_close(self) -> None:
        self._native.begin_close()
        self._queue.fail_waiting(self._closed_error)
        self._stop_stand_ins()

    def _stop_stand_ins(self) -> None:
        # Taken off the list first, or the main thread could give a call to one that has stopped.
        with suppress(IndexError):
            while True:
                self._stand_ins.pop().stop()

    def _closed_error(self) -> Exception:
        return _C.InterpreterError(f'interpreter "{self.name}" is closed')

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *exception: object) -> None:
        if not self._set_aside:
            self.close(CLOSE_TIMEOUT_AFTER_CTRL_C if kind is KeyboardInterrupt else CLOSE_TIMEOUT)

    def __del__(self) -> None:
        if "_capsule" in self.__dict__ and self._native.is_open:
            self._begin_close()

    def __repr__(self) -> str:
        return (
            f"<Interpreter {self.name!r}, id={self.id}{'' if self._native.is_open else ', closed'}>"
        )

    def __reduce__(self) -> Any:
        raise TypeError(f"{self} belongs to the main interpreter, and cannot be pickled or sent")


def close_together(
    interpreters: Sequence[Interpreter],
    timeout: float | None,
    queue: WorkQueue,
    error: Callable[[], Exception],
) -> None:
    """Close interpreters within one time-out, and settle the futures of the queue they serve."""
    if timeout is not None and not timeout >= 0:
        raise ValueError(f"timeout must be a number of seconds or None, not {timeout!r}")
    deadline = time.monotonic() + (float("inf") if timeout is None else timeout)
    for each in interpreters:
        each._native.check_outside()
    queue.fail_waiting(error)
    for each in interpreters:
        each._begin_close()
    stuck = [each for each in interpreters if not _wait_until_closed(each, deadline)]
    if stuck:
        queue.fail_running(error)
    for each in stuck:
        if not each._set_aside:
            each._set_aside = True
            message = f'interpreter "{each.name}" did not stop within {timeout:g} s'
            warnings.warn(f"{message}, and was set aside", RuntimeWarning, stacklevel=3)


def _wait_until_closed(interpreter: Interpreter, deadline: float) -> bool:
    # In short steps, since Ctrl-C is heard only between them.
    while not interpreter._native.close(min(deadline - time.monotonic(), 0.1)):
        if time.monotonic() >= deadline:
            return False
    return True
