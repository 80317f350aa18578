"""A tenant under test: its right answers, and how a request to it is sent and judged."""

import threading
import time
from collections.abc import Callable, Mapping
from concurrent.futures import wait
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pyinterp._engine.request import Body, Request
from pyinterp._stress import inside
from pyinterp._stress.cases import Answer, Case, work_of
from pyinterp._tenants.explaining import explain, is_mistake_in_arguments
from pyinterp._tenants.forward import replica_of
from pyinterp._tenants.model import Model
from pyinterp._tenants.tenant import Tenant

POLL_SECONDS = 0.1
STACKS_SECONDS = 5


class Fault(Exception):
    """What is wrong with a tenant, in words that follow its name."""


class Raised(Fault):
    pass


class Differs(Fault):
    def __init__(self, message: str, case: Case, cached_tokens: int) -> None:
        super().__init__(message)
        self.case, self.cached_tokens = case, cached_tokens


@dataclass(frozen=True)
class Record:
    """A request, with the answer that it got from a new tenant that had no other."""

    case: Case
    answer: Answer
    seconds: float

    def check(self, answer: Answer) -> None:
        if part := self.answer.first_difference(answer):
            reused = f", after it reused the KV cache of {answer.cached_tokens} tokens"
            raise Differs(
                f"did not repeat the answer that it gave alone and cold to {self.case.label}"
                f"{reused if answer.cached_tokens else ''}. The first difference is in {part}.",
                self.case,
                answer.cached_tokens,
            )


class Subject:
    def __init__(
        self, name: str, model: Model, keywords: Mapping[str, Any], patience: float
    ) -> None:
        """A step that takes `patience` seconds has hung."""
        self.name, self.model, self._keywords, self._patience = name, model, keywords, patience
        self.records: list[Record] = []
        self.tenant: Tenant | None = None  # the one that is in service
        self._swapping = threading.Lock()

    def new_tenant(self, **changes: Any) -> Tenant:
        try:
            return Tenant(self.model, self.name, **{**self._keywords, **changes})
        except Exception as error:
            if is_mistake_in_arguments(error):
                raise
            raise Fault(f"failed to load:\n{explain(error)}") from None

    @property
    def request_params(self) -> dict[str, Any]:
        assert self.tenant is not None
        return self.tenant.request_params

    def reload(self) -> None:
        """As a server does it: the old tenant finishes its requests."""
        new = self.new_tenant()
        with self._swapping:
            old, self.tenant = self.tenant, new
        if old:
            old.close(drain=True)

    def close(self) -> None:
        if self.tenant:
            self.tenant.close()

    def send(
        self,
        case: Case,
        tenant: Tenant | None = None,
        *,
        deadline: float | None = None,
        wrap: Callable[[Body], Body] = lambda work: work,
    ) -> Request:
        """To the tenant in service, by default. Its result is an Answer."""
        with self._swapping:
            tenant = tenant or self.tenant
            assert tenant is not None
            view = tenant.with_params(**case.params)
            return view._submit(wrap(work_of(view, case)), deadline)

    def result(self, request: Request, case: Case) -> Any:
        step, seconds, cpu = None, 0.0, time.process_time()
        while not wait([request], timeout=POLL_SECONDS).done:
            before, cpu = cpu, time.process_time()
            if request.busy_since is None or request.busy_since != step:
                step, seconds = request.busy_since, 0
                continue
            # On an overloaded machine, the time that it waits for a core is no sign of a hang.
            seconds += min(cpu - before, POLL_SECONDS) if _others_want_a_core() else POLL_SECONDS
            if seconds > self._patience:
                raise Fault(
                    f"hung in {case.label}: one step took over {self._patience:g} s (--patience)."
                    + _where_it_hangs(request)
                )
        if (error := request.exception()) is not None:
            raise Raised(f"raised in {case.label}:\n{explain(error)}") from error
        return request.result()


def _others_want_a_core() -> bool:
    """Whether another thread of this process is runnable, or waits for the disk."""
    for thread in Path("/proc/self/task").iterdir():
        with suppress(OSError):  # It has ended.
            state = (thread / "stat").read_bytes().rpartition(b")")[2].split()[0]
            if state in b"RD" and int(thread.name) != threading.get_native_id():
                return True
    return False


def _where_it_hangs(request: Request) -> str:
    stacks: list[str] = []

    def ask() -> None:
        with suppress(Exception):  # The request has ended after all, or the tenant is closing.
            stacks.extend(replica_of(request).interpreter.call(inside.stacks))

    # It never returns if the handler keeps the GIL.
    asking = threading.Thread(target=ask, daemon=True)
    asking.start()
    asking.join(STACKS_SECONDS)
    request.abandon()
    return "".join(f"\nA thread of the tenant is here:\n{each}" for each in stacks)
