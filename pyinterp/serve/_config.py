"""The server's settings, and serve.toml."""

import difflib
import math
import os
import re
import tomllib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from pyinterp._errors import UsageError
from pyinterp._tenants.model_cache import is_named, model_path
from pyinterp._tenants.tenant import check_name, is_name
from pyinterp.recipes._peft import CONFIG


@dataclass(frozen=True)
class TenantConfig:
    name: str
    model: Path
    file: Path | None = None
    params: Mapping[str, Any] = field(default_factory=dict)
    adapter: Path | None = None
    weights: Path | None = None
    precision: str | None = None
    share: bool = True
    replicas: int = 1
    concurrency: int | None = None
    queue_size: int = 64
    timeout: float = 30
    generate_timeout: float = 600
    load_timeout: float = 60
    autoload: bool = True

    @property
    def drain_seconds(self) -> int:
        """How long a shutdown waits. By then, all that is left is clients that do not read."""
        # Only a folder from `pyinterp export` can generate.
        longest = max(self.timeout, self.generate_timeout) if self.model.is_dir() else self.timeout
        return math.ceil(longest) + 3

    def keywords(self) -> dict[str, Any]:
        """The keywords for Tenant. The server gives each request its deadline."""
        names = "file params adapter weights precision share replicas concurrency queue_size"
        return {name: getattr(self, name) for name in [*names.split(), "load_timeout"]}


@dataclass(frozen=True)
class FolderConfig:
    """A folder whose subfolders are tenants."""

    path: Path
    defaults: TenantConfig
    file: str | None = None  # Without it no code in the folder runs, so adapters may be strangers'.
    max_loaded: int = 64
    idle_timeout: float = 600


@dataclass(frozen=True)
class Config:
    tenants: Mapping[str, TenantConfig]
    folder: FolderConfig | None = None
    host: str = "127.0.0.1"
    port: int = 8000
    allowed_hosts: Sequence[str] = ()
    allowed_origins: Sequence[str] = ()
    api_keys_file: Path | None = None
    no_api_key: bool = False
    access_log: bool = True
    host_torch: bool = False
    max_connections: int = 1024
    max_body_bytes: int = 16 * 2**20
    max_json_bytes: int = 2**20
    max_output_bytes: int = 128 * 2**20
    max_buffered_bytes: int = 256 * 2**20
    header_timeout: float = 10
    send_timeout: float = 60
    path: Path | None = None  # the file that it came from

    @property
    def drain_seconds(self) -> int:
        tenants = [*self.tenants.values(), *([self.folder.defaults] if self.folder else [])]
        return max((tenant.drain_seconds for tenant in tenants), default=0)


type Rule = tuple[str, Callable[[Any], bool]]  # what is expected, and the test for it


def _integer(low: int, high: int) -> Rule:
    return f"an integer from {low} to {high}", lambda v: type(v) is int and low <= v <= high


def _is_list_of(value: object, pattern: str) -> bool:
    return type(value) is list and all(type(v) is str and re.fullmatch(pattern, v) for v in value)


_PATH_KEYS = ("model", "file", "adapter", "weights")
_BYTES = _integer(1, 2**40)
_SWITCH: Rule = "true or false", lambda v: type(v) is bool
_TEXT: Rule = "a string that is not empty", lambda v: type(v) is str and v != ""
_SECONDS: Rule = (
    "a number of seconds, above 0 and at most 86400",
    lambda v: type(v) in (int, float) and 0 < v <= 86400,
)
_HOSTS: Rule = (
    'a list of names with no port, such as ["llm.example.com"]',
    lambda v: _is_list_of(v, r"[^/:\s]+|[\da-fA-F]*:[\da-fA-F]*:[\da-fA-F:]*"),
)
_ORIGINS: Rule = (
    'a list of origins with no path, such as ["http://localhost:3000"]',
    lambda v: _is_list_of(v, r"\*|[\w+.-]+://[^/\s]+"),
)
_SERVER_RULES: dict[str, Rule] = {
    "host": _TEXT,
    "port": _integer(0, 65535),
    "allowed_hosts": _HOSTS,
    "allowed_origins": _ORIGINS,
    "api_keys_file": _TEXT,
    "no_api_key": _SWITCH,
    "access_log": _SWITCH,
    "host_torch": _SWITCH,
    "max_connections": _integer(1, 2**20),
    "max_body_bytes": _BYTES,
    "max_json_bytes": _BYTES,
    "max_output_bytes": _BYTES,
    "max_buffered_bytes": _BYTES,
    "header_timeout": _SECONDS,
    "send_timeout": _SECONDS,
    "tenants": ("tables such as [tenants.NAME]", lambda v: type(v) is dict),
    "defaults": ("a table, [defaults]", lambda v: type(v) is dict),
    "folder": ('a table, [folder], with path = "FOLDER"', lambda v: type(v) is dict),
}
_FOLDER_RULES: dict[str, Rule] = {
    "path": _TEXT,
    "file": ("a file's name, with no folder", lambda v: _is_list_of([v], r"[^/]+")),
    "max_loaded": _integer(1, 2**20),
    "idle_timeout": _SECONDS,
}
_TENANT_RULES: dict[str, Rule] = {
    "model": _TEXT,
    "file": _TEXT,
    "params": ("a table, such as { by = 2 }", lambda v: type(v) is dict),
    "adapter": _TEXT,
    "weights": _TEXT,
    "precision": _TEXT,
    "share": _SWITCH,
    "replicas": _integer(1, 256),
    "concurrency": _integer(1, 1024),
    "queue_size": _integer(0, 2**20),
    "timeout": _SECONDS,
    "generate_timeout": _SECONDS,
    "load_timeout": _SECONDS,
    "autoload": _SWITCH,
}


def read_config(path: Path) -> Config:
    try:
        document = tomllib.loads(path.read_text("utf-8-sig"))
        _check_keys(document, _SERVER_RULES, "")
        directory = path.absolute().parent
        tables, defaults = document.pop("tenants", {}), document.pop("defaults", {})
        _check_keys(defaults, _TENANT_RULES, "defaults.")
        tenants = {
            name: _tenant(name, table, defaults, directory) for name, table in tables.items()
        }
        if "folder" in document:
            document["folder"] = _folder(document["folder"], defaults, directory)
        elif not tenants:
            raise UsageError('tenants: missing; add [tenants.NAME] with model = "FILE"')
        document = _with_paths(document, ["api_keys_file"], directory)
    except UnicodeDecodeError as error:
        raise UsageError(f"{path}: a TOML file must be saved as UTF-8 ({error})") from None
    except (tomllib.TOMLDecodeError, UsageError) as error:
        raise UsageError(f"{path}: {error}") from None
    return Config(tenants, path=path.absolute(), **document)


def _folder(table: dict[str, Any], defaults: dict[str, Any], directory: Path) -> FolderConfig:
    _check_keys(table, _FOLDER_RULES, "folder.")
    if "path" not in table:
        raise UsageError("folder.path: missing; it names the folder whose subfolders are tenants")
    if "model" not in defaults:
        raise UsageError("defaults.model: missing; it names the model of the folder's tenants")
    template = TenantConfig("defaults", **_with_paths(defaults, _PATH_KEYS, directory))
    return FolderConfig(defaults=template, **_with_paths(table, ["path"], directory))


def _tenant(name: str, table: object, defaults: dict[str, Any], directory: Path) -> TenantConfig:
    try:
        prefix = f"tenants.{check_name(name)}"
    except UsageError as error:
        raise UsageError(f"tenants: {error}") from None
    if not isinstance(table, dict):
        raise UsageError(f"{prefix}: expected a table, [{prefix}]; got {table!r}")
    for key, value in table.items():
        if key not in _TENANT_RULES and isinstance(value, dict) and "model" in value:
            raise UsageError(f'{prefix}.{key}: quote a name with a dot: [tenants."{name}.{key}"]')
    _check_keys(table, _TENANT_RULES, f"{prefix}.")
    if "model" not in defaults | table:
        raise UsageError(f"{prefix}.model: missing; it names a .py or .pt2 file, or a folder")
    return TenantConfig(name, **_with_paths(defaults | table, _PATH_KEYS, directory))


def _with_paths(table: dict[str, Any], keys: Sequence[str], directory: Path) -> dict[str, Any]:
    paths = {key: directory / os.path.expanduser(table[key]) for key in table.keys() & keys}
    if "model" in paths:
        paths["model"] = model_path(table["model"], directory)
    return table | paths


def tenant_in(folder: FolderConfig, name: str) -> TenantConfig | None:
    """A valid name has no part such as "..", and a link that leads out of the folder is none."""
    if not is_name(name):
        return None
    path = Path(os.path.realpath(folder.path / name))
    if not path.is_relative_to(os.path.realpath(folder.path)):
        return None
    adapter = path if os.path.isfile(path / CONFIG) else None
    file = path / folder.file if folder.file and os.path.isfile(path / folder.file) else None
    if not (adapter or file):
        return None
    defaults = folder.defaults
    return replace(
        defaults, name=name, adapter=adapter or defaults.adapter, file=file or defaults.file
    )


def names_in(folder: FolderConfig) -> list[str]:
    names = []
    for parent, subfolders, files in folder.path.walk():
        subfolders[:] = filter(is_name, subfolders)
        relative = parent.relative_to(folder.path)
        if is_name(str(relative)) and (CONFIG in files or folder.file in files):
            names.append(str(relative))
        # `walk` lists a link to a folder among the files.
        links = (str(relative / file) for file in files if os.path.isdir(parent / file))
        names += (name for name in links if tenant_in(folder, name))
    return sorted(names)


def check_folder(folder: FolderConfig) -> None:
    if not folder.path.is_dir():
        raise UsageError(f"folder.path: there is no folder {folder.path}")
    check_files(folder.defaults, "defaults")


def check_files(tenant: TenantConfig, table: str | None = None) -> None:
    """Kept apart from parsing, so that one tenant's missing file stops no other from loading."""
    for key in _PATH_KEYS:
        if (path := getattr(tenant, key)) and (fault := _fault_of(key, path)):
            raise UsageError(f"{table or f'tenants.{tenant.name}'}.{key}: {fault}")


def _fault_of(key: str, path: Path) -> str | None:
    """A model or weights may be a file or a folder."""
    if key == "model" and is_named(path):
        return None
    if not path.exists():
        return f"there is no {'folder' if key == 'adapter' else 'file'} {path}"
    if key == "adapter" and not path.is_dir():
        return f"expected the folder of a PEFT adapter; {path} is a file"
    if key == "file" and path.is_dir():
        return f"expected a Python file; {path} is a folder"
    if not os.access(path, os.R_OK):
        return f"there is no permission to read {path}"
    return None


def _check_keys(table: Mapping[str, object], rules: Mapping[str, Rule], prefix: str) -> None:
    for key, value in table.items():
        if key not in rules:
            close = difflib.get_close_matches(key, rules, n=1)
            hint = f"did you mean {close[0]}?" if close else f"the keys are {', '.join(rules)}"
            raise UsageError(f"{prefix}{key}: unknown key; {hint}")
        expected, accepts = rules[key]
        if not accepts(value):
            raise UsageError(f"{prefix}{key}: expected {expected}; got {value!r}")
