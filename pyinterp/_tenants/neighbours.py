"""Running a user's file so that it imports the files beside it, and nobody else's.

Two models may each have a `layers.py`, and `sys.modules` has room for one `layers`. So a file's
folder becomes a package with a private name, and in the modules of that package `import layers`
means `import PACKAGE.layers`. The name is the same in every interpreter, so pickles carry over.
"""

import builtins
import marshal
import os
import sys

# The classes of importlib.machinery. Importing that would bring `warnings` into every tenant.
from _frozen_importlib import ModuleSpec, module_from_spec
from _frozen_importlib_external import PathFinder, SourceFileLoader
from _thread import get_ident

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from types import ModuleType
    from typing import Any

    # A file's path and its marshalled code. It is compiled once, so that every interpreter runs the
    # same text, and none keeps the half megabyte that compiling takes.
    type Source = tuple[str, bytes]


class Neighbours:
    """The modules of one folder, in this interpreter. It is a finder on `sys.meta_path`."""

    def __init__(self, package: str, folder: str) -> None:
        self.package, self.folder = package, folder
        self.builtins = vars(builtins) | {"__import__": self._import}
        self._sources: dict[str, Source] = {}
        self._held: dict[str, bool] = {}
        # `importlib.import_module` and pickle do not use a module's `__import__`. For them the
        # modules also answer to their plain names: on every thread (None), on one, or on none (0).
        self._plain_names_on: int | None = None
        self._plain_names: list[str] = []
        module = sys.modules[package] = type(sys)(package)
        module.__path__ = [folder]
        module.__spec__ = ModuleSpec(package, None, is_package=True)
        sys.path_importer_cache.pop(folder, None)
        sys.meta_path.insert(0, self)

    def add(self, name: str, source: Source) -> None:
        self._sources[f"{self.package}.{name}"] = source

    def run(self, name: str) -> ModuleType:
        """The module of a source that was added. It runs on first use.

        This is no import, since interrupts wait for one, and the file may never end.
        """
        name = f"{self.package}.{name}"
        if name not in sys.modules:
            spec = self._spec_of_source(name)
            module = sys.modules[name] = module_from_spec(spec)
            try:
                spec.loader.exec_module(module)  # type: ignore[union-attr]
            except BaseException:
                sys.modules.pop(name, None)
                raise
        return sys.modules[name]

    def keep_plain_names_to_this_thread(self) -> None:
        self._plain_names_on = get_ident()

    def withdraw_plain_names(self) -> None:
        self._plain_names_on = 0
        while self._plain_names:
            sys.modules.pop(self._plain_names.pop(), None)

    def close(self) -> None:
        """Forget the modules, so that the collector can free them."""
        self.withdraw_plain_names()
        for name in list(sys.modules):
            if name.partition(".")[0] == self.package:
                sys.modules.pop(name, None)
        if self in sys.meta_path:
            sys.meta_path.remove(self)

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: object = None
    ) -> ModuleSpec | None:
        top = name.partition(".")[0]
        if name in self._sources:
            return self._spec_of_source(name)  # A pickle asks for one of its classes.
        if top == self.package:
            found = PathFinder.find_spec(name, path)
            if found and isinstance(found.loader, SourceFileLoader):
                found.loader = _Loader(name, found.loader.path, self, None)
            return found
        if self._plain_names_on in (None, get_ident()) and self._holds(top):
            return ModuleSpec(name, self)  # type: ignore[arg-type]
        return None

    def _spec_of_source(self, name: str) -> ModuleSpec:
        file, code = self._sources[name]
        spec = ModuleSpec(name, _Loader(name, file, self, code), origin=file)
        spec.has_location = True
        return spec

    def _neighbour(self, name: str) -> ModuleType:
        return __import__(f"{self.package}.{name}", fromlist=["__name__"])

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, placeholder: ModuleType) -> None:
        """Make a plain name stand for the private module."""
        self._plain_names.append(placeholder.__name__)
        sys.modules[placeholder.__name__] = self._neighbour(placeholder.__name__)

    def _import(
        self, name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
    ) -> ModuleType:
        top = name.partition(".")[0]
        # C code passes an empty list, and then expects the plain name in sys.modules.
        if level or fromlist == [] or not self._holds(top):
            return __import__(name, globals, locals, fromlist, level)
        module = __import__(f"{self.package}.{name}", globals, locals, fromlist)
        return module if fromlist else self._neighbour(top)

    def _holds(self, name: str) -> bool:
        if name not in self._held:
            self._held[name] = self._look_for(name)
        return self._held[name]

    def _look_for(self, name: str) -> bool:
        """Whether `import name` would find it here, if this folder were first on sys.path."""
        spec = PathFinder.find_spec(name, [self.folder])
        if spec is None or name == "pyinterp" or name in sys.builtin_module_names:
            return False
        if spec.origin is None:
            # A folder with no __init__.py gives way to a real module of its name.
            elsewhere = PathFinder.find_spec(name)
            return elsewhere is None or elsewhere.origin is None
        imported = sys.modules.get(name)
        if imported is None:
            return True
        if name in sys.stdlib_module_names:
            return False
        file = getattr(imported, "__file__", None)
        return not file or os.path.realpath(file) != os.path.realpath(spec.origin)


class _Loader(SourceFileLoader):
    """Gives a module its folder's `__import__`, and runs `code` in place of the file, if given."""

    def __init__(self, name: str, path: str, neighbours: Neighbours, code: bytes | None) -> None:
        super().__init__(name, path)
        self._neighbours, self._code = neighbours, code

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__builtins__"] = self._neighbours.builtins
        if self._code is None:
            super().exec_module(module)
        else:
            exec(marshal.loads(self._code), vars(module))
