"""Stopping one particular call. For the main interpreter.

`interpreter._call_stoppable(stopper, ...)` makes a call under a `Stopper`, and any thread may call
its `stop()`. The interrupt cannot reach a later call of the same thread, and is not lost if it
comes before the call has begun.
"""

from .._host import Stopper

__all__ = ["Stopper"]
