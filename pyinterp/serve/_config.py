"""The server's settings, and serve.toml."""

import difflib
import os
import tomllib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pyinterp._tenants.model import UsageError
from pyinterp._tenants.tenant import check_name


@dataclass(frozen=True)
class TenantConfig:
    name: str
    model: Path
    file: Path | None = None
    replicas: int = 1
    queue_size: int = 64
    timeout: float = 30
    load_timeout: float = 60
    autoload: bool = True


@dataclass(frozen=True)
class Config:
    tenants: Mapping[str, TenantConfig]
    host: str = "127.0.0.1"
    port: int = 8000
    max_body_bytes: int = 16 * 2**20
    path: Path | None = None  # the file that it came from


type Rule = tuple[str, Callable[[Any], bool]]  # what is expected, and the test for it


def _integer(low: int, high: int) -> Rule:
    return f"an integer from {low} to {high}", lambda v: type(v) is int and low <= v <= high


_FILE_KEYS = ("model", "file")
_TEXT: Rule = "a string that is not empty", lambda v: type(v) is str and v != ""
_SECONDS: Rule = (
    "a number of seconds, above 0 and at most 86400",
    lambda v: type(v) in (int, float) and 0 < v <= 86400,
)
_SERVER_RULES: dict[str, Rule] = {
    "host": _TEXT,
    "port": _integer(0, 65535),
    "max_body_bytes": _integer(1, 2**40),
    "tenants": ("tables such as [tenants.NAME]", lambda v: type(v) is dict),
}
_TENANT_RULES: dict[str, Rule] = {
    "model": _TEXT,
    "file": _TEXT,
    "replicas": _integer(1, 256),
    "queue_size": _integer(0, 2**20),
    "timeout": _SECONDS,
    "load_timeout": _SECONDS,
    "autoload": ("true or false", lambda v: type(v) is bool),
}


def read_config(path: Path) -> Config:
    try:
        document = tomllib.loads(path.read_text("utf-8-sig"))
        _check_keys(document, _SERVER_RULES, "")
        tables = document.pop("tenants", None)
        if not tables:
            raise UsageError('tenants: missing; add [tenants.NAME] with model = "FILE"')
        directory = path.absolute().parent
        tenants = {name: _tenant(name, table, directory) for name, table in tables.items()}
    except UnicodeDecodeError as error:
        raise UsageError(f"{path}: a TOML file must be saved as UTF-8 ({error})") from None
    except (tomllib.TOMLDecodeError, UsageError) as error:
        raise UsageError(f"{path}: {error}") from None
    return Config(tenants, path=path.absolute(), **document)


def _tenant(name: str, table: object, directory: Path) -> TenantConfig:
    try:
        prefix = f"tenants.{check_name(name)}"
    except UsageError as error:
        raise UsageError(f"tenants: {error}") from None
    if not isinstance(table, dict):
        raise UsageError(f"{prefix}: expected a table, [{prefix}]; got {table!r}")
    _check_keys(table, _TENANT_RULES, f"{prefix}.")
    if "model" not in table:
        raise UsageError(f"{prefix}.model: missing; it names a .py or .pt2 file")
    for key in table.keys() & _FILE_KEYS:
        table[key] = directory / os.path.expanduser(table[key])
    return TenantConfig(name, **table)


def check_files(tenant: TenantConfig) -> None:
    """Kept apart from parsing, so that one tenant's missing file stops no other from loading."""
    for key in _FILE_KEYS:
        if (path := getattr(tenant, key)) and not path.is_file():
            raise UsageError(f"tenants.{tenant.name}.{key}: there is no file {path}")


def _check_keys(table: Mapping[str, object], rules: Mapping[str, Rule], prefix: str) -> None:
    for key, value in table.items():
        if key not in rules:
            close = difflib.get_close_matches(key, rules, n=1)
            hint = f"did you mean {close[0]}?" if close else f"the keys are {', '.join(rules)}"
            raise UsageError(f"{prefix}{key}: unknown key; {hint}")
        expected, accepts = rules[key]
        if not accepts(value):
            raise UsageError(f"{prefix}{key}: expected {expected}; got {value!r}")
