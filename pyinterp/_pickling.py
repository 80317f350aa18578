"""Pickles for crossing between interpreters. The tensors and programs in them stay shared."""

import io
import pickle

from . import _C
from ._crossing import from_numpy
from ._subclass import reduce_sharing

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def _pickles_as_a_tensor(item: object) -> bool:
    """Whether `item` is a tensor whose class has no way of its own to be pickled."""
    return isinstance(item, _C.Tensor) and all(
        getattr(type(item), name) is getattr(_C.Tensor, name)
        for name in ("__reduce__", "__reduce_ex__")
    )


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
    reduce_code = pickler.reducer_override
    pickler.persistent_id = persistent_id
    pickler.reducer_override = lambda item: (
        reduce_sharing(item) if _pickles_as_a_tensor(item) else reduce_code(item)
    )
    try:
        pickler.dump(value)
    finally:
        del pickler.reducer_override  # A cycle, which would keep the tensors alive.
    return stream.getvalue(), *shared


def loads(parts: tuple[Any, ...]) -> object:
    unpickler = pickle.Unpickler(io.BytesIO(parts[0]))
    unpickler.persistent_load = parts.__getitem__  # type: ignore[method-assign, assignment]
    return unpickler.load()
