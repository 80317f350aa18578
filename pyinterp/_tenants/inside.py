"""What a Tenant calls inside its interpreters. Each import here costs every tenant."""

from _thread import get_ident

import pyinterp

from .. import _C
from .._errors import blame, origin_of
from .._interpreters.inside import resolve
from . import current
from .params import own_params
from .siblings import forget_inherited_folders, run_tenant_file

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from typing import Any

    from ..recipes._adapter import Adapter
    from .current import BoundModel, SharedModel
    from .siblings import Source

    type Tensors = dict[str, pyinterp.Tensor]
    type Row = tuple[str, str, str, bool]  # a registration's operator, key, site and fallthrough
    type Calls = dict[Row, int]
    type Scopes = dict[Row, tuple[str, tuple[str, ...], tuple[str, ...]]]  # kind, where, types

_function: Callable[..., Any]
_output_names: list[str] = []
_declares_inputs = False
_share = False
_patterns_unchecked = False
_origins: dict[int, str] = {}  # of each thread's last error


def call(target: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, Calls]:
    """Every call comes through here, so that the override counts go back with its result."""
    try:
        function = resolve(target) if isinstance(target, str) else target
        return function(*args, **kwargs), _calls()
    except BaseException as error:
        _origins[get_ident()] = _origin(error)
        raise


def last_failure() -> tuple[str, Calls]:
    """The origin of this thread's last error, which not every exception can carry across."""
    return _origins.pop(get_ident(), "pyinterp"), _calls()


def _origin(error: BaseException) -> str:
    if origin := origin_of(error):
        return origin
    source = getattr(error, "_pyinterp_origin", None)  # The dispatcher sets it.
    if source == "override":
        return "override"
    if source == "input" or isinstance(error, ValueError | IndexError):
        return "request"
    # With no declared inputs, a wrong shape first shows as a kernel's RuntimeError.
    from_kernel = source == "kernel" and type(error) is RuntimeError
    return "request" if from_kernel and not _declares_inputs else "model"


def _calls() -> Calls:
    totals: Calls = {}
    for registration in pyinterp.registrations():
        row = (registration.op, registration.key, registration.site, registration.fallthrough)
        totals[row] = totals.get(row, 0) + registration.calls
    return totals


def scopes() -> Scopes:
    """The rest of what describes each row. It is asked for only when a row is new."""
    found: Scopes = {}
    for each in pyinterp.registrations():
        row = (each.op, each.key, each.site, each.fallthrough)
        _, where, types = found.get(row, ("", (), ()))
        found[row] = each.kind, where + each.where, types + each.types
    return found


# Set-up, in the order of its steps.


def begin(name: str, params: Any, shared: SharedModel | None, share: bool) -> None:
    global _share
    _share = share
    forget_inherited_folders()
    model = current.BoundModel(shared) if shared else None
    current.become(current.CurrentTenant(name, own_params(params), model))


def use_weights(weights: Tensors) -> None:
    _model()._replace_weights(weights)


def use_precision(name: str) -> None:
    pyinterp.recipes.precision(name)


def use_adapter(adapter: Adapter) -> None:
    """The folder was read in the main interpreter, so that all replicas share its tensors."""
    from ..recipes._adapter import register

    register(adapter, _model())


def run_file(source: Source, concurrency: int) -> None:
    """Run the tenant's file. It comes before the model's, which may look up its operators."""
    global _patterns_unchecked
    model = current.current_tenant().model
    keys = _C.local_keys()
    try:
        run_tenant_file(source, model._siblings if model else None)
        if concurrency > 1 and _C.local_keys() != keys:
            raise RuntimeError(
                f"{source[0]} leaves a mode, autocast or a key scope entered. That holds for one "
                f"thread, and concurrency={concurrency} runs requests on several; use replicas"
            )
    except BaseException as error:
        blame(error, "override")
        raise
    _patterns_unchecked = any(each.where or each.types for each in pyinterp.registrations())


def bind_model() -> None:
    global _function, _output_names, _declares_inputs
    model = _model()
    try:
        if model.program is not None and (missing := model.program.missing_operators()):
            raise NotImplementedError(
                f"the model needs operators that this tenant lacks: {', '.join(missing)}. "
                "Define them in the tenant's file, with pyinterp.library, or let PyTorch lend "
                "them, with pyinterp.host_torch() or --host-torch."
            )
        _function = model._function()
    except BaseException as error:
        blame(error, "model")
        raise
    if model.program is None:
        _output_names = list(model._shared["outputs"])
    else:
        _output_names = [port.name for port in model.program.outputs]
        _check_patterns(model.program)
    _declares_inputs = bool(model._shared["inputs"])


def _model() -> BoundModel:
    model = current.current_tenant().model
    assert model is not None
    return model


def _check_patterns(program: pyinterp.Program | None) -> None:
    global _patterns_unchecked
    if _patterns_unchecked:
        from .._dispatch.modules import scoped_modules, warn_unmatched

        _patterns_unchecked = False
        if program is None:
            warn_unmatched(scoped_modules())
        else:
            warn_unmatched((call["path"], call["type"]) for call in program._part("modules"))


def _check_adapter(model: BoundModel) -> None:
    for path, hook in list(model._unproven.items()):
        if not hook.calls:
            error = RuntimeError(
                f"the adapter's layer {path!r} matches no layer of the model, which never called "
                f"{hook.op} inside a module_scope with that path"
            )
            raise blame(error, "override")
        model._unproven.pop(path, None)


# Requests.


def call_program(program: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Call a program or an instance, sharing its products with other tenants if this one may."""
    return program._call_shared(*args, **kwargs) if _share else program(*args, **kwargs)


def forward(arguments: dict[str, Any]) -> Tensors:
    """Run the model on checked arguments, and give its outputs by name."""
    model = _model()
    if (program := model.program) is not None:
        fresh = program.instantiate() if program.state_names else program
        values = [value for _, value in _leaves(call_program(fresh, **arguments))]
        return _tensors(zip(_output_names, values, strict=True))
    result = _function(**arguments)
    # Only a run shows which modules a model in Python has.
    _check_adapter(model)
    _check_patterns(None)
    if result is None:
        raise TypeError("forward returned None; it must return tensors or numbers")
    return _tensors(_named_outputs(result))


def _named_outputs(result: Any) -> list[tuple[str, Any]]:
    """What a model in Python returned, under the names in its OUTPUTS if those fit."""
    found = list(_leaves(result))
    named = [(_output_name(path, len(found)), value) for path, value in found]
    if len(found) != len(_output_names):
        found = [(path, value) for path, value in found if value is not None]
    if isinstance(result, dict) or len(found) != len(_output_names):
        return named
    # A field keeps a name that OUTPUTS has too. The other values take the rest in order.
    fields = [_field_name(path) for path, _ in found]
    rest = (name for name in _output_names if name not in fields)
    return [
        (field if field in _output_names else next(rest), value)
        for field, (_, value) in zip(fields, found, strict=True)
    ]


def _leaves(tree: Any, path: tuple[Any, ...] = ()) -> Iterator[tuple[tuple[Any, ...], Any]]:
    """Each leaf of what a model returned, with the keys, fields and indices that lead to it."""
    children: Any
    if isinstance(tree, dict):
        children = tree.items()
    elif isinstance(tree, tuple) and hasattr(tree, "_fields"):
        children = zip(tree._fields, tree, strict=True)
    elif isinstance(tree, tuple | list):
        children = enumerate(tree)
    elif hasattr(tree, "__dataclass_fields__"):
        children = ((name, getattr(tree, name)) for name in tree.__dataclass_fields__)
    else:
        yield path, tree
        return
    for key, child in children:
        yield from _leaves(child, (*path, key))


def _output_name(path: tuple[Any, ...], count: int) -> str:
    """The names that an exported model's outputs would have."""
    if field := _field_name(path):
        return field
    return "output" if count == 1 else "_".join(map(str, ("output", *path)))


def _field_name(path: tuple[Any, ...]) -> str:
    """Empty for a value that only has a position."""
    return "_".join(map(str, path)) if path and isinstance(path[0], str) else ""


def _tensors(outputs: Any) -> Tensors:
    """Numbers become tensors of no dimensions, and None is left out."""
    tensors: Tensors = {}
    for name, value in outputs:
        if value is None:
            continue
        if isinstance(value, int | float):
            value = _C.tensor(value, _C.float64 if type(value) is float else None)
        if not isinstance(value, pyinterp.Tensor):
            raise TypeError(
                "forward must return tensors or numbers, alone or in tuples, lists, dicts and "
                f"dataclasses; output {name!r} is {type(value).__name__}"
            )
        if value.device.type != "cpu":
            raise TypeError(f"output {name!r} is on {value.device}; move it to the CPU")
        if name in tensors:
            raise TypeError(f"two of the model's outputs would both be named {name!r}")
        tensors[name] = value
    return tensors
