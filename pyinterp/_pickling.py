"""Pickles for crossing between interpreters. The tensors and programs in them stay shared."""

import io
import pickle

from . import _C
from ._crossing import from_numpy

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def dumps(value: object) -> tuple[object, ...]:
    """The pickle's bytes, and then the shared objects that it refers to."""
    # It carries the functions and classes of scripts, which no other interpreter can import.
    import cloudpickle

    shared: list[object] = []

    def persistent_id(item: object) -> int | None:
        handle = (
            item if type(item) is _C.Tensor or isinstance(item, _C.Object) else from_numpy(item)
        )
        if handle is None:
            return None
        shared.append(handle)
        return len(shared)

    stream = io.BytesIO()
    pickler = cloudpickle.Pickler(stream)
    pickler.persistent_id = persistent_id
    pickler.dump(value)
    return stream.getvalue(), *shared


def loads(parts: tuple[Any, ...]) -> object:
    unpickler = pickle.Unpickler(io.BytesIO(parts[0]))
    unpickler.persistent_load = parts.__getitem__  # type: ignore[method-assign, assignment]
    return unpickler.load()
