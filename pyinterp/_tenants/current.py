"""The tenant and its model, as the code inside a tenant sees them. Its imports cost each tenant."""

from __future__ import annotations

from .. import _C
from .params import own_copy
from .siblings import Siblings, open_folders

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, TypedDict

    from pyinterp import Program, Tensor, dtype

    from .._dispatch.registration import Registration
    from .siblings import Source
    from .signature import TensorSpec

    class SharedModel(TypedDict):
        """What crosses from a Model to an interpreter. It is plain data, which needs no pickle."""

        inputs: dict[str, tuple[dtype, tuple[int | str, ...]]]
        outputs: dict[str, tuple[dtype, tuple[int | str, ...]]]
        program: Program | None
        # The rest describe a model written in Python.
        package: str
        source: Source | None
        weights: Any
        pickled: bool  # whether `weights` is the parts of a pickle


MODEL_MODULE = "__model__"


class BoundModel:
    """A model in one interpreter: `inputs`, `outputs`, `program` and `weights`, as on a Model."""

    def __init__(self, shared: SharedModel) -> None:
        self.program = shared["program"]
        self._shared = shared
        self._siblings: Siblings | None = None
        # An adapter's hooks on a model written in Python, until a run has shown that they apply.
        self._unproven: dict[str, Registration] = {}
        if source := shared["source"]:
            package = shared["package"]
            # A C++ host may bind one model in an interpreter more than once.
            bound = [each for each in open_folders() if each.package == package]
            self._siblings = bound[0] if bound else Siblings(package, source)
            self._siblings.add(MODEL_MODULE, source)

    @property
    def inputs(self) -> dict[str, TensorSpec]:
        return _specs(self._shared["inputs"])

    @property
    def outputs(self) -> dict[str, TensorSpec]:
        return _specs(self._shared["outputs"])

    @property
    def weights(self) -> Any:
        """A program's weights by name, or what the model's `load()` returned."""
        if self.program is not None:
            return self.program.weights
        # Not before now: the pickle may need the model's file, which runs after the tenant's.
        if self._shared["pickled"]:
            assert self._siblings is not None
            self._shared["weights"] = _unpickle(self._shared["weights"], self._siblings)
            self._shared["pickled"] = False
        return self._shared["weights"]

    def _replace_weights(self, weights: dict[str, Tensor]) -> tuple[Any, ...]:
        """Gives a function that puts the old ones back, followed by its arguments."""
        if self.program is not None:
            return self._use_program(self.program.with_weights(weights))
        replaced = {name: self.weights[name] for name in weights}
        self.weights.update(weights)
        return self.weights.update, replaced

    def _use_program(self, program: Program) -> tuple[Any, ...]:
        """Gives what `_replace_weights` does."""
        old, self.program = self.program, program
        _C.change_version()
        return self._use_program, old

    def _function(self) -> Callable[..., Any]:
        """What to call with the inputs. This runs a Python model's file."""
        if self._siblings is None:
            assert self.program is not None
            return self.program
        forward = self._siblings.run(MODEL_MODULE).forward
        weights = self.weights
        return lambda *args, **kwargs: forward(weights, *args, **kwargs)


def _specs(plain: dict[str, tuple[dtype, tuple[int | str, ...]]]) -> dict[str, TensorSpec]:
    from .signature import TensorSpec

    return {name: TensorSpec(*spec) for name, spec in plain.items()}


def _unpickle(parts: tuple[Any, ...], siblings: Siblings) -> object:
    from .._interpreters import pickling

    try:
        return pickling.loads(own_copy(parts), siblings.name_here)
    except ImportError as error:
        if _raised_in_users_module(error, siblings):
            raise
        raise TypeError(
            f"load() returned an object that no tenant can have, because a tenant cannot import "
            f"its module ({str(error).strip().splitlines()[-1]}). Return tensors, NumPy arrays and "
            "plain Python objects. A tokenizer stays in the main interpreter, with the code that "
            "calls the tenant, and the model takes token ids."
        ) from None


def _raised_in_users_module(error: BaseException, siblings: Siblings) -> bool:
    step = error.__traceback__
    while step and not siblings.owns(str(step.tb_frame.f_globals.get("__name__"))):
        step = step.tb_next
    return step is not None


class CurrentTenant:
    """The tenant that this interpreter belongs to."""

    def __init__(self, name: str, params: dict[str, Any], model: BoundModel | None) -> None:
        self.name, self.params, self.model = name, params, model
        self._request_params: dict[str, Any] = {}
        self._is_pure = False
        self._covered: list[object] | None = None

    def declare(
        self, *, pure: bool | None = None, request_params: dict[str, Any] | None = None
    ) -> None:
        """Say what the engine may assume of this tenant's handlers.

        `pure` is that they depend only on their arguments and on `current_request()`, and treat
        each position alike. `request_params` are those that a request may set, with their defaults.
        """
        from .request_params import plain_copy

        if _C.in_request():
            raise RuntimeError("declare() is for the whole tenant; call it outside any request")
        if not isinstance(pure, bool | None):
            raise TypeError(f"pure must be True or False, not {pure!r:.40}")
        if not isinstance(request_params, dict | None):
            raise TypeError(f"request_params must be a dict, not {type(request_params).__name__}")
        for name, default in (request_params or {}).items():
            if type(name) is not str:
                raise TypeError(f"a request param's name must be text, not {name!r:.40}")
            self._request_params[name] = plain_copy(name, default)
        if pure is not None:
            self._is_pure, self._covered = pure, None
        _C.change_version()

    def _covers(self, handlers: list[object]) -> bool:
        """Whether it has declared these pure: that covers those it has when this is next asked."""
        if self._covered is None:
            self._covered = handlers
        return self._is_pure and set(map(id, handlers)) <= set(map(id, self._covered))

    def __repr__(self) -> str:
        return f"<current tenant {self.name!r}>"


_tenant: CurrentTenant | None = None


def become(tenant: CurrentTenant) -> None:
    global _tenant
    _tenant = tenant


def current_tenant() -> CurrentTenant:
    """The `name`, `params` and `model` of the tenant that the caller runs in."""
    if _tenant is None:
        raise RuntimeError(
            f'current_tenant() works inside a Tenant, and interpreter "{_C.interpreter_name()}" '
            "is not one. A tenant's file runs with Tenant(model, file=...) or --tenant NAME=FILE"
        )
    return _tenant
