"""The Python half of <pyinterp/deploy.h>. Each import here costs every embedded interpreter."""

import os
import sys
from _thread import RLock
from importlib.machinery import ModuleSpec, PathFinder

import pyinterp

from .._interpreters import inside

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from types import ModuleType
    from typing import Any

    from .current import SharedModel

    # A manager's import setting: its kind, a module's name or a folder, and a module's source.
    type Step = tuple[str, str, str]


def find_global(module: str, name: str) -> Any:
    return inside.resolve(f"{module}:{name}")


def find_operator(name: str) -> Any:
    namespace, separator, rest = name.partition("::")
    if not separator:
        raise ValueError(f'an operator is named like "aten::add" or "aten::add.Tensor": {name!r}')
    packet, _, overload = rest.partition(".")
    found = getattr(getattr(pyinterp.ops, namespace), packet)
    return getattr(found, overload) if overload else found


def _clean(source: str) -> str:
    """A C++ raw string is often indented as a whole, and text from a file may have a BOM."""
    source = source.removeprefix("\ufeff")
    if not source.lstrip("\r\n").startswith((" ", "\t")):
        return source
    import textwrap

    return textwrap.dedent(source)


def run_source(source: str) -> None:
    inside.run_source(_clean(source))


def evaluate(source: str) -> Any:
    return inside.evaluate(_clean(source))


def run_path(path: str) -> None:
    inside.run_path(os.path.abspath(path))


def module_step(name: str, source: str) -> Step:
    if not all(part.isidentifier() for part in name.split(".")):
        raise ValueError(f"{name!r} is not a module name")
    source = _clean(source)
    compile(source, f"<{name}>", "exec")
    return "module", name, source


def path_step(folder: str) -> Step:
    os.stat(folder)
    return "path", os.path.abspath(folder), ""


def virtual_env_step(folder: str) -> Step:
    import sysconfig

    root = os.path.abspath(folder)
    packages = sysconfig.get_path("purelib", "venv", {"base": root, "platbase": root})
    if not os.path.isdir(packages):
        raise FileNotFoundError(f"{folder} is no environment for this Python: it lacks {packages}")
    return "site", packages, ""


class _Finder:
    """Imports registered sources, and then from `folders`."""

    def __init__(self) -> None:
        self.sources: dict[str, str] = {}
        self.folders: list[str] = []

    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> Any:
        is_package = any(other.startswith(f"{name}.") for other in self.sources)
        spec: ModuleSpec | None = None
        if name not in self.sources:
            spec = PathFinder.find_spec(name, self.folders) if path is None else None
            # Sources may be registered inside a package that exists.
            if spec or not is_package or PathFinder.find_spec(name, path):
                return spec
        return ModuleSpec(name, self, origin=f"<{name}>", is_package=is_package)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        name = module.__name__
        exec(compile(self.get_source(name), f"<{name}>", "exec"), vars(module))

    def get_source(self, name: str) -> str:
        return self.sources.get(name, "")


_finder = _Finder()


def apply(steps: Sequence[Step]) -> None:
    for kind, name, source in steps:
        if kind == "module":
            if _finder not in sys.meta_path:
                sys.meta_path.insert(0, _finder)
            _finder.sources[name] = source
            sys.modules.pop(name, None)
            continue
        before = [entry for entry in sys.path if entry != name]
        if kind == "site":
            import site

            site.addsitedir(name)
        added = [entry for entry in sys.path if entry != name and entry not in before]
        sys.path[:] = [name, *added, *before]


_loading = RLock()
# A host never unloads a model, and its modules may hold kernels that it registered for the process.
_model_files: list[object] = []


def load_model(path: str, steps: Sequence[Step]) -> SharedModel:
    """Runs in the main interpreter, which all managers share: the settings last for this call."""
    finder = _Finder()
    finder.sources = {name: source for kind, name, source in steps if kind == "module"}
    finder.folders = [name for kind, name, _ in reversed(steps) if kind != "module"]
    with _loading:
        sys.meta_path.insert(0, finder)
        try:
            model = pyinterp.load_model(path)
            _model_files.append(model._file)
            return model._shared()
        finally:
            sys.meta_path.remove(finder)
            for name, module in list(sys.modules.items()):
                if getattr(module, "__loader__", None) is finder:
                    del sys.modules[name]


def bind_model(shared: SharedModel) -> Any:
    from .current import BoundModel

    return BoundModel(shared)._function()
