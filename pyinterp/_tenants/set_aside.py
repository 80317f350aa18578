"""The interpreters of one tenant that were closed and would not stop."""

import threading
from collections.abc import Callable

from pyinterp import Interpreter

STUCK_SECONDS = 2  # for an interrupted call to end, before its interpreter is set aside
MAX_STUCK = 4  # Each may be spinning on a core, so replacing them must stop somewhere.


class SetAside:
    """Only the crew's own threads take its lock, so no signal can land inside it."""

    def __init__(self) -> None:
        self.ever = 0
        self._changed = threading.Condition()
        self._stuck: set[threading.Event] = set()  # Each is set once its interpreter has closed.
        self._waits_ended = False

    def close(self, interpreter: Interpreter, spawn: Callable[..., threading.Thread]) -> bool:
        """Close it on a thread from `spawn`. False if it is stuck, and so is now set aside."""
        closed = threading.Event()
        spawn(self._close, interpreter, closed).join(STUCK_SECONDS)
        with self._changed:
            if closed.is_set():
                return True
            self._stuck.add(closed)
            self.ever += 1
            return False

    def _close(self, interpreter: Interpreter, closed: threading.Event) -> None:
        try:
            interpreter.close(None)
        finally:
            with self._changed:
                closed.set()
                self._stuck.discard(closed)
                self._changed.notify_all()

    def is_full(self) -> bool:
        return len(self._stuck) >= MAX_STUCK

    def wait_for_room(self) -> None:
        with self._changed:
            self._changed.wait_for(lambda: self._waits_ended or not self.is_full())

    def end_waits(self) -> None:
        with self._changed:
            self._waits_ended = True
            self._changed.notify_all()
