"""A tenant whose linear layers see their operands at bfloat16's precision."""

from pyinterp import Tensor, bfloat16, override

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable


@override("aten::addmm")
def addmm(base: Callable[..., Tensor], bias: Tensor, *matrices: Tensor, **scales: float) -> Tensor:
    return base(bias, *(m.to(bfloat16).to(m.dtype) for m in matrices), **scales)
