"""Compiling C++ kernels, and loading them for the calling interpreter alone."""

from __future__ import annotations

import os
import re
import shlex
import shutil
from pathlib import Path

from .. import _C
from .._dispatch.native import load_privately
from .._dispatch.registration import as_strings
from ._cpp_build import Build

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

    from .._dispatch.native import NativeKernels
    from .._dispatch.registration import Patterns

__all__ = ["include_paths", "library_paths", "load_inline"]

# Hidden symbols keep two libraries that use the same names apart.
_FLAGS = ["-std=c++20", "-O3", "-shared", "-fPIC", "-fvisibility=hidden", "-Wl,--no-undefined"]
_HEADERS = ["pyinterp/library.h", "pyinterp/caller.h", "pyinterp/underneath.h"]


def include_paths() -> list[str]:
    """The folders that hold pyinterp's C++ headers."""
    installed = Path(_C.__file__).parent / "include"
    checkout = Path(__file__).parents[2] / "csrc" / "include"
    return [os.path.abspath(installed if installed.is_dir() else checkout)]


def library_paths() -> list[str]:
    """The folders that hold pyinterp's shared libraries."""
    return [os.path.abspath(Path(_C.__file__).parent / "lib")]


def load_inline(
    name: str,
    cpp_sources: str | Sequence[str],
    *,
    where: Patterns = None,
    extra_cflags: Sequence[str] | None = None,
    extra_ldflags: Sequence[str] | None = None,
    extra_include_paths: Sequence[str | os.PathLike[str]] | None = None,
    build_directory: str | os.PathLike[str] | None = None,
    verbose: bool = False,
    is_python_module: bool = False,
) -> NativeKernels:
    """Compile C++ source, and apply its PYINTERP_LIBRARY blocks to this interpreter alone.

    The build is cached until the source, a file that it includes or links, the flags or the
    compiler change. `where` limits its overrides to some modules, and the result's `remove()`
    undoes it all. It replaces what this interpreter loaded earlier under the same `name`.
    """
    if not isinstance(name, str) or not re.fullmatch(r"\w[\w.-]{0,99}", name, re.ASCII):
        raise ValueError(f"name must be up to 100 letters, digits, _, - and ., not {name!r}")
    if is_python_module:
        raise ValueError(
            "load_inline makes no Python module; define operators with PYINTERP_LIBRARY, and call "
            "them through pyinterp.ops"
        )
    for flags in (extra_cflags, extra_ldflags, extra_include_paths):
        if isinstance(flags, str):
            raise TypeError(f"extra flags and paths come in a list, as in [{flags!r}]")
    patterns = as_strings(where, "where") or None
    source = cpp_sources if isinstance(cpp_sources, str) else "\n".join(cpp_sources)
    folders = [*include_paths(), *map(os.path.abspath, extra_include_paths or ())]
    (libraries,) = library_paths()
    command = [
        *_compiler(),
        *_FLAGS,
        *(f"-I{folder}" for folder in folders),
        *(flag for header in _HEADERS for flag in ("-include", header)),
        *(extra_cflags or ()),
    ]
    linking = [f"-L{libraries}", "-lpyinterp_core", *(extra_ldflags or ())]
    build = Build(Path(build_directory or _cache()).absolute(), name, source, command, linking)
    return load_privately(str(build.library(verbose)), patterns, name)


def _compiler() -> list[str]:
    name, *flags = shlex.split(os.environ.get("CXX", "")) or ["c++"]
    path = shutil.which(name)
    if path is None:
        raise RuntimeError(f"load_inline needs a C++20 compiler, and found no {name}; set CXX")
    return [path, *flags]


def _cache() -> Path:
    if chosen := os.environ.get("PYINTERP_EXTENSIONS_DIR"):
        return Path(chosen)
    return Path(
        os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "pyinterp", "extensions"
    )
