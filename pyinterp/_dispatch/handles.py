"""The attributes of operators, packets and namespaces that are written in Python."""

from __future__ import annotations

import os

from .. import _C
from .._ops import extends, find_overload, find_packet, ops

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

    from .native import NativeKernels
    from .registration import Patterns
    from .schema import FunctionSchema


@extends(_C.OpOverload)
class _OpOverload:
    @property
    def namespace(self: Any) -> str:
        return str(self.name().partition("::")[0])

    @property
    def _opname(self: Any) -> str:
        return str(self.__name__.partition(".")[0])

    @property
    def _overloadname(self: Any) -> str:
        return str(self.__name__.partition(".")[2])

    @property
    def overloadpacket(self: Any) -> _C.OpOverloadPacket:
        return find_packet(self.name().partition(".")[0])

    @property
    def _overloadpacket(self: Any) -> Any:
        return self.overloadpacket

    _namespace = namespace

    @property
    def _schema(self: Any) -> FunctionSchema:
        from .schema import parse_schema

        return parse_schema(self._schema_text)

    @property
    def _name(self: Any) -> str:
        return str(self.name())

    @property
    def tags(self: Any) -> list[Any]:
        from .tags import tags_of

        return tags_of(self.name())

    def has_kernel_for_dispatch_key(self: Any, key: object) -> bool:
        """Whether a kernel that was registered on `key` wins on any key of its table."""
        name = getattr(key, "name", key)
        return any(source == name for _, source, _, _ in _C.dispatch_table(self))

    @property
    def is_view(self: Any) -> bool:
        """Whether its result aliases an argument that it does not write to."""
        aliases = [each.alias_info for each in self._schema.arguments if each.alias_info]
        return bool(aliases) and not any(alias.is_write for alias in aliases)

    def decompose(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        """Run its CompositeImplicitAutograd kernel, or return NotImplemented if it has none."""
        for key, source, _, _ in _C.dispatch_table(self):
            if source == "CompositeImplicitAutograd":
                return _C.get_kernel(self, key)(*args, **kwargs)
        return NotImplemented

    def _can_decompose(self: Any) -> bool:
        return bool(self.has_kernel_for_dispatch_key("CompositeImplicitAutograd"))

    def __str__(self: Any) -> str:
        return f"{self.namespace}.{self.__name__}"

    def __repr__(self: Any) -> str:
        return (
            f"<OpOverload(op='{self.namespace}.{self._opname}', overload='{self._overloadname}')>"
        )

    def __reduce__(self: Any) -> Any:
        return find_overload, (str(self),)


@extends(_C.OpOverloadPacket)
class _OpOverloadPacket:
    def overloads(self: Any) -> list[str]:
        """The names of the overloads, in the order in which a call tries them."""
        return [overload._overloadname for overload in self._overloads]

    def __iter__(self: Any) -> Iterator[str]:
        yield from self.overloads()

    def __dir__(self: Any) -> list[str]:
        return [*object.__dir__(self), *self.overloads()]

    def __str__(self: Any) -> str:
        return str(self._qualified_op_name.replace("::", "."))

    def __repr__(self: Any) -> str:
        return f"<OpOverloadPacket(op='{self}')>"

    def __reduce__(self: Any) -> Any:
        return find_packet, (self._qualified_op_name,)


@extends(type(ops))
class _Ops:
    def load_library(
        self, path: str | os.PathLike[str], *, scope: str = "process", where: Patterns = None
    ) -> NativeKernels | None:
        """Load a C++ extension.

        With `scope="process"` it changes the base, so only the main interpreter may be first.
        With `scope="interpreter"` its registrations are the calling interpreter's alone, `where`
        limits its overrides to some modules, and the result's `remove()` undoes them all.
        """
        if scope not in ("interpreter", "process"):
            raise ValueError(f'scope must be "interpreter" or "process", not {scope!r}')
        path = os.fsdecode(os.path.realpath(path))
        if scope == "interpreter":
            from .native import load_privately

            return load_privately(path, where)
        if where is not None:
            raise ValueError('where needs scope="interpreter"')
        if _C.is_main:
            from .. import _host

            _host.load_library(os.fsencode(path))
        elif not _C.is_library_loaded(path):
            raise RuntimeError(
                f'interpreter "{_C.interpreter_name()}" cannot load {path}: a library changes '
                "the base for every interpreter, so load it in the main interpreter first, or "
                'pass scope="interpreter"'
            )
        return None


@extends(_C.Namespace)
class _Namespace:
    def __dir__(self: Any) -> list[str]:
        prefix = f"{self._name}::"
        names = (name for name in _C.operator_names() if name.startswith(prefix))
        return list({name[len(prefix) :].partition(".")[0]: None for name in names})

    def __iter__(self) -> Iterator[str]:
        return iter(dir(self))

    def __repr__(self: Any) -> str:
        return f"<namespace 'pyinterp.ops.{self._name}'>"

    def __reduce__(self: Any) -> Any:
        return getattr, (ops, self._name)
