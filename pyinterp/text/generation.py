"""What `Tenant.generate` returns: the caller's end of a job that runs the generation loop."""

import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Self

from pyinterp._errors import Abandoned, TimedOut
from pyinterp._tenants.jobs import Job
from pyinterp._tenants.replica import Seat

from .cache_budget import WAITING
from .steps import Piece, Progress, Request, Steps

# A cancelled request stops by itself after the step that it is in. Interrupting that step costs
# the tenant its interpreter, so that is kept for a step that seems stuck.
GRACE_SECONDS = 2.0


class Producer:
    """The job's end. It has no reference to the Generation, so dropping that one can cancel it."""

    def __init__(self, request: Request) -> None:
        self._request = request
        # Each piece with the finish reason so far, and then None once the job has ended.
        self.results: SimpleQueue[tuple[Piece, str | None] | None] = SimpleQueue()
        self.progress = Progress()
        self.cancelled = False

    def run(self, seat: Seat) -> None:
        def check() -> None:
            seat.check()
            if self.cancelled:
                raise Abandoned("the generation was closed")

        with suppress(Abandoned), Steps(seat, self._request, check, self.progress) as steps:
            for piece in steps:
                self.results.put((piece, steps.finish_reason))


class Generation:
    """An iterator of pieces, each with `text` and `token`. The tenant works ahead of the reader.

    Leaving a loop over it cancels the request, as do `close()` and dropping it. `finish_reason`
    is None until the last piece, and then "stop" or "length".
    """

    def __init__(self, request: Request, submit: Callable[[Callable[[Seat], None]], Job]) -> None:
        self.prompt_tokens = len(request.tokens)
        self.new_tokens = 0
        self.finish_reason: str | None = None
        self._job: Job | None = None
        self._producer = producer = Producer(request)
        self._job = submit(producer.run)
        self._job.add_done_callback(lambda _: producer.results.put(None))

    def __iter__(self) -> Iterator[Piece]:
        with self:
            while (piece := next(self, None)) is not None:
                yield piece

    def __next__(self) -> Piece:
        while job := self._job:
            try:
                # In steps, since a signal that goes to another thread does not end this wait.
                result = self._producer.results.get(timeout=0.2)
            except Empty:
                continue
            except BaseException:
                self._job = None
                job.abandon()
                raise
            if result is None:
                self._job = None
                if not self._producer.cancelled:
                    self._raise_failure(job)
                break
            piece, self.finish_reason = result
            self.new_tokens += 1
            if self.finish_reason:
                self._job = None
                job.exception()  # Waits, so that the next request finds this one's place free.
            return piece
        raise StopIteration

    def _raise_failure(self, job: Job) -> None:
        try:
            job.result()
        except TimedOut as error:
            if self._producer.progress.waits_for_cache:
                error.add_note(f"It was {WAITING}.")
            raise

    def close(self) -> None:
        """Cancel the request, if it has not finished. It returns at once."""
        job, self._job = self._job, None
        if job is None or job.done():
            return
        self._producer.cancelled = True
        if job.stage != "running":
            job.abandon()
            return
        timer = threading.Timer(GRACE_SECONDS, job.abandon)
        timer.daemon = True
        job.add_done_callback(lambda _: timer.cancel())
        try:
            timer.start()
        except RuntimeError:  # No thread can start, as when the process is exiting.
            job.abandon()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __del__(self) -> None:
        self.close()
