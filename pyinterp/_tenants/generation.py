"""What `Tenant.generate` returns: the reader's end of a request."""

from collections.abc import Callable, Iterator
from queue import Empty, SimpleQueue
from typing import Any, Self

from pyinterp._engine.request import Body, Request
from pyinterp._tenants.completion import Completion, Piece
from pyinterp.text.tools import ToolCallDelta, joined


class Generation:
    """An iterator of pieces, each with `text` and `token`. The tenant works ahead of the reader.

    Leaving a loop over it cancels the request, as do `close()` and dropping it. `finish_reason`
    is None until the last piece, and then "stop", "length" or "tool_calls".
    """

    def __init__(self, completion: Completion, submit: Callable[[Body], Request]) -> None:
        self._request: Request | None = None
        self.prompt_tokens = completion.prompt_tokens
        self.new_tokens = 0
        self.finish_reason: str | None = None
        self.outputs: dict[str, list[Any]] = {}  # what handlers emitted, up to the latest piece
        self._completion = completion
        self._deltas: list[ToolCallDelta] = []
        # Each piece with the finish reason so far, and then None once the request has ended.
        self._pieces = pieces = SimpleQueue[tuple[Piece, str | None] | None]()

        # The request has no reference to this object, so that dropping it can cancel that.
        def add(piece: Piece) -> None:
            pieces.put((piece, completion.finish_reason))

        self._request = submit(lambda request: completion.work(request, add))
        self._request.add_done_callback(lambda _: pieces.put(None))

    @property
    def cached_tokens(self) -> int:
        """How many of the prompt's tokens another request had computed, from the first piece on."""
        return self._completion.cached_tokens

    @property
    def prompt_logprobs(self) -> list[Piece]:
        """If asked for: a piece with no text for each token of the prompt but the first."""
        return self._completion.prompt_pieces

    @property
    def tool_calls(self) -> list[dict[str, Any]]:
        """The calls up to the latest piece, as an assistant's message holds them."""
        return joined(self._deltas)

    def __iter__(self) -> Iterator[Piece]:
        with self:
            while (piece := next(self, None)) is not None:
                yield piece

    def __next__(self) -> Piece:
        while request := self._request:
            try:
                # In steps, since a signal that goes to another thread does not end this wait.
                result = self._pieces.get(timeout=0.2)
            except Empty:
                continue
            except BaseException:
                self.close()
                raise
            if result is None:
                if self._request is not None:  # Otherwise another thread has closed it.
                    self._request = None
                    request.result()
                    self.finish_reason, self.outputs = (
                        self._completion.finish_reason,
                        request.outputs,
                    )
                break
            piece, self.finish_reason = result
            self.new_tokens += 1
            self._deltas += piece.tool_calls
            for name, values in (piece.outputs or {}).items():
                self.outputs.setdefault(name, []).extend(values)
            if self.finish_reason:
                self._request = None
                request.exception()  # Waits, so that the next request finds this one's slot free.
            return piece
        raise StopIteration

    def close(self) -> None:
        """Cancel the request, if it has not finished. It returns at once."""
        request, self._request = self._request, None
        if request is not None:
            request.abandon()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __del__(self) -> None:
        self.close()
