"""One of a tenant's interpreters, as the engine uses it."""

import time
from collections import Counter, deque
from collections.abc import Callable, Hashable, Mapping
from typing import Any, Literal

from pyinterp import _C, Interpreter, Interrupted, _host
from pyinterp._engine import kv_cache, memory
from pyinterp._engine.executor import lock
from pyinterp._engine.request import Request
from pyinterp._errors import blame
from pyinterp._interpreters.interpreter import address
from pyinterp._tenants import inside
from pyinterp._tenants.explaining import add_remedy
from pyinterp._tenants.request_params import with_defaults

PURE_SLOTS = 32


class Replica:
    """It takes requests until it is retired: by `close`, or because one of them was interrupted."""

    def __init__(
        self,
        name: str,
        concurrency: int | None,
        share: bool,
        count: Callable[[Mapping[inside.Row, int], inside.Scopes], None],
        changed: Callable[[Replica], None],
    ) -> None:
        """`changed` is called under the lock when it is retired, and then as its requests leave."""
        self.interpreter = Interpreter(name=name)
        self.state: Literal["starting", "up", "retired", "closing"] = "starting"
        self.running: set[Request] = set()
        self.alone: deque[Request] = deque()
        self.most_alone = max(concurrency or 1, _C.usable_cores())
        self.holds_up_others = self.has_long_handlers = False
        self._concurrency, self._share = concurrency, share
        self._count, self._changed = count, changed
        self._reported = Counter[inside.Row]()
        # Its set-up is a request too. The others start with its context variables and blocks.
        self._setup = _host.Request(self.interpreter._capsule, None)
        self.description: inside.Description
        self._version = -1  # that `description` is of
        self._versions: dict[Request, tuple[int, int]] = {}  # at each request's start

    # What it is.

    @property
    def is_described(self) -> bool:
        return self._version == self.interpreter._native.version

    @property
    def is_pure(self) -> bool:
        return self.description["is_pure"] and self.is_described

    @property
    def may_batch(self) -> bool:
        return self._share and self.description["program"] is not None and not self.has_modes

    @property
    def has_modes(self) -> bool:
        return self.description["has_modes"]

    @property
    def slots(self) -> int:
        return self._concurrency or (PURE_SLOTS if self.is_pure and self.may_batch else 1)

    def prefix_key(self, request: Request, salt: str | None) -> Hashable:
        """What, beside the tokens, decides the contents of a KV cache. None if we cannot know."""
        versions = self.interpreter._native.version, _host.base_version()
        if not self.is_pure or versions != self._versions[request]:
            return None
        return self, versions, repr(request.params), salt

    # Its set-up.

    def set_up(self, target: Any, *args: Any) -> None:
        self._call(self._setup, target, args)

    def describe(self, native: _host.Request | None = None) -> None:
        version = self.interpreter._native.version
        description = self._call(native or self._setup, inside.describe, ())
        with lock:
            self.description, self._version = description, version
            kv_cache.forget_prefixes(self)
        self._report(description["calls"])

    # Its requests.

    def begin(self, request: Request) -> None:
        if not self.interpreter._native.is_open:
            with lock:
                self.retire()  # Somebody closed its interpreter.
        request.native = _host.Request(self.interpreter._capsule, self._setup)
        if not self.is_described:
            self.describe(request.native)
        self._versions[request] = self._version, _host.base_version()
        request.params = with_defaults(request.params, self.description["request_params"])
        activations = memory.budget().activations
        request.native.begin(
            (request.id, request.params), self.slots > 1, activations // 2, activations
        )
        if self.has_modes:
            request.call(inside.enter_modes)

    def call(self, request: Request, target: Any, *args: Any) -> Any:
        request.busy_since = time.monotonic()
        try:
            return self._call(request.native, target, args)
        finally:
            request.busy_since = None

    def end(self, request: Request) -> None:
        self._versions.pop(request, None)
        native = getattr(request, "native", None)
        if native is None or native.interrupted or not self.interpreter._native.is_open:
            return
        if native.has_entered or self.description["calls"]:
            self._report(self.call(request, inside.end_request))

    def interrupt(self, request: Request) -> None:
        """It may land anywhere in the user's code, and leave the file's variables half changed."""
        if request.native.interrupt() or not self.is_pure:
            self.retire()

    def retire(self) -> None:
        if self.state in ("starting", "up"):
            self.state = "retired"
            kv_cache.forget_prefixes(self)
            self._changed(self)

    def request_left(self) -> None:
        if self.state == "retired":
            self._changed(self)

    def _call(self, native: _host.Request, target: Any, args: tuple[Any, ...]) -> Any:
        # A module's function crosses as its name, so that the tenant need not import pickle.
        target = target if isinstance(target, str) else address(target)
        try:
            return self.interpreter._call_for(native, inside.call, target, args)
        except BaseException as error:
            if native.interrupted and type(error) is _C.InterpreterError:
                raise blame(Interrupted(*error.args), "pyinterp") from None
            blame(error, self._origin_of_failure(native))
            add_remedy(error)
            if isinstance(error, StopIteration):  # It would end the request's generator.
                wrapper = RuntimeError(f"tenant {self.interpreter.name!r} raised {error!r}")
                raise blame(wrapper, vars(error)["origin"]) from error
            raise

    def _origin_of_failure(self, native: _host.Request) -> str:
        if self.interpreter._native.is_open:
            try:
                return str(self.interpreter._call_for(native, inside.last_origin))
            except Exception:
                return "pyinterp"  # It was interrupted.
        with lock:
            self.retire()  # Somebody closed its interpreter.
        return "pyinterp"

    def _report(self, totals: Mapping[inside.Row, int]) -> None:
        """The counts of two requests may come out of order."""
        scopes = {}
        if any(row not in self._reported for row in totals):
            scopes = self.interpreter.call(inside.scopes)
        with lock:
            new = {
                row: calls - self._reported[row]
                for row, calls in totals.items()
                if calls > self._reported[row] or row not in self._reported
            }
            self._reported.update(new)
        if new:
            self._count(new, scopes)
