"""Pickles for crossing between interpreters. The tensors and programs in them stay shared."""

import io
import pickle

from .. import _C
from .foreign import from_foreign

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any


def _reduce_subclass(item: Any) -> tuple[Any, ...] | None:
    """Shares the data of a subclass instance, which its usual pickle would copy."""
    if not isinstance(item, _C.Tensor) or item._is_wrapper:
        return None
    if type(item).__reduce_ex__ is not _C.Tensor.__reduce_ex__:
        return None
    return _C.make_subclass, (type(item), item.as_subclass(_C.Tensor), False), item.__getstate__()


def dumps(value: object) -> tuple[object, ...]:
    """The pickle's bytes, and then the shared objects that it refers to."""
    # It carries the functions and classes of scripts, which no other interpreter can import.
    import cloudpickle

    shared: list[object] = []
    # By id, with the object itself so that no other gets that id.
    places: dict[int, tuple[int, object]] = {}

    def persistent_id(item: object) -> int | None:
        if id(item) not in places:
            crosses_as_it_is = type(item) is _C.Tensor or isinstance(item, _C.Object)
            handle = item if crosses_as_it_is else from_foreign(item)
            if handle is None:
                return None
            shared.append(handle)
            places[id(item)] = len(shared), item
        return places[id(item)][0]

    stream = io.BytesIO()
    pickler = cloudpickle.Pickler(stream)
    reduce_code = pickler.reducer_override
    pickler.persistent_id = persistent_id
    pickler.reducer_override = lambda item: _reduce_subclass(item) or reduce_code(item)
    try:
        pickler.dump(value)
    finally:
        del pickler.reducer_override  # A cycle, which would keep the tensors alive.
    return stream.getvalue(), *shared


class _RenamingUnpickler(pickle.Unpickler):
    rename: Callable[[str], str]

    def find_class(self, module: str, name: str) -> Any:
        return super().find_class(self.rename(module), name)


def loads(parts: tuple[Any, ...], rename: Callable[[str], str] | None = None) -> object:
    """`rename` gives this interpreter's name for a module that the pickle names."""
    stream = io.BytesIO(parts[0])
    if rename is None:
        unpickler = pickle.Unpickler(stream)
    else:
        unpickler = _RenamingUnpickler(stream)
        unpickler.rename = rename
    unpickler.persistent_load = parts.__getitem__  # type: ignore[method-assign]
    return unpickler.load()
