"""Stored pickles of tensors, dtypes and operators name the private modules of their release."""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from types import ModuleType

MOVED = {
    "pyinterp._copying": "pyinterp._tensor.copying",
    "pyinterp._exposure": "pyinterp._tensor.aten_names",
    "pyinterp._keys": "pyinterp._dispatch.keys",
    "pyinterp._tuple_results": "pyinterp._tensor.tuple_results",
}


class Finder:
    """Imports an old name as a module that has the attributes of the new one."""

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        if name not in MOVED:
            return None
        from importlib.machinery import ModuleSpec

        return ModuleSpec(name, self)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        home = __import__(MOVED[module.__name__], fromlist=["_"])
        vars(module)["__getattr__"] = lambda name: getattr(home, name)
