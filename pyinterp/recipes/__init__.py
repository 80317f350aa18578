"""Ready-made overrides for the calling interpreter. Each loads on first use."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from ._lora import lora as lora
    from ._precision import precision as precision

__all__ = ["lora", "precision"]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(__import__(f"{__name__}._{name}", fromlist=[name]), name)
