"""One of a tenant's interpreters, and the seats from which its workers call it."""

import threading
import time
from collections import Counter
from collections.abc import Callable, Mapping
from queue import SimpleQueue
from types import FunctionType
from typing import TYPE_CHECKING, Any

from pyinterp import Interpreter, Tensor
from pyinterp._errors import Unavailable, blame
from pyinterp._interpreters.stopping import Stopper
from pyinterp._tenants import inside
from pyinterp._tenants.explaining import add_remedy
from pyinterp._tenants.signature import Signature

if TYPE_CHECKING:
    from pyinterp._tenants.inside import Calls, Row, Scopes
    from pyinterp._tenants.jobs import Job


class Replica:
    """It takes jobs until it is retired: by `close`, or because a call in it was interrupted."""

    def __init__(self, name: str, seats: int, count: Callable[[Calls, Scopes], None]) -> None:
        self.interpreter = Interpreter(name=name)
        self.seats = [Seat(self) for _ in range(seats)]
        self.is_up = self.retired = False
        # For its keeper: None after each step of set-up, or the error that ends the replica.
        self.events: SimpleQueue[BaseException | None] = SimpleQueue()
        self.lock = threading.Lock()
        self._count = count
        self._reported = Counter["Row"]()

    def retire(self) -> None:
        self.retired = True
        self.events.put(Unavailable(f"tenant {self.interpreter.name!r} was closed as it started"))
        for seat in self.seats:
            seat.bell.put(None)

    def report(self, totals: Calls) -> None:
        """Take in the interpreter's news. The counts of two seats may come out of order."""
        if not totals:
            return
        scopes = {}
        if any(row not in self._reported for row in totals):
            scopes = self.interpreter.call(inside.scopes)
        with self.lock:
            new = {
                row: calls - self._reported[row]
                for row, calls in totals.items()
                if calls > self._reported[row] or row not in self._reported
            }
            self._reported.update(new)
        if new:
            self._count(new, scopes)

    def wait_for_wanted_jobs(self) -> None:
        """One job's time-out retires the replica, and the others that it has still finish."""
        while self.has_wanted_job():
            time.sleep(0.01)

    def has_wanted_job(self) -> bool:
        with self.lock:  # A worker holds it while it takes a job.
            return any(seat.job and not seat.stopped for seat in self.seats)


class Seat:
    """A worker thread's way into its replica. A job's function gets one."""

    def __init__(self, replica: Replica) -> None:
        self.replica = replica
        self.bell: SimpleQueue[None] = SimpleQueue()
        self.job: Job | None = None
        self.signature: Signature | None = None
        self.interrupted = False
        self._calling = False
        self._stopper = Stopper()  # One is enough, since an interrupted seat takes no more jobs.

    @property
    def stopped(self) -> bool:
        """Whether the job has been abandoned, or has timed out."""
        job = self.job
        return job is not None and job.stopped_by is not None

    def check(self) -> None:
        job = self.job
        if job is not None and job.stopped_by is not None:
            # A new one: the future's own must not get this thread's frames as its traceback.
            raise type(job.stopped_by)(*job.stopped_by.args)

    def call(self, target: Any, /, *args: Any, **kwargs: Any) -> Any:
        """Call a function, or "module:function", in the replica."""
        return self._call(target, args, kwargs, even_if_stopped=False)

    def finally_call(self, target: Any, /, *args: Any) -> None:
        """Clean up in the replica, even after a stop. An interrupted one is being replaced."""
        if not self.interrupted:
            self._call(target, args, {}, even_if_stopped=True)

    def run(self, inputs: Mapping[str, Any]) -> dict[str, Tensor]:
        """Run the model. The replica may reuse an output's memory once this job has ended."""
        assert self.signature is not None
        outputs: dict[str, Tensor] = self.call(inside.forward, self.signature.arguments(inputs))
        return outputs

    def interrupt(self, job: Job) -> None:
        """Interrupt the job's call, if it is in one.

        The interrupt may land anywhere in the user's code and leave its state half changed, so
        the replica takes no more jobs.
        """
        with self.replica.lock:
            if self._calling and self.job is job:
                self.interrupted = True
                self.replica.retire()
                self._stopper.stop()

    def _call(
        self, target: Any, args: tuple[Any, ...], kwargs: dict[str, Any], even_if_stopped: bool
    ) -> Any:
        # Under the lock, a stop either comes first and is seen here, or finds the call.
        with self.replica.lock:
            if not even_if_stopped:
                self.check()
            self._calling = True
        try:
            result, news = self.replica.interpreter._call_stoppable(
                self._stopper, inside.call, _name(target), args, kwargs
            )
        except BaseException as error:
            blame(error, self._origin_of_failure())
            add_remedy(error)
            raise
        finally:
            with self.replica.lock:
                self._calling = False
        self.replica.report(news)
        return result

    def _origin_of_failure(self) -> str:
        if self.interrupted:
            return "pyinterp"
        try:
            origin, news = self.replica.interpreter.call(inside.last_failure)
        except Exception:
            self.replica.retire()  # Somebody closed its interpreter.
            return "pyinterp"
        self.replica.report(news)
        return str(origin)


def _name(target: Any) -> Any:
    """A module's function crosses as its name, so that the tenant need not import pickle."""
    if isinstance(target, FunctionType) and target.__module__.startswith("pyinterp."):
        if "<" not in target.__qualname__:
            return f"{target.__module__}:{target.__qualname__}"
    return target
