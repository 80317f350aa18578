"""A tenant: one variant of a model, in interpreters of its own, behind one queue."""

import itertools
import os
import re
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from pyinterp import Interpreter, Tensor
from pyinterp._errors import UsageError
from pyinterp._interpreters.signals import shielded
from pyinterp._tenants import inside
from pyinterp._tenants.crew import Crew, Limits, Observer, Status
from pyinterp._tenants.jobs import Job
from pyinterp._tenants.model import Model
from pyinterp._tenants.own_weights import read_own_weights
from pyinterp._tenants.params import snapshot_params
from pyinterp._tenants.replica import Seat
from pyinterp._tenants.snapshot import read_source
from pyinterp.recipes._peft import CONFIG, read_adapter

if TYPE_CHECKING:
    from pyinterp._tenants.siblings import Source

type Path = str | os.PathLike[str]
type Step = tuple[Any, ...]  # a function to call in a new interpreter, and its arguments

# A name goes into URLs, file names, metrics and logs as it is.
_NAME = re.compile(r"\w[\w.:-]*(/\w[\w.:-]*)*")
_numbers = itertools.count(1)


def is_name(name: object) -> bool:
    return isinstance(name, str) and len(name) <= 128 and _NAME.fullmatch(name) is not None


def check_name(name: str) -> str:
    if not is_name(name):
        raise UsageError(
            f"{name!r:.80} is not a valid tenant name: use 1 to 128 letters, digits, '_', '.', ':' "
            "and '-', in parts joined by '/' that start with none of the last three; no quotes "
            "or spaces"
        )
    return name


class RegistrationRecord(NamedTuple):
    """As in `pyinterp.registrations()`. Those that one line made for one operator are one."""

    op: str
    key: str
    site: str
    fallthrough: bool
    kind: str
    where: tuple[str, ...]
    types: tuple[str, ...]
    calls: int


class Tenant:
    """Runs a model with overrides of its own, over weights that it shares with other tenants.

    Every method may be called from any thread. Close it, or use it in a `with` block.

    `file` registers its overrides, and finds `params` on `current_tenant()`. `adapter` is a PEFT
    folder, `weights` replace some of the model's, and `precision` is "int8" or "bf16". With
    `share`, its requests share their products with those of other tenants.

    It has `replicas` interpreters, and each runs `concurrency` requests at a time while
    `queue_size` more may wait. A request has `timeout` seconds, and each step of set-up
    `load_timeout`. None is no limit.
    """

    def __init__(
        self,
        model: Model | None,
        name: str | None = None,
        *,
        file: Path | None = None,
        params: Mapping[str, Any] | None = None,
        adapter: Path | None = None,
        weights: Path | Mapping[str, Any] | None = None,
        precision: str | None = None,
        share: bool = True,
        replicas: int = 1,
        concurrency: int = 1,
        queue_size: int | None = None,
        timeout: float | None = None,
        load_timeout: float | None = None,
    ) -> None:
        if not isinstance(model, Model | None):
            raise TypeError(f"a Tenant takes a Model from load_model, not {type(model).__name__}")
        if not isinstance(params, Mapping | None):
            raise TypeError(f"params must be a dict, not {type(params).__name__}")
        self.name = f"tenant-{next(_numbers)}" if name is None else check_name(name)
        self.model = model
        limits = Limits(
            _integer("replicas", replicas, 1, 256),
            _integer("concurrency", concurrency, 1, 1024),
            None if queue_size is None else _integer("queue_size", queue_size, 0, 2**20),
            _seconds("timeout", timeout),
            _seconds("load_timeout", load_timeout),
        )
        if type(share) is not bool:
            raise UsageError(f"share must be true or false; got {share!r}")
        shared = model._shared() if model else None
        steps: list[Step] = [
            (inside.begin, self.name, snapshot_params(params or {}), shared, share)
        ]
        steps += _keyword_steps(model, weights, precision, adapter)
        # After those, so that its overrides are on top and its hooks see the adapted results.
        if file is not None:
            steps.append((inside.run_file, _read_file(file), concurrency))
        if model:
            steps.append((inside.bind_model,))
        self._crew = Crew(self.name, model, steps, limits)
        self._crew.start()

    def run(self, /, **inputs: Any) -> dict[str, Tensor]:
        """Run the model on named inputs, and give its outputs by name."""
        outputs: dict[str, Tensor] = self._do(self._request(inputs))
        return outputs

    def submit(self, /, **inputs: Any) -> Future[dict[str, Tensor]]:
        """Like `run`, but it returns at once. Inputs that the model does not take raise here."""
        return self._submit(self._request(inputs))

    @property
    def interpreter(self) -> Interpreter:
        """That of its first replica. A time-out replaces it, so ask again for each use."""
        return self._crew.first_replica().interpreter

    def registrations(self) -> list[RegistrationRecord]:
        """Its overrides and kernels, with their calls in all its replicas so far.

        The counts come back with each request, so this waits for no interpreter.
        """
        return [
            RegistrationRecord(*row, *self._crew.scopes.get(row, ("kernel", (), ())), calls)
            for row, calls in self._crew.calls.copy().items()
        ]

    def close(self, *, drain: bool = False) -> None:
        """Fail its requests, or with `drain` finish them, and destroy its interpreters."""
        self._crew.begin_close(drain)
        self._crew.wait_until_closed()

    def __enter__(self) -> Self:
        return self

    def _begin_exit(self, *exception: object) -> None:
        self._crew.begin_close(drain=False)

    def _finish_exit(self, kind: type[BaseException] | None, *exception: object) -> None:
        # After Ctrl-C the user is waiting, and the crew finishes closing by itself.
        if kind is not KeyboardInterrupt:
            self._crew.wait_until_closed()

    __exit__ = shielded(_begin_exit, then=_finish_exit)

    def __del__(self) -> None:
        if "_crew" in vars(self):
            self._crew.begin_close(drain=True)

    def __repr__(self) -> str:
        return f"<Tenant {self.name!r}{', closed' if self._crew.closed.done() else ''}>"

    def __reduce__(self) -> Any:
        raise TypeError(f"{self} belongs to the main interpreter, and cannot be pickled or sent")

    def _request(self, inputs: Mapping[str, Any]) -> Callable[[Seat], dict[str, Tensor]]:
        if self.model is None:
            raise UsageError(f"tenant {self.name!r} has no model")
        arguments = self.model._signature.arguments(inputs)

        def request(seat: Seat) -> dict[str, Tensor]:
            # The tenant may reuse an output's memory in its next request.
            outputs = seat.call(inside.forward, arguments)
            return {name: tensor.clone() for name, tensor in outputs.items()}

        return request

    # Jobs, on which the commands, the server and generation are built.

    def _admit(self, deadline: float | None = None) -> Job:
        """Take a place in the queue, for a job that is then started or abandoned.

        `deadline` is by time.monotonic, and None stands for the tenant's `timeout` from now.
        """
        job = self._crew.new_job(deadline)
        try:
            self._crew.admit(job)
        except BaseException:
            job.abandon()
            raise
        return job

    def _submit(self, function: Callable[[Seat], Any], deadline: float | None = None) -> Job:
        job = self._crew.new_job(deadline)
        try:
            self._crew.admit(job)
            job.start(function)
        except BaseException:
            job.abandon()
            raise
        return job

    def _do(self, function: Callable[[Seat], Any]) -> Any:
        """Run a job and wait for it. Ctrl-C abandons it."""
        job = self._crew.new_job(None)
        try:
            self._crew.admit(job)
            job.start(function)
            return job.outcome()
        except BaseException:
            job.abandon()
            raise
        finally:
            del job  # It holds its error, whose traceback holds this frame.

    def _begin_close(self, drain: bool) -> Future[None]:
        self._crew.begin_close(drain)
        return self._crew.closed

    def _status(self) -> Status:
        return self._crew.status()

    @property
    def _observer(self) -> Observer | None:
        return self._crew.observer

    @_observer.setter
    def _observer(self, observer: Observer | None) -> None:
        self._crew.observer = observer


def _read_file(path: Path) -> Source:
    folder, name = os.path.split(os.fspath(path))
    if name == CONFIG or (name.startswith("adapter_model.") and not name.endswith(".py")):
        raise UsageError(
            f"{path}: it is part of a PEFT adapter, and no Python file; give its folder, "
            f"{folder or '.'!r}, as the adapter"
        )
    if os.path.isfile(os.path.join(path, CONFIG)):
        raise UsageError(f"{path}: it is a PEFT adapter's folder; give it as `adapter`, not `file`")
    return read_source(path, "override")


def _keyword_steps(
    model: Model | None,
    weights: Path | Mapping[str, Any] | None,
    precision: str | None,
    adapter: Path | None,
) -> Iterator[Step]:
    """Files are read here, once, so that a mistake shows at once and replicas share the tensors."""
    if precision is not None:
        from pyinterp.recipes._precision import NAMES

        if precision not in NAMES:
            raise UsageError(f"precision must be {' or '.join(NAMES)}; got {precision!r}")
        yield inside.use_precision, precision
    if model is None:
        if weights is not None or adapter is not None:
            raise UsageError("an adapter, or weights of its own, need a tenant that has a model")
        return
    program = model.program
    if weights is not None:
        own = read_own_weights(weights, model.weights, program)
        yield inside.use_weights, own
        if program and adapter is not None:
            program = program.with_weights(own)
    if adapter is not None:
        read = read_adapter(adapter, program, model.weights, model._untied_programs)
        yield inside.use_adapter, read


def _integer(name: str, value: object, low: int, high: int) -> int:
    if type(value) is not int or not low <= value <= high:
        raise UsageError(f"{name} must be an integer from {low} to {high}; got {value!r}")
    return value


def _seconds(name: str, value: float | None) -> float | None:
    if value is None or value == float("inf"):
        return None
    if type(value) not in (int, float) or not 0 < value <= 1e9:
        raise UsageError(f"{name} must be a number of seconds above 0, or None; got {value!r}")
    return value
