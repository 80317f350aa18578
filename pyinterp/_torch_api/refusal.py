"""Refuses PyTorch in a subinterpreter before any of it has run.

It would fail there anyway, but halfway, and the main interpreter could then never import it.
"""

from _frozen_importlib_external import PathFinder

from .. import _C

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec


class RefuseTorch:
    """A finder, and the loader of what it finds."""

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name) if name == "torch" else None
        if spec is not None:
            spec.loader = self  # type: ignore[assignment]
        return spec

    def create_module(self, spec: ModuleSpec) -> None:
        raise ImportError(
            f'PyTorch cannot be imported in interpreter "{_C.interpreter_name()}", only in the '
            "main one. Use `import pyinterp as torch`, and host_torch() for missing operators",
            name=spec.name,
        )

    exec_module = create_module
