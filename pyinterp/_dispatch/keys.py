"""Dispatch keys and sets of them. Not an `enum`, whose import would cost every interpreter."""

from __future__ import annotations

from .. import _C

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any


class _Members(type):
    def __iter__(cls) -> Iterator[DispatchKey]:
        return iter(_BY_NAME.values())

    def __getitem__(cls, name: str) -> DispatchKey:
        return _BY_NAME[name]

    if TYPE_CHECKING:

        def __getattr__(cls, name: str) -> DispatchKey: ...


class DispatchKey(metaclass=_Members):
    """`DispatchKey.CPU` and so on. Wherever a key is taken, its name is too."""

    __slots__ = ("name", "value")
    name: str
    value: int

    def __new__(cls, key: DispatchKey | str) -> DispatchKey:
        if isinstance(key, DispatchKey):
            return key
        if not isinstance(key, str):
            raise TypeError(f"expected a DispatchKey or its name, got {type(key).__name__}")
        if key not in _BY_NAME:
            raise RuntimeError(f"unknown dispatch key {key!r}; the keys are {', '.join(_BY_NAME)}")
        return _BY_NAME[key]

    def __str__(self) -> str:
        return f"DispatchKey.{self.name}"

    def __repr__(self) -> str:
        return f"<{self}: {self.value}>"

    def __reduce__(self) -> Any:
        return DispatchKey, (self.name,)


_BY_NAME = {name: object.__new__(DispatchKey) for name in _C.key_names}
for _value, (_name, _key) in enumerate(_BY_NAME.items()):
    _key.name, _key.value = _name, _value
    setattr(DispatchKey, _name, _key)
_RUNTIME = list(_BY_NAME.values())[: _C.runtime_key_count]


# Backends that PyTorch has and pyinterp lacks. As in PyTorch's CPU build, a kernel for one is
# accepted, and no tensor ever reaches it.
ABSENT_DEVICES = ("CUDA", "HIP", "HPU", "IPU", "Lazy", "MPS", "MTIA", "XLA", "XPU")


def is_absent(key: object) -> bool:
    """Whether `key` is the name of one of PyTorch's keys that no tensor here can carry."""
    if not isinstance(key, str) or key in _BY_NAME:
        return False
    for layer in ("Autograd", "Autocast", "Quantized", "SparseCsr", "Sparse", "NestedTensor"):
        if key.startswith(layer):
            return key[len(layer) :] in (*ABSENT_DEVICES, "CPU", "Meta", "PrivateUse1")
    return key in ABSENT_DEVICES


def _bit(key: DispatchKey | str) -> int:
    key = DispatchKey(key)
    if key.name == "Autograd":
        return sum(1 << each.value for each in _RUNTIME if each.name.startswith("Autograd"))
    if key not in _RUNTIME:
        raise RuntimeError(f"{key.name} is an alias key, which only registrations use")
    return 1 << key.value & ~1  # Undefined is what an empty set dispatches to.


class DispatchKeySet:
    """An immutable set of runtime keys."""

    __slots__ = ("_bits",)

    def __init__(self, *keys: DispatchKey | str | DispatchKeySet) -> None:
        self._bits = 0
        for key in keys:
            self._bits |= key._bits if isinstance(key, DispatchKeySet) else _bit(key)

    @staticmethod
    def from_raw_repr(bits: int) -> DispatchKeySet:
        keys = object.__new__(DispatchKeySet)
        keys._bits = bits
        return keys

    def raw_repr(self) -> int:
        return self._bits

    __index__ = raw_repr

    def has(self, key: DispatchKey | str) -> bool:
        return bool(self._bits & _bit(key))

    __contains__ = has

    def add(self, key: DispatchKey | str) -> DispatchKeySet:
        return self.from_raw_repr(self._bits | _bit(key))

    def remove(self, key: DispatchKey | str) -> DispatchKeySet:
        return self.from_raw_repr(self._bits & ~_bit(key))

    def highestPriorityTypeId(self) -> DispatchKey:
        return _RUNTIME[(self._bits | 1).bit_length() - 1]

    def __or__(self, other: DispatchKeySet) -> DispatchKeySet:
        return DispatchKeySet(self, other)

    def __and__(self, other: DispatchKeySet) -> DispatchKeySet:
        return self.from_raw_repr(self._bits & DispatchKeySet(other)._bits)

    def __sub__(self, other: DispatchKeySet) -> DispatchKeySet:
        return self.from_raw_repr(self._bits & ~DispatchKeySet(other)._bits)

    def __iter__(self) -> Iterator[DispatchKey]:
        return (key for key in _RUNTIME if self._bits >> key.value & 1)

    def __len__(self) -> int:
        return self._bits.bit_count()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, DispatchKeySet) and self._bits == other._bits

    def __hash__(self) -> int:
        return self._bits

    def __repr__(self) -> str:
        return f"DispatchKeySet({', '.join(key.name for key in self)})"
