"""Running a user's file so that it imports the modules beside it, as they were when it was read.

The rule: an interpreter's first folder has the plain names, as if it were first on `sys.path`. Any
other folder is a package with a private name, and `import layers` in its own modules means
`import PACKAGE.layers`. So a model never sees its tenant's modules.

The main interpreter belongs to the user's program, so there a folder has the plain names only while
`load()` runs, and only those that are free.
"""

import builtins
import marshal
import os
import sys

# The classes of importlib.machinery. Importing that would bring `warnings` into every tenant.
from _frozen_importlib import ModuleSpec, _resolve_name, module_from_spec  # type: ignore[attr-defined]
from _frozen_importlib_external import PathFinder, SourceFileLoader
from _thread import RLock

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from types import CodeType, FrameType, ModuleType
    from typing import Any, TypedDict

    from .._C import Tensor

    class Folder(TypedDict):
        """The snapshot of a file's folder."""

        path: str
        spans: dict[str, tuple[int, int]]  # of each file in `texts`, by its relative path
        texts: Tensor  # Interpreters share a tensor, where each would copy bytes.
        native: list[str]  # Packages with compiled code load from disk, as installed ones do.
        imported: list[str]  # the names in the import statements that the file can reach

    # A file's path, its marshalled code, and its folder. It comes compiled, so that no tenant keeps
    # the half megabyte that compiling takes.
    type Source = tuple[str, bytes, Folder]

# Our entry on sys.path ends with this. It changes no import, and tells it from the user's.
_MARK = os.sep * 2
# Held while a folder takes names or gives them up, and never while a user's file runs.
naming_lock = RLock()


def top_of(path: str) -> str:
    """The top-level module of a dotted name or a relative path."""
    return path.partition("/")[0].partition(".")[0]


def forget_inherited_folders() -> None:
    """A new interpreter copies sys.path, with the folder of any model that was loading then."""
    sys.path[:] = [entry for entry in sys.path if not str(entry).endswith(_MARK)]


def open_folders() -> list[Siblings]:
    return [finder for finder in list(sys.meta_path) if isinstance(finder, Siblings)]


def run_tenant_file(source: Source, models: Siblings | None) -> None:
    """Files in one folder share its modules, so a tenant can change a setting of its model's."""
    if models and models.snapshot["path"] == source[2]["path"]:
        siblings = models
        siblings.update(source[2])
    else:
        siblings = Siblings("__tenant__", source)
    siblings.add("__tenant__", source)
    siblings.run("__tenant__")


class Siblings:
    """The modules of one folder, in this interpreter. It is a finder on `sys.meta_path`.

    A `temporary` one will be told to `give_up_plain_names`.
    """

    def __init__(self, package: str, source: Source, temporary: bool = False) -> None:
        self.package, self.folder, self.snapshot = package, os.path.dirname(source[0]), source[2]
        self._sources: dict[str, Source] = {}
        self._files: dict[str, Folder] = {}  # by relative path
        self._plain: set[str] = set()
        self._private: set[str] = set()
        with naming_lock:
            self._is_first: bool = not any(other._is_first for other in open_folders())
            self._take(self.snapshot, but=set())
            module = sys.modules[package] = type(sys)(package)
            module.__path__ = []
            module.__spec__ = ModuleSpec(package, None, is_package=True)
            sys.meta_path.insert(0, self)
            if temporary:  # For child processes, which have no finder. This process skips it.
                sys.path_importer_cache[self.folder + _MARK] = None
                sys.path.insert(0 if self._is_first else len(sys.path), self.folder + _MARK)
        # The real ones are faster, and serve unless some name is private.
        self.builtins: dict[str, Any] = vars(builtins)
        if temporary or self._private or not self._is_first:
            self.builtins = _Builtins(__import__=self._import)

    def update(self, later: Folder) -> None:
        """Take from a later snapshot the modules that this folder's own file does not import."""
        self._take(later, but=set(self.snapshot["imported"]))

    def _take(self, snapshot: Folder, but: set[str]) -> None:
        paths = [path for path in snapshot["spans"] if top_of(path) not in but]
        self._files.update(dict.fromkeys(paths, snapshot))
        for top in set(map(top_of, paths)) - self._plain - self._private:
            if top not in sys.modules:
                (self._plain if self._is_first else self._private).add(top)
            elif top not in sys.stdlib_module_names and not self._was_imported_from_here(top):
                self._private.add(top)

    def _was_imported_from_here(self, top: str) -> bool:
        """By the user's program, which then shares the module with the model."""
        module = sys.modules[top]
        file = getattr(module, "__file__", None) or next(iter(getattr(module, "__path__", [])), "")
        own = [os.path.join(self.folder, top + end) for end in (".py", "/__init__.py", "")]
        is_anothers = isinstance(getattr(module, "__loader__", None), _Loader)
        return not is_anothers and os.path.realpath(file) in map(os.path.realpath, own)

    def add(self, name: str, source: Source) -> None:
        self._sources[f"{self.package}.{name}"] = source

    def run(self, name: str) -> ModuleType:
        """The module of a source that was added. It runs on first use.

        This is no import, since interrupts wait for one, and the file may never end.
        """
        name = f"{self.package}.{name}"
        if name not in sys.modules:
            spec = self._spec(name, self._sources[name][0], self._sources[name][1])
            module = sys.modules[name] = module_from_spec(spec)
            try:
                spec.loader.exec_module(module)  # type: ignore[union-attr]
            except BaseException:
                sys.modules.pop(name, None)
                raise
        return sys.modules[name]

    def name_here(self, module: str) -> str:
        """The name of a module that another interpreter knew by its plain or its private one."""
        plain = module.removeprefix(f"{self.package}.")
        if top_of(plain) in self._private:
            return f"{self.package}.{plain}"
        return plain if top_of(plain) in self._plain else module

    def owns(self, module: str) -> bool:
        return top_of(module) == self.package or top_of(module) in self._plain

    def give_up_plain_names(self) -> None:
        """Its modules stay loaded under its package, where its own imports find them."""
        with naming_lock:
            for name in [name for name in list(sys.modules) if top_of(name) in self._plain]:
                sys.modules.setdefault(f"{self.package}.{name}", sys.modules.pop(name))
                if "." not in name:  # load() may have imported it by a name that it computed.
                    self.snapshot["imported"].append(name)
            self._private |= self._plain
            self._plain, self._is_first = set(), False
            if self.folder + _MARK in sys.path:
                sys.path.remove(self.folder + _MARK)

    def close(self) -> None:
        """Forget the modules, so that the collector can free them."""
        if self in sys.meta_path:
            sys.meta_path.remove(self)
        for name in list(sys.modules):
            if name.startswith(f"{self.package}."):
                sys.modules.pop(name, None)
        sys.modules.pop(self.package, None)  # Last, since another folder may then take the name.

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: object = None
    ) -> ModuleSpec | None:
        if name in self._sources:  # A pickle asks for one of its classes.
            return self._spec(name, self._sources[name][0], self._sources[name][1])
        if name in self.snapshot["native"] and (self._is_first or self._is_calling()):
            return PathFinder.find_spec(name, [self.folder])
        if not (self.owns(name) or self._is_asked_for_by_name(name)):
            return None
        stem = name.removeprefix(f"{self.package}.").replace(".", "/")
        for file in (f"{stem}/__init__.py", f"{stem}.py"):
            if snapshot := self._files.get(file):
                text = memoryview(snapshot["texts"])[slice(*snapshot["spans"][file])]
                return self._spec(name, os.path.join(self.folder, file), text)
        if not any(file.startswith(f"{stem}/") for file in self._files):
            return None
        # A folder without __init__.py may have more portions on sys.path.
        spec, others = ModuleSpec(name, None), PathFinder.find_spec(name, path)
        portions = (others and others.submodule_search_locations) or []
        spec.submodule_search_locations = [os.path.join(self.folder, stem), *portions]
        return spec

    def _is_asked_for_by_name(self, name: str) -> bool:
        """Whether a tenant's own code looks a sibling up, as `importlib` and `pickle` do."""
        if self.package != "__tenant__" or top_of(name) not in self._private:
            return False
        is_models = any(other.owns(name) for other in open_folders())
        return not is_models and self._is_calling() and not PathFinder.find_spec(top_of(name))

    def _is_calling(self) -> bool:
        """Whether the innermost code of any folder's, on this thread, is this one's."""
        frame: FrameType | None = sys._getframe()
        while frame and not isinstance(frame.f_globals.get("__loader__"), _Loader):
            frame = frame.f_back
        return frame is not None and frame.f_builtins is self.builtins

    def _spec(self, name: str, file: str, content: bytes | memoryview) -> ModuleSpec:
        spec = ModuleSpec(name, _Loader(name, file, self, content), origin=file)
        spec.has_location = True
        if name not in self._sources and file.endswith("/__init__.py"):
            spec.submodule_search_locations = [os.path.dirname(file)]
        return spec

    def _import(
        self, name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
    ) -> ModuleType:
        if level:
            name = _resolve_name(name, globals["__package__"], level)
        # C code passes an empty list, and then expects the plain name in sys.modules.
        if top_of(name) not in self._private or fromlist == []:
            return __import__(name, globals, locals, fromlist)
        __import__(private := f"{self.package}.{name}")
        module = sys.modules[private]
        for item in fromlist or ():  # Python would look for a submodule under the plain name.
            if not hasattr(module, item) and self.find_spec(f"{private}.{item}", None):
                __import__(f"{private}.{item}")
        if not fromlist:
            return sys.modules[f"{self.package}.{top_of(name)}"]
        return __import__(private, globals, locals, fromlist)


class _Builtins(dict[str, object]):
    """A folder's own `__import__`, in front of the real builtins, to which a program may add."""

    __missing__ = vars(builtins).__getitem__


class _Loader(SourceFileLoader):
    """Runs marshalled code, or a view of a snapshot's text, with its folder's builtins."""

    def __init__(self, name: str, path: str, folder: Siblings, content: bytes | memoryview) -> None:
        super().__init__(name, path)
        self._siblings, self._content = folder, content

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__builtins__"] = self._siblings.builtins
        exec(self._code(), vars(module))

    def _code(self) -> CodeType:
        if isinstance(self._content, bytes):
            return marshal.loads(self._content)  # type: ignore[no-any-return]
        try:
            return compile(bytes(self._content), self.path, "exec", dont_inherit=True)
        except SyntaxError as error:
            error.filename = error.filename or self.path  # One for NUL bytes names no file.
            raise
