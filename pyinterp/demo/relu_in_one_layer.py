"""A tenant that has relu in place of gelu, in the second layer only."""

import pyinterp

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from pyinterp import Tensor


@pyinterp.override("aten::gelu", where="layers.1")
def gelu(base: Callable[..., Tensor], x: Tensor, *, approximate: str = "none") -> Tensor:
    return x.relu()
