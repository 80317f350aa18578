"""Reading a user's file and the modules beside it, once, so that later edits change nothing."""

import hashlib
import marshal
import os
import re
import sys
import weakref
from collections.abc import Iterator
from contextlib import suppress
from importlib.machinery import EXTENSION_SUFFIXES, PathFinder
from pathlib import Path
from typing import TYPE_CHECKING

from pyinterp import _C, Tensor
from pyinterp._errors import UsageError, blame
from pyinterp._tenants.siblings import top_of

if TYPE_CHECKING:
    from pyinterp._tenants.siblings import Folder, Source

_IMPORT = re.compile(rb"\b(?:from[ \t]+[\w.\x80-\xff]+[ \t]+)?import\b(?:\s*\([^)]*|[^\n#]*)")
_NEVER_SIBLINGS = {"pyinterp", "__main__", "__init__", *sys.builtin_module_names}
# Tenants whose folders have the same text share one copy of it.
_texts = weakref.WeakValueDictionary[bytes, Tensor]()


def read_source(path: str | os.PathLike[str], origin: str) -> Source:
    """`origin` is what a syntax error is blamed on."""
    text = Path(path).read_bytes()
    # Python refuses such a file too, but without saying which.
    if b"\0" in text:
        if Path(path).suffix.lower() != ".py":
            raise UsageError(f"{path}: expected a Python file, and this one is binary")
        raise UsageError(f"{path}: it has NUL bytes, as UTF-16 does; save a Python file as UTF-8")
    file = str(Path(path).absolute())
    try:
        code = compile(text, file, "exec", dont_inherit=True)
    except SyntaxError as error:
        raise blame(error, origin) from None
    return file, marshal.dumps(code), _read_folder(os.path.dirname(file), text)


def _read_folder(folder: str, text: bytes) -> Folder:
    """Every module and package, and each folder without `__init__.py` that an import names."""
    imported, files, native = _imported_names(text), dict[str, bytes](), set[str]()
    scanned: set[str] = set()
    while True:
        for path in _module_files(folder, "", imported):
            if not path.endswith(".py"):
                native.add(top_of(path))
            elif path not in files and top_of(path) not in native:
                with suppress(OSError):  # Python would not import it either.
                    files[path] = Path(folder, path).read_bytes()
        reached = {path for path in files if top_of(path) in imported} - scanned
        if not reached:
            break
        scanned |= reached
        imported.update(*(_imported_names(files[path]) for path in reached))
    spans, texts = {}, bytearray(1)
    for path in sorted(files):
        if top_of(path) not in native:
            spans[path] = len(texts), len(texts) + len(files[path])
            texts += files[path]
    shared = _texts.setdefault(hashlib.sha256(texts).digest(), _C.from_buffer(texts).freeze())
    return {
        "path": os.path.realpath(folder),
        "spans": spans,
        "texts": shared,
        "native": sorted(native),
        "imported": sorted(imported),
    }


def _imported_names(text: bytes) -> set[str]:
    """Every word of every import statement, in functions too. A word too many does no harm."""
    return set(re.findall(r"\w+", b" ".join(_IMPORT.findall(text)).decode(errors="replace")))


def _module_files(folder: str, prefix: str, imported: set[str]) -> Iterator[str]:
    """The paths of its Python files and extension modules, each with `prefix` before it."""
    try:
        entries = list(os.scandir(folder))
    except OSError:
        return
    for entry in entries:
        name, dot, suffix = entry.name.partition(".")
        if not re.fullmatch(r"[\w-]+", name) or (not prefix and name in _NEVER_SIBLINGS):
            continue
        if dot + suffix in (".py", *EXTENSION_SUFFIXES) and os.path.isfile(entry):
            yield prefix + entry.name
        elif not dot and os.path.isdir(entry) and not _links_upwards(entry):
            is_package = os.path.isfile(os.path.join(entry, "__init__.py"))
            if is_package or (name in imported and (prefix or not _is_installed(name))):
                yield from _module_files(entry.path, f"{prefix}{name}/", imported)


def _links_upwards(entry: os.DirEntry[str]) -> bool:
    return entry.is_symlink() and any(map(Path(entry).samefile, Path(entry).parents))


def _is_installed(name: str) -> bool:
    """A folder without `__init__.py` gives way to a real module of its name."""
    spec = PathFinder.find_spec(name)
    return bool(spec and spec.origin)
