"""A schema from a function's annotations."""

from __future__ import annotations

from .. import _C

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable
    from typing import Any

    from .._dispatch.registration import Function

_TYPES: dict[object, str] = {
    _C.Tensor: "Tensor",
    int: "SymInt",
    float: "float",
    bool: "bool",
    str: "str",
    _C.dtype: "ScalarType",
    _C.device: "Device",
}


def _type(annotation: Any) -> str:
    import collections.abc
    import enum
    import typing

    origin, parts = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is typing.Union:
        required = set(parts) - {type(None)}
        optional = "?" if type(None) in parts else ""
        if required in ({int, float}, {int, float, bool}):
            return f"Scalar{optional}"
        if len(required) == 1:
            return _type(*required) + optional
    elif origin in (list, collections.abc.Sequence) and len(parts) == 1:
        return f"{_type(parts[0])}[]"
    elif origin is None and annotation in _TYPES:
        return _TYPES[annotation]
    elif isinstance(annotation, type) and issubclass(annotation, enum.Enum):
        return "enum.Enum"
    raise ValueError(
        f"the type {annotation!r} is not supported; use Tensor, int, float, bool, str, dtype, "
        "device, an Enum, or a list or optional of one"
    )


def _default(value: object) -> str:
    if isinstance(value, str | _C.device):
        return '"{}"'.format(str(value).replace("\\", "\\\\").replace('"', '\\"'))
    if isinstance(value, _C.dtype):
        return str(value).partition(".")[2]
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_default, value))}]"
    if value is None or isinstance(value, int | float):
        return str(value)
    raise ValueError(f"the default {value!r} cannot be written in a schema")


def _returns(annotation: Any) -> str:
    if annotation is type(None):
        return "()"
    if getattr(annotation, "__origin__", None) is tuple:
        parts = ", ".join(map(_type, annotation.__args__))
        return f"({parts})" if len(annotation.__args__) != 1 else f"(({parts}))"
    return _type(annotation)


def infer_schema(
    prototype_function: Function,
    /,
    *,
    mutates_args: str | Iterable[str],
    op_name: str | None = None,
) -> str:
    """The schema of an annotated function, as in "(Tensor x, float scale=1.0) -> Tensor"."""
    import inspect
    import typing

    if isinstance(mutates_args, str) and mutates_args != "unknown":
        raise ValueError(
            f'mutates_args must be a sequence of names or "unknown", not {mutates_args!r}'
        )
    unused = set() if mutates_args == "unknown" else set(mutates_args)
    signature = inspect.signature(prototype_function)
    arguments: list[str] = []
    place = "its annotations"
    try:
        hints = typing.get_type_hints(prototype_function)
        for index, (name, parameter) in enumerate(signature.parameters.items()):
            place = f"parameter {name}"
            if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
                raise ValueError("*args and **kwargs are not supported")
            if name not in hints:
                raise ValueError("it must have a type annotation")
            text = _type(hints[name])
            if parameter.default is None and not text.endswith("?"):  # As in `bias: Tensor = None`.
                text += "?"
            if text.startswith("Tensor") and (mutates_args == "unknown" or name in unused):
                text = text.replace("Tensor", f"Tensor(a{index}!)")
                unused.discard(name)
            if parameter.kind is parameter.KEYWORD_ONLY and "*" not in arguments:
                arguments.append("*")
            default = (
                "" if parameter.default is parameter.empty else f"={_default(parameter.default)}"
            )
            arguments.append(f"{text} {name}{default}")
        place = "mutates_args"
        if unused:
            raise ValueError(f"{sorted(unused)} are not tensor parameters")
        place = "the result"
        if "return" not in hints:
            raise ValueError("it must have a type annotation")
        return f"{op_name or ''}({', '.join(arguments)}) -> {_returns(hints['return'])}"
    except (ValueError, NameError) as error:
        function = getattr(prototype_function, "__qualname__", "the function")
        raise ValueError(f"cannot infer a schema for {function}: {place}: {error}") from None
