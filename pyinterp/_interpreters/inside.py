"""What an Interpreter's methods run inside it."""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_targets: dict[str, tuple[str, list[str]]] = {}
_displaced: list[object] = []


def _main() -> dict[str, Any]:
    return vars(sys.modules["__main__"])


def resolve(target: str) -> Any:
    """The object named "package.module:attribute", or "name" in `__main__`."""
    if target not in _targets:
        module, _, path = target.rpartition(":")
        __import__(module := module or "__main__")
        _targets[target] = module, path.split(".")
    module, names = _targets[target]
    found = sys.modules.get(module) or __import__(module, fromlist=["_"])
    for name in names:
        found = getattr(found, name)
    return found


def run_source(source: str) -> None:
    exec(source, _main())


def evaluate(source: str) -> Any:
    return eval(source, _main())


def prepare_main(names: dict[str, object]) -> None:
    _main().update(names)


def run_path(path: str) -> None:
    with open(path, "rb") as file:
        code = compile(file.read(), path, "exec")
    if (folder := os.path.dirname(path)) not in sys.path:
        sys.path.insert(0, folder)
    main = _main()
    main["__file__"] = path
    # Two files may each call their library `lib`, and the second must not undo the first.
    module = sys.modules.get("pyinterp.library")
    libraries = {k: v for k, v in main.items() if module and isinstance(v, module.Library)}
    try:
        exec(code, main)
    finally:
        _displaced.extend(
            library for name, library in libraries.items() if main.get(name) is not library
        )
