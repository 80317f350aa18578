"""`ops.<namespace>.<name>.<overload>`, and the attributes of the handles found there."""

import os

from . import _C
from ._C import OpOverload as OpOverload  # PyTorch keeps these two in torch._ops.
from ._C import OpOverloadPacket as OpOverloadPacket
from ._tensor.dtypes import extends

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

    from ._dispatch.schema import FunctionSchema


def find_packet(name: str) -> _C.OpOverloadPacket:
    """The packet for "ns::name"."""
    namespace, _, short = name.partition("::")
    packet: _C.OpOverloadPacket = getattr(getattr(ops, namespace), short)
    return packet


def find_overload(op: object) -> _C.OpOverload:
    """The overload meant by an OpOverload, a custom_op, "ns::name.overload" or "ns.name.overload".

    A name, a packet or a function such as `pyinterp.relu` with no overload part means the default
    overload, or else the only one.
    """
    op = op._packet if isinstance(op, _C.function) else getattr(op, "_opoverload", op)
    if isinstance(op, _C.OpOverload):
        return op
    name = op._qualified_op_name if isinstance(op, _C.OpOverloadPacket) else op
    if not isinstance(name, str):
        raise TypeError(
            f'expected an operator or a name such as "aten::add.Tensor", got {type(op).__name__}'
        )
    packet_name, _, overload = (name if "::" in name else name.replace(".", "::", 1)).partition(".")
    try:
        if "::" not in packet_name:
            raise AttributeError('a name has the form "namespace::name"')
        packet = find_packet(packet_name)
    except AttributeError as error:
        raise RuntimeError(f"operator {name} does not exist: {error}") from None
    names = packet.overloads()
    overload = overload or (names[0] if len(names) == 1 else "default")
    if overload not in names:
        choices = ", ".join(each.name() for each in packet._overloads)
        raise RuntimeError(f"operator {name} does not exist; its overloads are {choices}")
    found: _C.OpOverload = getattr(packet, overload)
    return found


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

    @property
    def _schema(self: Any) -> FunctionSchema:
        from ._dispatch.schema import parse_schema

        return parse_schema(self._schema_text)

    @property
    def _name(self: Any) -> str:
        return str(self.name())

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


@extends(_C.function)
class _Function:
    def __reduce__(self: Any) -> Any:
        from ._tensor.aten_names import function

        return function, (self.__name__,)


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


class _Ops:
    """Every operator that this interpreter sees, by namespace."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return vars(self).setdefault(name, _C.Namespace(name))

    def __dir__(self) -> list[str]:
        return ["load_library", *self]

    def __iter__(self) -> Iterator[str]:
        return iter({name.partition("::")[0]: None for name in _C.operator_names()})

    def __reduce__(self) -> str:
        return "ops"

    def load_library(self, path: str | os.PathLike[str]) -> None:
        """Load a C++ extension. It changes the base, so only the main interpreter may be first."""
        path = os.path.realpath(path)
        if _C.is_main:
            from . import _host

            _host.load_library(os.fsencode(path))
        elif not _C.is_library_loaded(path):
            raise RuntimeError(
                f'interpreter "{_C.interpreter_name()}" cannot load {path}: a library changes '
                "the base for every interpreter, so load it in the main interpreter first"
            )


ops = _Ops()
