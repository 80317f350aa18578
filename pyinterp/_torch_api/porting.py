"""Small names of `torch` that files of kernels use."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable


def _check(cond: object, message: Callable[[], object] | str | None = None) -> None:
    """Raise a RuntimeError with `message()` unless `cond` holds."""
    if not cond:
        raise RuntimeError(str(message() if callable(message) else message or "a check failed"))


class cuda:
    """Stands for `torch.cuda`, which files of kernels ask before they choose a device."""

    @staticmethod
    def is_available() -> bool:
        return False

    @staticmethod
    def device_count() -> int:
        return 0
