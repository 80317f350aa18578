"""Bodies that no tenant answers for yet: OpenAI's name the tenant inside, and some name none."""

import asyncio
import json
import re
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from starlette.exceptions import HTTPException
from starlette.requests import Request

from pyinterp.serve._config import Config
from pyinterp.serve._http import (
    BODY_KEY,
    RETRY_SOON,
    body_chunks,
    content_encoding,
    declared_length,
    expand,
)
from pyinterp.serve._json import Document
from pyinterp.serve._transfers import Turns, pending_bytes

BODY_SECONDS = 30

_SMALL_BYTES = 16 * 1024
_END_BYTES = 8 * 1024  # Clients put "model" before the long field, or among short ones after it.
_MODEL = re.compile(rb'"model"\s*:\s*("[^"]*")')


class PendingBodies:
    def __init__(self, config: Config, is_tenant: Callable[[str], bool]) -> None:
        self._is_tenant = is_tenant
        self._limit = min(config.max_json_bytes, config.max_body_bytes)
        self._key = "max_json_bytes" if self._limit == config.max_json_bytes else BODY_KEY
        self._max_json_bytes = config.max_json_bytes
        self._oldest_first: dict[asyncio.Timeout, int] = {}  # each request's deadline and bytes
        self._total, self._most_bytes = 0, pending_bytes(config)
        self._turns = Turns()
        # Only the first of each tenant's line waits for `_parsing`, so the tenants take turns.
        self._lines = defaultdict[str | None, asyncio.Lock](asyncio.Lock)
        self._parsing = asyncio.Lock()

    async def read(self, request: Request) -> tuple[dict[str, Any], int]:
        """The body's JSON object, which is empty if there is no body, and its length as text."""
        length = declared_length(request, self._limit, self._key)
        encoding = content_encoding(request)
        deadline = asyncio.timeout(BODY_SECONDS)
        self._oldest_first[deadline] = 0
        try:
            async with deadline:
                body = bytearray()
                async for chunk in body_chunks(request, self._limit, self._key):
                    body += chunk
                    self._count(deadline, len(chunk))
                    if len(body) > _SMALL_BYTES and len(body) != length:
                        await self._turns.wait()
                if encoding is None and len(body) <= _SMALL_BYTES:
                    return self._parse(body, encoding)
                async with self._lines[self._likely_tenant(body)], self._parsing:
                    return await asyncio.to_thread(self._parse, body, encoding)
        except TimeoutError:
            if deadline in self._oldest_first:
                raise HTTPException(
                    408, f"the body did not arrive within {BODY_SECONDS} s"
                ) from None
            raise HTTPException(503, "too many bodies are arriving at once", RETRY_SOON) from None
        finally:
            self._total -= self._oldest_first.pop(deadline, 0)
            body = bytearray()  # An error's traceback would keep it.

    def _likely_tenant(self, body: bytearray) -> str | None:
        """A cheap guess, which chooses nothing but the body's line."""
        for end in body[:_END_BYTES], body[-_END_BYTES:]:
            if match := _MODEL.search(end):
                with suppress(ValueError):
                    if self._is_tenant(name := json.loads(match[1].decode())):
                        return str(name)
        return None

    def _count(self, deadline: asyncio.Timeout, size: int) -> None:
        if deadline not in self._oldest_first:
            return
        self._oldest_first[deadline] += size
        self._total += size
        # The oldest makes room. To refuse the newest would let stalled uploads shut out all others.
        while self._total > self._most_bytes:
            oldest = next(iter(self._oldest_first))
            self._total -= self._oldest_first.pop(oldest)
            if not oldest.expired():
                oldest.reschedule(0)

    def _parse(self, body: bytearray, encoding: str | None) -> tuple[dict[str, Any], int]:
        if not body:
            return {}, 0
        text = expand(body, encoding, self._limit, self._key)
        return Document(text, self._max_json_bytes).fields, len(text)
