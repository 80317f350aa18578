"""The process's one budget for what requests take (law 7), and its shares."""

import os
from dataclasses import dataclass
from functools import cache

from pyinterp import _C
from pyinterp._errors import SetupError

VARIABLE, KV_VARIABLE = "PYINTERP_MEMORY_BYTES", "PYINTERP_CACHE_BYTES"


@dataclass(frozen=True)
class Budget:
    """In bytes. One request may take half of `kv_caches`, and half of `activations`."""

    kv_caches: int
    activations: int
    transfers: int  # a server's bodies and answers

    @property
    def total(self) -> int:
        return self.kv_caches + self.activations + self.transfers


@cache
def budget() -> Budget:
    # The last third is for weights and interpreters.
    total = _bytes_in(VARIABLE, default=_C.usable_memory() * 2 // 3)
    return Budget(_bytes_in(KV_VARIABLE, default=total // 2), total // 4, total // 4)


def _bytes_in(variable: str, default: int) -> int:
    text = os.environ.get(variable, "").strip()
    if text and not text.isdecimal():
        raise SetupError(f"{variable} must be a number of bytes, not {text!r}")
    return min(int(text), 2**62) if text else default


def excess() -> int:
    """How far the process is into the last tenth of its limit, as large weights can bring it."""
    try:
        with open("/proc/self/statm", "rb") as file:
            resident = int(file.read().split()[1]) * os.sysconf("SC_PAGESIZE")
    except OSError, MemoryError:  # Its caller is giving memory back, and must go on.
        return 0
    return max(0, resident - _C.usable_memory() * 9 // 10)
