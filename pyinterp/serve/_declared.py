"""Checking a parsed body against its declaration, with errors that name the field."""

import functools
import re
from collections.abc import Mapping
from typing import Any, ClassVar, TypeAliasType, get_args

import msgspec

from pyinterp.serve._http import Refusal
from pyinterp.serve._json import dumps


class Fields(msgspec.Struct, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    """A JSON object. A field that is not declared is refused, since it could change the answer."""

    IGNORED: ClassVar[frozenset[str]] = frozenset()
    """The fields that cannot change an answer."""
    IDLE: ClassVar[Mapping[str, tuple[object, ...]]] = {}
    """Fields that we lack, with the values at which they ask for nothing. Clients send those."""


def _asked(kind: type[Fields], value: Any) -> Any:
    """Without the fields that ask for nothing. Generated clients send null for one left out."""
    if isinstance(value, list):
        return [_asked(kind, each) if isinstance(each, dict) else each for each in value]
    if not isinstance(value, dict):
        return value
    inner = _inner_kinds(kind)
    return {
        name: _asked(inner[name], each) if name in inner else each
        for name, each in value.items()
        if not (each is None or name in kind.IGNORED or each in kind.IDLE.get(name, ()))
    }


@functools.cache
def _inner_kinds(kind: type[Fields]) -> dict[str, type[Fields]]:
    """The declaration of each field that is an object, or an array of them."""

    def kinds_in(hint: Any) -> list[type[Fields]]:
        if isinstance(hint, type) and issubclass(hint, Fields):
            return [hint]
        parts = [hint.__value__] if isinstance(hint, TypeAliasType) else get_args(hint)
        return [found for part in parts for found in kinds_in(part)]

    fields = msgspec.structs.fields(kind)
    return {field.name: found for field in fields for found in kinds_in(field.type)}


def read[F: Fields](kind: type[F], fields: dict[str, Any]) -> F:
    asked = _asked(kind, fields)
    for name, value in asked.items():
        try:
            msgspec.json.encode([name, value])
        except UnicodeEncodeError:
            name = name.encode(errors="replace").decode()[:80]
            raise Refusal(400, f"'{name}' has half of a surrogate pair", param=name) from None
        except RecursionError:
            raise wrong(name[:80], "is nested too deep") from None
    try:
        return msgspec.convert(asked, kind)
    except msgspec.ValidationError as error:
        raise _refusal(kind, str(error)) from None


def _refusal(kind: type[Fields], report: str) -> Refusal:
    """msgspec says, for example, "Expected `int` >= 1 - at `$.messages[0].role`"."""
    parts = re.fullmatch(r"(.*?)(?: - at (?:`key` in )?`\$\.?([^`]*)`)?", report, re.S)
    assert parts
    cause, where = parts[1], parts[2] or ""
    field = re.fullmatch(r"Object (contains unknown|missing required) field `(.*)`", cause, re.S)
    if not field:
        return wrong(where, f"is not valid: {cause[0].lower()}{cause[1:200]}")
    name = f"{where}.{field[2][:80]}".lstrip(".")
    if field[1] == "missing required":
        return Refusal(400, f"'{name}' is missing", param=name, code="missing_required_parameter")
    message = f"the parameter {name!r} is not supported"
    if idle := kind.IDLE.get(name):
        message += f", other than as {dumps(idle[0])}"
    return Refusal(400, message, param=name, code="unsupported_parameter")


def wrong(name: str, why: str) -> Refusal:
    return Refusal(400, f"'{name}' {why}", param=name, code="invalid_value")
