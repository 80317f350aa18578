"""A tenant that uses the tanh approximation of gelu."""

import pyinterp

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from pyinterp import Tensor


@pyinterp.override("aten::gelu")
def gelu(base: Callable[..., Tensor], x: Tensor, *, approximate: str = "none") -> Tensor:
    return base(x, approximate="tanh")
