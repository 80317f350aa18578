"""Running a user's file so that it imports the files beside it, and nobody else's.

A sibling has its plain name whenever it can, as if its folder were first on sys.path: pickle,
importlib and child processes all find a module by its name. But two folders may each have a
`layers.py`, and `sys.modules` has room for one `layers`. So each folder is also a package with a
private name. Where a plain name is taken, `import layers` in the folder's own modules means
`import PACKAGE.layers`.

In a tenant a folder keeps its plain names. The main interpreter belongs to the user's program and
loads many models, so there a folder gives them up when `load()` returns. The next model then has
the same names as it would alone.
"""

import builtins
import marshal
import os
import sys

# The classes of importlib.machinery. Importing that would bring `warnings` into every tenant.
from _frozen_importlib import ModuleSpec, module_from_spec
from _frozen_importlib_external import PathFinder, SourceFileLoader
from _thread import RLock

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from types import CodeType, ModuleType
    from typing import Any

    # A file's path and its marshalled code. It is compiled once, so that every interpreter runs the
    # same text, and none keeps the half megabyte that compiling takes.
    type Source = tuple[str, bytes]
    type Codes = dict[str, bytes]  # the same for several files, by path

# Our entries on sys.path end with this. It changes no import, and tells them from the user's.
_MARK = os.sep * 2
# Held while a folder takes names or gives them up, and never while a user's file runs.
naming_lock = RLock()
# The siblings that the model's `load()` or an earlier interpreter of this tenant imported. This
# one runs them as they were then, so that an edit on disk does not change a tenant at a time-out.
earlier_codes: Codes = {}
_new_codes: Codes = {}  # those that this tenant's interpreter had to read for itself


def take_new_codes() -> Codes:
    taken = {}
    for path in list(_new_codes):
        if code := _new_codes.pop(path, None):  # Another thread may have taken it.
            taken[path] = code
    return taken


def forget_inherited_folders() -> None:
    """A new interpreter copies sys.path, with the folder of any model that was loading then."""
    sys.path[:] = _users_path()


def _users_path() -> list[str]:
    return [entry for entry in sys.path if not _is_ours(entry)]


def _is_ours(entry: object) -> bool:
    return isinstance(entry, str) and entry.endswith(_MARK)


def _installed_file(name: str) -> str | None:
    """The file that `import name` would find on the user's own sys.path."""
    spec = PathFinder.find_spec(name, _users_path())
    return spec.origin if spec else None


def open_folders() -> list[Siblings]:
    return [finder for finder in list(sys.meta_path) if isinstance(finder, Siblings)]


class Siblings:
    """The modules of one folder, in this interpreter. It is a finder on `sys.meta_path`.

    A `temporary` one will be told to `give_up_plain_names`.
    """

    def __init__(self, package: str, folder: str, temporary: bool = False) -> None:
        self.package, self.folder = package, folder
        self.codes_read: Codes = {} if temporary else _new_codes
        self._sources: dict[str, Source] = {}
        self._held: dict[str, bool] = {}
        self._taken: set[str] = set()  # Its modules whose plain names stand for other files.
        self._shared: set[str] = set()  # Those that it leaves to the ordinary import system.
        self._has_plain_names = True
        self._entry = folder + _MARK
        with naming_lock:
            sys.path_importer_cache.pop(folder, None)
            sys.path_importer_cache.pop(self._entry, None)
            others = [other for other in open_folders() if other._has_plain_names]
            follows_another = bool(others) and not temporary
            self._find_names_in_use(others, follows_another)
            module = sys.modules[package] = type(sys)(package)
            module.__path__ = [folder]
            module.__spec__ = ModuleSpec(package, None, is_package=True)
            sys.meta_path.insert(0, self)
            # A child process has no finder, and goes by this. Earlier folders stay ahead.
            earlier = [place for place, entry in enumerate(sys.path) if _is_ours(entry)]
            place = len(sys.path) if follows_another else max(earlier, default=-1) + 1
            sys.path.insert(place, self._entry)
        # The real ones are faster, and serve unless some name is private.
        self.builtins: dict[str, Any] = vars(builtins)
        if temporary or self._taken:
            self.builtins = _Builtins(__import__=self._import)

    def _find_names_in_use(self, others: list[Siblings], follows_another: bool) -> None:
        """A folder that follows another must not hide an installed module from that one."""
        try:
            names = {entry.partition(".")[0] for entry in os.listdir(self.folder)}
        except OSError:  # Then nothing can be imported from it either.
            return
        for name in filter(str.isidentifier, names):
            if any(other._is_plain(name) for other in others):
                self._taken.add(name)
            elif name in sys.modules:
                file = getattr(sys.modules.get(name), "__file__", None)
                is_right = name in sys.stdlib_module_names or self._is_its_file(name, file)
                (self._shared if is_right else self._taken).add(name)
            elif follows_another and (file := _installed_file(name)):
                if not self._is_its_file(name, file):
                    self._taken.add(name)

    def _is_its_file(self, name: str, file: str | None) -> bool:
        spec = PathFinder.find_spec(name, [self.folder])
        if not (file and spec and spec.origin):
            return False
        return bool(os.path.realpath(file) == os.path.realpath(spec.origin))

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

    def name_here(self, module: str) -> str:
        """The name of a module that another interpreter knew by its plain or its private one."""
        plain = module.removeprefix(f"{self.package}.")
        top = plain.partition(".")[0]
        if self._is_private(top):
            return f"{self.package}.{plain}"
        return plain if self._holds(top) else module

    def owns(self, module: str) -> bool:
        top = module.partition(".")[0]
        return top == self.package or self._is_plain(top)

    def give_up_plain_names(self) -> None:
        """Move its modules into its package, where they go on working."""
        with naming_lock:
            if not self._has_plain_names:
                return
            self._has_plain_names = False
            others = [other for other in open_folders() if other._has_plain_names]
            by_top: dict[str, dict[str, Any]] = {}
            for name, module in sys.modules.copy().items():
                top = name.partition(".")[0]
                if self._holds(top) and not any(other._is_plain(top) for other in others):
                    by_top.setdefault(top, {})[name] = module
            for top, modules in by_top.items():
                if all(self._is_movable(top, module) for module in modules.values()):
                    self._move(modules)
                elif top not in self._taken:
                    self._shared.add(top)
            if self._entry in sys.path:
                sys.path.remove(self._entry)

    def _is_movable(self, top: str, module: Any) -> bool:
        """Others' modules are not, and nor is an extension, which may refuse a second import."""
        inside = os.path.join(self.folder, "")
        if file := getattr(module, "__file__", None):
            return bool(file.startswith(inside) and file.endswith((".py", ".pyc")))
        if top in self._taken:
            return False
        portions = getattr(module, "__path__", None)
        return not portions or any(portion.startswith(inside) for portion in portions)

    def _move(self, modules: dict[str, Any]) -> None:
        for name, module in modules.items():
            spec = getattr(module, "__spec__", None)
            if spec is None or spec.name != name:
                continue  # It is an alias, or some object that stands in for a module.
            if hasattr(module, "__path__"):
                # That of a folder with no __init__.py would follow sys.path.
                module.__path__ = spec.submodule_search_locations = list(module.__path__)
            # Relative imports and importlib.resources go by these.
            module.__name__ = spec.name = f"{self.package}.{name}"
            module.__package__ = spec.parent
            if isinstance(spec.loader, SourceFileLoader):
                spec.loader.name = spec.name
        for name, module in modules.items():
            sys.modules.setdefault(f"{self.package}.{name}", module)
            sys.modules.pop(name, None)

    def close(self) -> None:
        """Forget the modules, so that the collector can free them."""
        self.give_up_plain_names()
        if self in sys.meta_path:
            sys.meta_path.remove(self)
        for name in list(sys.modules):
            if name.startswith(f"{self.package}."):
                sys.modules.pop(name, None)
        sys.modules.pop(self.package, None)  # Last, since another folder may then take the name.

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: object = None
    ) -> ModuleSpec | None:
        if name in self._sources:
            return self._spec_of_source(name)  # A pickle asks for one of its classes.
        if not self.owns(name):
            return None
        found = PathFinder.find_spec(name, [self.folder] if path is None else path)
        if found is None or found.origin is None:
            return None  # A folder with no __init__.py may have more portions on sys.path.
        if isinstance(found.loader, SourceFileLoader):
            found.loader = _Loader(name, found.loader.path, self, None)
        return found

    def _spec_of_source(self, name: str) -> ModuleSpec:
        file, code = self._sources[name]
        spec = ModuleSpec(name, _Loader(name, file, self, code), origin=file)
        spec.has_location = True
        return spec

    def _import(
        self, name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
    ) -> ModuleType:
        top = name.partition(".")[0]
        # C code passes an empty list, and then expects the plain name in sys.modules.
        if level or fromlist == [] or not self._is_private(top):
            return __import__(name, globals, locals, fromlist, level)
        module = __import__(f"{self.package}.{name}", globals, locals, fromlist)
        return module if fromlist else sys.modules[f"{self.package}.{top}"]

    def _is_plain(self, name: str) -> bool:
        return self._has_plain_names and name not in self._taken and self._holds(name)

    def _is_private(self, name: str) -> bool:
        return (name in self._taken or not self._has_plain_names) and self._holds(name)

    def _holds(self, name: str) -> bool:
        if name not in self._held:
            self._held[name] = self._look_for(name)
        return self._held[name] and name not in self._shared

    def _look_for(self, name: str) -> bool:
        """Whether `import name` would find it here, if this folder were first on sys.path."""
        spec = PathFinder.find_spec(name, [self.folder])
        if spec is None or name in ("pyinterp", "__main__", *sys.builtin_module_names):
            return False
        if spec.origin is None:
            # A folder with no __init__.py gives way to a real module of its name.
            return _installed_file(name) is None
        return True


class _Builtins(dict[str, object]):
    """A folder's own `__import__`, in front of the real builtins, to which a program may add."""

    __missing__ = vars(builtins).__getitem__


class _Loader(SourceFileLoader):
    """Gives a module its folder's builtins, and runs `code` in place of the file, if given."""

    def __init__(self, name: str, path: str, siblings: Siblings, code: bytes | None) -> None:
        super().__init__(name, path)
        self._siblings, self._code = siblings, code

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__builtins__"] = self._siblings.builtins
        # It is popped to free it. So `importlib.reload` reads the file, as it is meant to.
        known = self._code or earlier_codes.pop(self.path, None)
        exec(marshal.loads(known) if known else self._read_code(), vars(module))

    def _read_code(self) -> CodeType:
        try:
            code = self.get_code(self.name)
        except SyntaxError as error:
            error.filename = error.filename or self.path  # One for NUL bytes names no file.
            raise
        assert code is not None
        self._siblings.codes_read.setdefault(self.path, marshal.dumps(code))
        return code
