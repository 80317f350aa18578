"""What a Tenant calls inside its interpreters. Each import here costs every tenant."""

from _thread import _local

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
    from typing import Any, TypedDict

    from ..recipes._adapter import Adapter
    from .current import BoundModel, SharedModel
    from .siblings import Source

    type Tensors = dict[str, pyinterp.Tensor]

    class Description(TypedDict):
        """What the engine needs to know of a replica. It asks again whenever that may change."""

        program: pyinterp.Program | None  # with the tenant's own weights
        has_state: bool
        is_pure: bool
        has_handlers: bool  # other than those of recipes
        has_modes: bool
        is_changed: bool  # since its set-up
        request_params: dict[str, Any]
        calls: dict[Row, int]


# A registration's operator, key, site and fallthrough, and how many just like it come before it.
type Row = tuple[str, str, str, bool, int]
type Scopes = dict[Row, tuple[str, tuple[str, ...], tuple[str, ...]]]  # kind, where, types

_function: Callable[..., Any]
_output_names: list[str] = []
_declares_inputs = False
_patterns_unchecked = False
_modes: list[Any] = []  # that its set-up left entered
_as_set_up: tuple[list[Any], Any] | None = None  # its registrations and its program
_seen: list[Any] = []  # its registrations when it was last described
_failure = _local()


def call(target: Any, args: tuple[Any, ...]) -> Any:
    """Every call comes through here."""
    try:
        return (resolve(target) if isinstance(target, str) else target)(*args)
    except BaseException as error:
        _failure.origin = _origin(error)
        raise


def last_origin() -> str:
    """That of this request's last error, which not every exception can carry across."""
    return getattr(_failure, "origin", "pyinterp")


def _origin(error: BaseException) -> str:
    if origin := origin_of(error):
        return origin
    source = getattr(error, "_pyinterp_origin", None)  # The dispatcher sets it.
    if source == "override":
        return "override"
    suspicions = [note for each in pyinterp.registrations() if (note := each._suspicion())]
    if suspicions and source != "input" and not isinstance(error, MemoryError):
        for note in suspicions:
            error.add_note(note)
        return "override"
    if source == "input" or isinstance(error, ValueError | IndexError):
        return "request"
    # With no declared inputs, a wrong shape first shows as a kernel's RuntimeError.
    from_kernel = source == "kernel" and type(error) is RuntimeError
    return "request" if from_kernel and not _declares_inputs else "model"


def _rows() -> Iterator[tuple[Row, Any]]:
    repeats: dict[object, int] = {}
    for each in pyinterp.registrations():
        row = (each.op, each.key, each.site, each.fallthrough)
        scoped = row, each.where, each.types
        repeats[scoped] = earlier = repeats.get(scoped, -1) + 1
        yield (*row, earlier), each


def _calls() -> dict[Row, int]:
    totals: dict[Row, int] = {}
    for row, registration in _rows():
        totals[row] = totals.get(row, 0) + registration.calls
    return totals


def scopes() -> Scopes:
    """The rest of what describes each row. It is asked for only when a row is new."""
    found: Scopes = {}
    for row, each in _rows():
        _, where, types = found.get(row, ("", (), ()))
        found[row] = each.kind, where + each.where, types + each.types
    return found


def _handlers() -> list[Any]:
    return [each for each in pyinterp.registrations() if not each._is_recipe]


def describe() -> Description:
    global _as_set_up, _modes, _seen, _patterns_unchecked
    tenant, registrations = current.current_tenant(), pyinterp.registrations()
    program = tenant.model.program if tenant.model else None
    if _as_set_up is None:
        _as_set_up, _modes = (registrations, program), _C.active_modes()
    handlers = _handlers()
    known, _seen = set(map(id, _seen)), registrations
    if tenant.model and any((e.where or e.types) and id(e) not in known for e in handlers):
        _patterns_unchecked = True
        if program is not None:
            _check_patterns(program)
    return {
        "program": program,
        "has_state": program is not None and bool(program.state_names),
        "is_pure": tenant._covers(handlers + _modes)
        or (program is not None and not handlers + _modes),
        "has_handlers": bool(handlers or _modes),
        "has_modes": bool(_modes),
        "is_changed": _as_set_up != (registrations, program),
        "request_params": tenant._request_params,
        "calls": _calls(),
    }


# Set-up, in the order of its steps.


def begin(name: str, params: Any, shared: SharedModel | None) -> None:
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


def run_file(source: Source) -> None:
    """Run the tenant's file. It comes before the model's, which may look up its operators."""
    model = current.current_tenant().model
    _run_users_code(run_tenant_file, source, model._siblings if model else None)


def run_setup(snapshot: object) -> None:
    # What the file has declared is of its own handlers alone.
    current.current_tenant()._covers(_handlers() + _C.active_modes())
    _run_users_code(lambda: own_params(snapshot)["setup"]())


def _run_users_code(function: Callable[..., object], *args: Any) -> None:
    try:
        function(*args)
    except BaseException as error:
        blame(error, "override")
        raise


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
        if model.program is not None:
            _C.load_weights_ahead(model.program)
        _function = model._function()
    except BaseException as error:
        blame(error, "model")
        raise
    if model.program is None:
        _output_names = list(model._shared["outputs"])
    else:
        _output_names = [port.name for port in model.program.outputs]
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


def enter_modes() -> None:
    for mode in _modes:
        _C.enter_mode(mode)


def end_request() -> dict[Row, int]:
    if not hasattr(_failure, "origin"):
        for each in pyinterp.registrations():
            each._note_success()
    _C.end_request()
    return _calls()


def task_outputs() -> Tensors:
    """Those of the request's last task, by name. If that failed, this raises its error."""
    return _program_outputs(_C.task_result())


def _program_outputs(result: Any) -> Tensors:
    return _tensors(zip(_output_names, (value for _, value in _leaves(result)), strict=True))


def named_tensors(trees: dict[str, Any]) -> Tensors:
    return _tensors((_field_name(path), value) for path, value in _leaves(trees))


def forward(arguments: dict[str, Any]) -> Tensors:
    """Run the model on checked arguments, and give its outputs by name."""
    model = _model()
    if (program := model.program) is not None:
        fresh = program.instantiate() if program.state_names else program
        return _program_outputs(fresh(**arguments))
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
