"""How many threads one kernel of this interpreter may use."""

from .. import _C


def get_num_threads() -> int:
    """This interpreter's limit. Until it is set, that is OMP_NUM_THREADS, or every usable core."""
    return _C.get_num_threads()


def set_num_threads(n: int, /) -> None:
    """Let one kernel of this interpreter use at most `n` threads. It changes no result."""
    _C.set_num_threads(n)
