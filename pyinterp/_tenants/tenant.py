"""A tenant: one variant of a model, in interpreters of its own, behind one queue."""

import itertools
import os
import re
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future
from typing import TYPE_CHECKING, Any, Self

from pyinterp import Interpreter
from pyinterp._engine import memory
from pyinterp._engine.queue import Queue
from pyinterp._engine.scheduler import Scheduler
from pyinterp._errors import UsageError
from pyinterp._interpreters.signals import shielded
from pyinterp._tenants import inside
from pyinterp._tenants.model import Model
from pyinterp._tenants.own_weights import read_own_weights
from pyinterp._tenants.params import snapshot_params
from pyinterp._tenants.records import RegistrationRecord as RegistrationRecord
from pyinterp._tenants.replica_set import Observer, ReplicaSet, Settings, Status, Step
from pyinterp._tenants.requests import Requests
from pyinterp._tenants.signature import TensorSpec
from pyinterp._tenants.snapshot import read_source
from pyinterp.recipes._peft import CONFIG, read_adapter

if TYPE_CHECKING:
    from pyinterp._tenants.siblings import Source

type Path = str | os.PathLike[str]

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


class Tenant(Requests):
    """Runs a model with overrides of its own, over weights that it shares with other tenants.

    Every method may be called from any thread. Close it, or use it in a `with` block.

    `file` and then `setup` register its overrides, and find `params` on `current_tenant()`.
    `adapter` is a PEFT folder, `weights` replace some of the model's, and `precision` is that of
    its matmuls. With `share`, its requests are batched with those of other tenants.

    It has `replicas` interpreters, and each runs `concurrency` requests at a time: by default 32 if
    it is pure, and else one. `queue_size` more may wait. A request has `timeout` seconds, and each
    step of set-up `load_timeout`. None is no limit.
    """

    __module__ = "pyinterp"

    def __init__(
        self,
        model: Model | None,
        name: str | None = None,
        *,
        file: Path | None = None,
        setup: Callable[[], object] | None = None,
        params: Mapping[str, Any] | None = None,
        adapter: Path | None = None,
        weights: Path | Mapping[str, Any] | None = None,
        precision: str | None = None,
        share: bool = True,
        replicas: int = 1,
        concurrency: int | None = None,
        queue_size: int | None = None,
        timeout: float | None = None,
        load_timeout: float | None = None,
    ) -> None:
        if not isinstance(model, Model | None):
            raise TypeError(f"a Tenant takes a Model from load_model, not {type(model).__name__}")
        if not isinstance(params, Mapping | None):
            raise TypeError(f"params must be a dict, not {type(params).__name__}")
        self.name = f"tenant-{next(_numbers)}" if name is None else check_name(name)
        if setup is not None and not callable(setup):
            raise TypeError(f"setup must be a function, not {type(setup).__name__}")
        if type(share) is not bool:
            raise UsageError(f"share must be true or false; got {share!r}")
        memory.budget()  # This checks its variables.
        self.model, self._params = model, {}
        settings = Settings(
            _integer("replicas", replicas, 1, 256),
            None if concurrency is None else _integer("concurrency", concurrency, 1, 1024),
            share,
            _seconds("load_timeout", load_timeout),
        )
        queue = Queue(
            self.name,
            model._scheduler if model else Scheduler(),
            None if queue_size is None else _integer("queue_size", queue_size, 0, 2**20),
            _seconds("timeout", timeout),
        )
        shared = model._shared() if model else None
        steps: list[Step] = [(inside.begin, self.name, snapshot_params(params or {}), shared)]
        steps += _keyword_steps(model, weights, precision, adapter)
        # After those, so that its overrides are on top and its hooks see the adapted results.
        if file is not None:
            steps.append((inside.run_file, _read_file(file)))
        if setup is not None:
            steps.append((inside.run_setup, snapshot_params({"setup": setup})))
        if model:
            steps.append((inside.bind_model,))
        self._text = model._text if model else None
        self._outputs = dict(model.outputs) if model else {}
        if adapter is not None:
            read = next(step[1] for step in steps if step[0] is inside.use_adapter)
            self._text = self._text and self._text.with_adapter(adapter, read["vocab_size"])
            for output, size in read["output_sizes"].items():
                spec = self._outputs[output]
                self._outputs[output] = TensorSpec(spec.dtype, (*spec.shape[:-1], size))
        self._replicas = ReplicaSet(queue, steps, settings)
        self._replicas.start()

    @property
    def interpreter(self) -> Interpreter:
        """That of a tenant with one replica. A time-out replaces it, so ask again for each use."""
        if (count := self._replicas.settings.replicas) > 1:
            raise UsageError(
                f"tenant {self.name!r} has {count} replicas, and a change to one of them would "
                "reach only some requests; Tenant(setup=function) reaches all"
            )
        return self._replicas.lend_interpreter().interpreter

    def registrations(self) -> list[RegistrationRecord]:
        """Its overrides and kernels, with their calls in all its replicas so far.

        The counts come back with each request, so this waits for no interpreter.
        """
        return [
            RegistrationRecord(*row[:4], *self._replicas.scopes.get(row, ("kernel", (), ())), calls)
            for row, calls in self._replicas.calls.copy().items()
        ]

    def close(self, *, drain: bool = False) -> None:
        """Fail its requests, or with `drain` finish them, and destroy its interpreters."""
        self._replicas.begin_close(drain)
        self._replicas.wait_until_closed()

    def __enter__(self) -> Self:
        return self

    def _begin_exit(self, *exception: object) -> None:
        self._replicas.begin_close(drain=False)

    def _finish_exit(self, kind: type[BaseException] | None, *exception: object) -> None:
        # After Ctrl-C the user is waiting, and the tenant finishes closing by itself.
        if kind is not KeyboardInterrupt:
            self._replicas.wait_until_closed()

    __exit__ = shielded(_begin_exit, then=_finish_exit)

    def __del__(self) -> None:
        if "_replicas" in vars(self):
            self._replicas.begin_close(drain=True)

    def __repr__(self) -> str:
        return f"<Tenant {self.name!r}{', closed' if self._replicas.closed.done() else ''}>"

    def __reduce__(self) -> Any:
        raise TypeError(f"{self} belongs to the main interpreter, and cannot be pickled or sent")

    def _begin_close(self, drain: bool) -> Future[None]:
        self._replicas.begin_close(drain)
        return self._replicas.closed

    def _status(self) -> Status:
        return self._replicas.status()

    @property
    def _observer(self) -> Observer | None:
        return self._replicas.observer

    @_observer.setter
    def _observer(self, observer: Observer | None) -> None:
        self._replicas.observer = observer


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
    program, known = model.program, model.weights
    if weights is not None:
        own = read_own_weights(weights, known, program)
        yield inside.use_weights, own
        known = known | own
        if program and adapter is not None:
            program = program.with_weights(own)
    if adapter is not None:
        read = read_adapter(adapter, program, known, model._adapter_cache)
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
