"""Which module of a model a call is in, and naming the modules of a model written in Python."""

from __future__ import annotations

from .. import _C
from .._C import current_module as current_module
from .._C import module_stack as module_stack
from .._C import seen_modules as seen_modules
from .module_overrides import call_as_module
from .registration import registrations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator, Mapping
    from typing import Any, Self

    from .registration import Function, Registration

# The dotted class names that this interpreter has given to module_scope.
_qualified_types: set[str] = set()


class module_scope:
    """Names a module of a model written in Python, as a `with` block or a function's decorator.

    Its path is `name`, after that of the module around it and a dot. `type` is a class name for
    `override_module` to match. `weights` holds its tensors and those of the modules inside it, by
    their names from here. Only the decorator has inputs and outputs, so only it can be replaced.
    """

    def __init__(
        self, name: str, type: str | None = None, weights: Mapping[str, _C.Tensor] | None = None
    ) -> None:
        if not isinstance(name, str):
            raise TypeError(f"a module's name is a str, not {name.__class__.__name__}")
        if not isinstance(type, str | None):
            raise TypeError(f"type is the name of a class, not {type!r}")
        if not (weights is None or hasattr(weights, "items")):
            raise TypeError(
                f"weights maps names to tensors, and is no {weights.__class__.__name__}"
            )
        self._name, self._type = name, type or ""
        if "." in self._type:
            _qualified_types.add(self._type)
        self._weights = weights if isinstance(weights, dict | None) else dict(weights)

    def __enter__(self) -> Self:
        _C.enter_module(self, self._name, self._type, self._weights, self._replaceable)
        return self

    __exit__ = _C.exit_scope
    _replaceable = False

    def __call__(self, function: Function) -> Function:
        from functools import wraps

        scope = module_scope(self._name, self._type, self._weights)
        scope._replaceable = True

        @wraps(function)
        def module(*args: Any, **kwargs: Any) -> Any:
            with scope:
                return call_as_module(function, args, kwargs)

        return module


def scoped_modules() -> Iterator[tuple[str, str]]:
    """`seen_modules`, which cuts class names short, and each again with the names in full."""
    for path, name in seen_modules():
        yield path, name
        yield from ((path, full) for full in list(_qualified_types) if _short(full) == name)


def warn_unmatched(modules: Iterable[tuple[str, str]]) -> None:
    """Warn of each pattern and class name of this interpreter's that matches none of `modules`.

    Each is a path and a class name, which is qualified if the dispatcher's is.
    """
    import warnings

    distinct = list(dict.fromkeys(modules))
    for registration in registrations():
        for complaint in _complaints(registration, distinct):
            message = f'{complaint} (interpreter "{_C.interpreter_name()}")'
            warnings.warn_explicit(message, UserWarning, registration._file, registration._line)


def _complaints(registration: Registration, modules: list[tuple[str, str]]) -> Iterator[str]:
    classes = dict(modules)
    is_module = registration.kind == "module"
    subject = "override_module" if is_module else registration.op
    for pattern in registration.where:
        if not any(_C.pattern_matches(pattern, path, not is_module) for path in classes):
            advice = _advice(_close_patterns(pattern, classes), classes)
            yield f"{subject}: {pattern!r} matches no module of the model{advice}"

    for name in registration.types:
        # The rule of Where::selects, in csrc/dispatch/module_scope.cpp.
        paths = [path for path, full in modules if name in (full, _short(full))]
        if not paths:
            names = {_short(full) for _, full in modules} - {""}
            advice = _advice(_closest(_short(name), names), classes)
            yield f"{subject}: no module of the model has the class {name!r}{advice}"
        elif registration.where and not any(
            _C.pattern_matches(pattern, path, False)
            for pattern in registration.where
            for path in paths
        ):
            yield f"{subject}: no {name} matches its patterns; one is at {paths[0]!r}"


def _short(class_name: str) -> str:
    return class_name.rpartition(".")[2]


def _advice(suggestions: list[str], classes: dict[str, str]) -> str:
    if not classes:
        return ", which names no modules (a model in Python does so with module_scope)"
    if not suggestions:
        return "; `pyinterp inspect --modules` lists those of an exported model"
    return "; did you mean " + " or ".join(map(repr, suggestions)) + "?"


def _close_patterns(pattern: str, paths: Iterable[str]) -> list[str]:
    """Paths, and patterns for their endings, that look like `pattern`."""
    length = pattern.lstrip("*.").count(".") + 1
    choices = set()
    for path in paths:
        parts = path.split(".")
        choices.add(path)
        if len(parts) > length:
            choices.add(".".join(["*", *parts[-length:]]))
    return _closest(pattern, choices - {""})


def _closest(word: str, choices: set[str]) -> list[str]:
    from difflib import get_close_matches

    return get_close_matches(word, choices, n=3, cutoff=0.5)
