"""What shared passes have done, for metrics."""

from pyinterp import _C


def pass_counts(program: _C.Object) -> dict[int, int]:
    """For each number of requests, how many passes have served that many.

    It covers the program, its instances, and all that `with_weights` made from it or it from. A
    shared call that ran alone is a pass of one.
    """
    return {size: count for size, count in enumerate(_C.program_passes(program)) if count}
