"""Lower precision for the calling interpreter's matmuls, convolutions and embeddings."""

from __future__ import annotations

from pyinterp._dispatch.native import override_natively

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable

    from pyinterp._dispatch.registration import Group

NAMES = ("int8", "int4", "bf16")


def precision(name: str, where: str | Iterable[str] | None = None) -> Group:
    """Multiply by frozen weights in "int8", "int4" or "bf16", in the calling interpreter.

    Tensors keep their dtypes. Each weight is converted on first use, once for the process.
    `where` limits it to the modules that match one or more `fnmatch` patterns. The result has
    `remove()`, and is a context manager.
    """
    if name not in NAMES:
        raise ValueError(f'the precision must be "int8", "int4" or "bf16", got {name!r}')
    return override_natively(name, where)
