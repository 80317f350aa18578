"""The request that a handler works for, as the code inside a tenant sees it."""

from __future__ import annotations

from _thread import _local

from .. import _C
from .request_params import plain_copy

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping
    from typing import Any

_read_only: Any = type(type.__dict__)
_own = _local()  # Like every `threading.local`, it is the request's on whichever thread (law 8).


class CurrentRequest:
    """Once a step has used more of it than `params` and `positions`, no later request reuses the
    KV cache from that step on."""

    def __init__(self, number: int, params: dict[str, Any]) -> None:
        self._id = number
        self._state: dict[Any, Any] = {}
        self._params = params
        self._is_flat = not any(isinstance(each, list | dict) for each in params.values())

    def _check(self) -> None:
        if getattr(_own, "request", None) is not self:
            raise RuntimeError(
                f"this is request {self._id}, and the caller works for another or for none; "
                "call current_request() in each handler, and do not keep it"
            )

    def _inspect(self) -> int:
        self._check()
        return _C.inspect_request()

    @property
    def params(self) -> Mapping[str, Any]:
        """Its lists and dicts are copies, or they could carry state past a reused prefix."""
        own = self._params
        if not self._is_flat:
            own = {name: plain_copy(name, value) for name, value in own.items()}
        params: Mapping[str, Any] = _read_only(own)
        return params

    @property
    def id(self) -> int:
        self._inspect()
        return self._id

    @property
    def state(self) -> dict[Any, Any]:
        """For its handlers to keep things in. It ends with the request."""
        self._inspect()
        return self._state

    @property
    def positions(self) -> range:
        """Those of the tokens that this step computes."""
        self._check()
        return range(*_C.request_positions())

    @property
    def tokens(self) -> tuple[int, ...]:
        """The prompt's, and those that have been sampled."""
        self._check()
        return _C.request_tokens()

    @property
    def prompt_tokens(self) -> int:
        return self._inspect()

    def emit(self, name: str, value: object) -> None:
        """Give the caller a copy of a tensor, or of plain data."""
        self._check()
        _C.emit(name, value)

    def stop(self) -> None:
        """Make the token that is being made the last."""
        self._check()
        _C.stop_request()

    def __repr__(self) -> str:
        return f"<current request {self._id}>"


def current_request() -> CurrentRequest | None:
    """The request of a Tenant that the caller works for, or None outside one."""
    try:
        request: CurrentRequest = _own.request
    except AttributeError:
        if (description := _C.request_description()) is None:
            return None
        request = _own.request = CurrentRequest(*description)
    return request
