"""The warning for a process that forks with live interpreters."""

import os
import warnings

from .. import _host


def _warn_of_fork() -> None:
    if _host.live_interpreters():
        warnings.warn(
            "this process is forking while pyinterp interpreters are alive, and the child cannot "
            'use them; close them first, or use multiprocessing\'s "spawn" or "forkserver" start '
            "method",
            RuntimeWarning,
            stacklevel=2,
        )


os.register_at_fork(before=_warn_of_fork)
