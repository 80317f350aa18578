"""One loaded version of a tenant: its interpreters, and the queue in front of them.

All state here belongs to the event loop, so it needs no locks.
"""

import asyncio
import logging
from collections import Counter
from collections.abc import Mapping
from concurrent.futures import Future
from typing import Any

from starlette.exceptions import HTTPException

from pyinterp import Interpreter, Tensor
from pyinterp._tenants import tenant_side
from pyinterp._tenants.model import Model, Source
from pyinterp._tenants.tenant import explain, setup_calls
from pyinterp.serve._config import TenantConfig
from pyinterp.serve._metrics import Metrics
from pyinterp.serve._threads import finishes, in_thread

log = logging.getLogger("pyinterp.serve")

GRACE_SECONDS = 1  # for an interrupted call to end, before its interpreter is replaced
MAX_STUCK = 4  # Each may be spinning on a core, so replacing them must stop somewhere.


class LoadError(Exception):
    """A tenant could not start. The message has no traceback; `details` does."""

    def __init__(self, tenant: str, cause: BaseException) -> None:
        super().__init__(f"tenant {tenant!r} failed to load: {type(cause).__name__}: {cause}")
        self.details = f"tenant {tenant!r} failed to load:\n{explain(cause)}"


class Pool:
    def __init__(
        self, config: TenantConfig, model: Model, overrides: Source | None, metrics: Metrics
    ) -> None:
        self.config, self.model, self._overrides, self._metrics = config, model, overrides, metrics
        self.calls = Counter[tuple[str, str, str, bool]]()  # see tenant_side.Calls
        self.replicas = 0
        self._idle: list[Interpreter] = []
        self._available = asyncio.Semaphore(0)  # It serves its waiters in order; a Queue does not.
        self._admitted = 0  # requests that are waiting, running, or being cleaned up after
        self._quiet = asyncio.Event()
        self._stuck: list[Future[None]] = []
        self._recoveries: set[asyncio.Task[None]] = set()

    async def start(self) -> None:
        try:
            for _ in range(self.config.replicas):
                self._release(await self._new_interpreter())
                self.replicas += 1
        except LoadError:
            await self.drain()
            raise

    async def drain(self) -> None:
        """Finish every admitted request, then close the interpreters."""
        while self._admitted:
            self._quiet.clear()
            await self._quiet.wait()
        while self._idle:
            await self._close(self._idle.pop())

    def check_room(self) -> None:
        name = self.config.name
        if not self.replicas:
            raise HTTPException(503, f"tenant {name!r} has no interpreter left; load it again")
        if self._admitted >= self.replicas + self.config.queue_size:
            message = f"the queue of tenant {name!r} is full ({self.config.queue_size} requests)"
            raise HTTPException(503, message, {"Retry-After": "1"})

    async def infer(self, inputs: Mapping[str, Tensor], deadline: float) -> dict[str, Tensor]:
        """`deadline` is on the event loop's clock."""
        self.check_room()
        self._admitted += 1
        try:
            interpreter = await self._acquire(deadline)
        except BaseException:
            self._leave()
            raise
        call = interpreter.submit(tenant_side.forward, inputs)
        try:
            if not await finishes(call, deadline - asyncio.get_running_loop().time()):
                raise self._timed_out("running")
            if error := call.exception():
                raise self._failure(error)
        except BaseException:
            task = asyncio.create_task(self._recover(interpreter, call))
            self._recoveries.add(task)
            task.add_done_callback(self._recoveries.discard)
            raise
        result: tuple[dict[str, Tensor], float, tenant_side.Calls] = call.result()
        outputs, _, calls = result
        self._count(calls)
        try:
            # The tenant may reuse an output's memory in its next call, while this one is encoded.
            return {name: tensor.clone() for name, tensor in outputs.items()}
        finally:
            self._release(interpreter)
            self._leave()

    async def _acquire(self, deadline: float) -> Interpreter:
        try:
            with self._metrics.queue_depth.labels(self.config.name).track_inprogress():
                async with asyncio.timeout_at(deadline):
                    await self._available.acquire()
        except TimeoutError:
            raise self._timed_out("in the queue") from None
        return self._idle.pop()

    def _release(self, interpreter: Interpreter) -> None:
        self._idle.append(interpreter)
        self._available.release()

    def _leave(self) -> None:
        self._admitted -= 1
        if not self._admitted:
            self._quiet.set()

    def _count(self, calls: tenant_side.Calls) -> None:
        """Tenants report their counts with each result, so that reading them enters no tenant."""
        self.calls.update(calls)
        for (op, key, *_), count in calls.items():
            self._metrics.override_calls.labels(self.config.name, op, key).inc(count)

    def _timed_out(self, state: str) -> HTTPException:
        name, timeout = self.config.name, self.config.timeout
        message = f"tenant {name!r} timed out after {timeout:g} s, with the request {state}"
        log.warning("%s", message)
        return HTTPException(504, message)

    def _failure(self, error: BaseException) -> HTTPException:
        details, reason = explain(error), str(error).partition("\n")[0]
        # With no declared inputs, a wrong shape first shows as an operator's RuntimeError.
        refusal = isinstance(error, ValueError | IndexError) or (
            type(error) is RuntimeError and not self.model.inputs and reason.startswith("aten::")
        )
        in_override = self._overrides is not None and self._overrides.path in details
        if refusal and (not in_override or reason.startswith("aten::")):
            log.info("tenant %r refused its inputs: %r", self.config.name, reason)
            return HTTPException(400, f"the model refused its inputs: {reason}")
        log.error("tenant %r failed:\n%s", self.config.name, details)
        kind = type(error).__name__
        return HTTPException(
            500, f"tenant {self.config.name!r} raised {kind}; see the server's log"
        )

    async def _recover(self, interpreter: Interpreter, call: Future[Any]) -> None:
        """After a failure or a time-out, put the interpreter back, or another in its place."""
        try:
            if not (call.done() or call.cancel()):
                interpreter.interrupt()
            if await finishes(call, GRACE_SECONDS):
                counts = interpreter.submit(tenant_side.new_calls)
                if await finishes(counts, GRACE_SECONDS) and not counts.exception():
                    self._count(counts.result())
                    self._release(interpreter)
                    return
            await self._close(interpreter)
            self._stuck = [closing for closing in self._stuck if not closing.done()]
            if len(self._stuck) < MAX_STUCK:
                self._release(await self._new_interpreter())
                return
            log.error("tenant %r has too many stuck interpreters to get another", self.config.name)
            self.replicas -= 1
        except LoadError as error:
            log.error("%s", error.details)
            self.replicas -= 1
        finally:
            self._leave()

    async def _close(self, interpreter: Interpreter) -> None:
        closing = in_thread(lambda: interpreter.close(timeout=None))
        if not await finishes(closing, GRACE_SECONDS):
            log.error(
                "an interpreter of tenant %r will not stop, and is set aside", self.config.name
            )
            self._metrics.set_aside.labels(self.config.name).inc()
            self._stuck.append(closing)

    async def _new_interpreter(self) -> Interpreter:
        name, limit = self.config.name, self.config.load_timeout
        creation = in_thread(lambda: Interpreter(name=name))
        await finishes(creation, None)
        if error := creation.exception():
            raise LoadError(name, error)
        interpreter = creation.result()
        for arguments in (*setup_calls(self.model, self._overrides), (tenant_side.new_calls,)):
            call = interpreter.submit(*arguments)
            if await finishes(call, limit):
                error = call.exception()
            else:
                error = TimeoutError(f"still running after its load_timeout, {limit:g} s")
            if error:
                await self._close(interpreter)
                raise LoadError(name, error)
        self._count(call.result())
        return interpreter
