"""What must happen to live interpreters when the process exits or forks."""

import atexit
import os
import sys
import time
import warnings

from . import _host

_EXIT_TIMEOUT = 0.5


@atexit.register
def _close_all() -> None:
    # CPython would destroy them under their running threads.
    interpreters = _host.created()
    for interpreter in interpreters:
        interpreter.begin_close()
    deadline = time.monotonic() + _EXIT_TIMEOUT + 0.02 * len(interpreters)
    for interpreter in interpreters:
        if not interpreter.close(max(deadline - time.monotonic(), 0)) and interpreter.abandon():
            print(
                f'pyinterp: interpreter "{interpreter.name}" would not stop, and was set aside',
                file=sys.stderr,
            )


def _warn_of_fork() -> None:
    if _host.created():
        warnings.warn(
            "this process is forking while pyinterp interpreters are alive, and the child cannot use "
            'them; close them first, or use multiprocessing\'s "spawn" or "forkserver" start method',
            RuntimeWarning,
            stacklevel=2,
        )


os.register_at_fork(before=_warn_of_fork)
