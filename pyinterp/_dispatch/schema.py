"""Parsed schemas, with PyTorch's attributes."""

from __future__ import annotations

from .. import _C

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


class _Printed:
    """Prints as its part of the schema, and equals whatever prints alike."""

    _text: str

    def __repr__(self) -> str:
        return self._text

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and self._text == other._text

    def __hash__(self) -> int:
        return hash(self._text)


class AliasInfo:
    def __init__(self, before: tuple[str, ...], after: tuple[str, ...], is_write: bool) -> None:
        self.before_set, self.after_set, self.is_write = set(before), set(after), is_write


class Argument(_Printed):
    """An argument or a result. `type` is the type's text without its alias annotation."""

    name: str
    type: str
    kwarg_only: bool
    default_value: Any
    N: int | None

    def __init__(self, parts: tuple[Any, ...]) -> None:
        self._text, self.name, self.type, self.kwarg_only = parts[:4]
        self._has_default, self.default_value, alias, self.N = parts[4:]
        self.alias_info = AliasInfo(*alias) if alias else None
        self.is_write = bool(self.alias_info and self.alias_info.is_write)
        self.is_out = self.is_write and self.kwarg_only

    def has_default_value(self) -> bool:
        return bool(self._has_default)


class FunctionSchema(_Printed):
    name: str
    overload_name: str
    is_mutable: bool
    is_vararg: bool
    is_varret: bool

    def __init__(self, parts: tuple[Any, ...]) -> None:
        self._text, self.name, self.overload_name, arguments, returns = parts[:5]
        self.is_mutable, self.is_vararg, self.is_varret = parts[5:]
        self.arguments = [Argument(each) for each in arguments]
        self.returns = [Argument(each) for each in returns]


def parse_schema(schema: str) -> FunctionSchema:
    """Parse a schema such as "demo::twice(Tensor x) -> Tensor". An error points at the mistake."""
    return FunctionSchema(_C.describe_schema(schema))
