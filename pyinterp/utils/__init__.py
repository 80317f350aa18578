"""The parts of torch.utils that files of kernels, modes and Tensor subclasses import."""

from __future__ import annotations

from . import _mode_utils, _python_dispatch, _pytree

TYPE_CHECKING = False
if TYPE_CHECKING:
    from . import cpp_extension

__all__ = ["_mode_utils", "_python_dispatch", "_pytree", "cpp_extension"]


def __getattr__(name: str) -> object:
    if name == "cpp_extension":  # Its imports would cost every interpreter megabytes.
        return __import__(f"{__name__}.{name}", fromlist=["_"])
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
