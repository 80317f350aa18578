"""The params that a request may set. Tenants import this too, so it imports little."""

from numbers import Integral, Real

from .._errors import UsageError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping
    from typing import Any

MAX_NESTING = 16
_KINDS = {bool: "true or false", int: "an integer", float: "a number", str: "text"}
_KINDS |= {list: "a list", dict: "a dict"}


def plain_copy(name: str, value: Any, depth: int = 0) -> Any:
    """Raises unless it is made of what JSON has, since a param may come over HTTP."""
    if value is None or type(value) in (bool, float, str):
        return value
    if isinstance(value, Integral):
        if -(2**63) <= int(value) < 2**63:
            return int(value)
    elif isinstance(value, Real):
        return float(value)
    if depth < MAX_NESTING and type(value) in (list, tuple):
        return [plain_copy(name, item, depth + 1) for item in value]
    if depth < MAX_NESTING and type(value) is dict and all(type(key) is str for key in value):
        return {key: plain_copy(name, item, depth + 1) for key, item in value.items()}
    raise UsageError(
        f"request param {name!r:.80} must be None, a bool, a 64-bit number or text, or lists and "
        f"dicts of those, nested at most {MAX_NESTING} deep; it has {type(value).__name__}"
    )


def with_defaults(given: Mapping[str, Any], declared: Mapping[str, Any]) -> dict[str, Any]:
    """Each has the type of its default, unless that is None."""
    params = dict(declared)
    for name, value in given.items():
        if name not in declared:
            known = ", ".join(declared) or "none, with current_tenant().declare(request_params=...)"
            raise UsageError(f"unknown request param {name!r:.80}; the tenant declares {known}")
        kind = type(declared[name])
        if kind is float and type(value) is int:
            value = float(value)
        if declared[name] is not None and type(value) is not kind:
            raise UsageError(f"request param {name!r} must be {_KINDS[kind]}, not {value!r:.40}")
        params[name] = value
    return params
