"""Small names of `torch` that files of kernels use."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

_TAGS = """
core cudagraph_unsafe data_dependent_output dynamic_output_shape flexible_layout generated
inplace_view maybe_aliasing_or_mutating needs_contiguous_strides needs_exact_strides
needs_fixed_stride_order nondeterministic_bitwise nondeterministic_seeded pointwise
pt2_compliant_tag reduction view_copy
"""


class Tag:
    """What `tags=` takes. Tags guide PyTorch's compiler, so here they change nothing."""

    def __init__(self, name: str) -> None:
        self.name = name

    def __repr__(self) -> str:
        return f"Tag.{self.name}"


for _name in _TAGS.split():
    setattr(Tag, _name, Tag(_name))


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
