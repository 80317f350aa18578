"""`ops.<namespace>.<name>.<overload>`, and finding an operator by name."""

from __future__ import annotations

from . import _C
from ._C import OpOverload as OpOverload  # PyTorch keeps these two in torch._ops.
from ._C import OpOverloadPacket as OpOverloadPacket

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any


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


def extends(target: type) -> Any:
    """A class decorator that moves the attributes of the class to one of `_C`'s types."""

    def extend(extension: type) -> None:
        for name, value in vars(extension).items():
            if callable(value) or isinstance(value, property | classmethod):
                setattr(target, name, value)

    return extend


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


ops = _Ops()
