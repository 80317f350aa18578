"""`Tensor.untyped_storage`, by which modes tell aliases apart and count memory."""

import weakref

from .. import _C
from .._C import Tensor


class UntypedStorage:
    """The bytes under a tensor and all its views."""

    def __init__(self, contents: Tensor, identity: int) -> None:
        self._contents = contents
        self._cdata = identity

    @property
    def device(self) -> _C.device:
        return self._contents.device

    def data_ptr(self) -> int:
        return self._contents.data_ptr()

    def nbytes(self) -> int:
        return self._contents.numel()

    size = __len__ = nbytes

    def element_size(self) -> int:
        return 1

    def tolist(self) -> list[int]:
        values: list[int] = self._contents.tolist()
        return values

    def __repr__(self) -> str:
        return f"<UntypedStorage of {self.nbytes()} bytes on {self.device}>"


# As in PyTorch, views give the same object. It keeps its storage alive, so its key is not reused.
_in_use: weakref.WeakValueDictionary[int, UntypedStorage] = weakref.WeakValueDictionary()


def untyped_storage(self: Tensor) -> UntypedStorage:
    contents, identity = self._storage_bytes()
    return _in_use.setdefault(identity, UntypedStorage(contents, identity))
