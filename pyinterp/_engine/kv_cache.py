"""The KV caches of all requests in the process: their memory, and the prefixes that they leave.

A cache takes memory as it fills. A request cannot be made to start again, since its handlers would
see that, so a cache grows only if some order then remains in which all can still be filled (the
banker's algorithm). No request gets more than half of the total, and no tenant three quarters.
The caches of ended requests stay in what is left. Those that a later one nearly repeats go first,
and then the least recently used.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from itertools import takewhile

import numpy as np

from pyinterp import Program, _host
from pyinterp._engine import memory
from pyinterp._engine.executor import lock
from pyinterp._engine.request import Request, Work
from pyinterp._engine.scheduler import wake_waiters
from pyinterp._program import Instance
from pyinterp._program.decoder import Decoder

BLOCK_TOKENS = 32
MOST_PREFIXES = 1024
WORTH_WAITING_FOR = 32  # tokens of a prompt, which another request is computing
WORTH_SHARING = 256  # tokens that attention could read from another request's cache

_active: dict[KVCache, None] = {}
_prefixes: dict[KVCache, None] = {}  # the least recently used first


def most_tokens(decoder: Decoder) -> int:
    """What one request's share of the memory holds."""
    return memory.budget().kv_caches // 2 // decoder.bytes_per_token


def forget_prefixes(replica: object = None) -> None:
    """One replica's, or all. Needs the lock."""
    for cache in [each for each in _prefixes if replica in (None, each.replica)]:
        del _prefixes[cache]


class KVCache:
    """One request's. Close it, whatever happens to the request."""

    def __init__(
        self, request: Request, decoder: Decoder, prompt: Sequence[int], length: int, key: Hashable
    ) -> None:
        """It may come to hold `length` tokens. Caches with one `key` share prefixes."""
        self.replica, self.key = request.replica, key
        self.instance: Instance | None = None
        self.computed = 0
        self.held = 0
        self._request: Request | None = request
        self._tenant, self._decoder, self._length = request.queue.name, decoder, length
        self._tokens = np.array(prompt)
        self._reusable = 0  # how many of the computed tokens another request may take
        self._alignment = 1
        # An older request's cache with the same first tokens, and how many. Attention reads them
        # there, so that a step fetches them from memory once for all who have them.
        self.leader: tuple[KVCache, int] | None = None
        # The cache that it is reading, for a copy or a step, and how far each reads this one.
        self._source: KVCache | None = None
        self._readers: dict[KVCache, int] = {}
        self._to_copy: Instance | None = None
        self._is_open = False
        self._is_spare = False  # A later prefix has all of it but a block's worth of tokens.

    def open(self, program: Program, reuse: range) -> Work[None]:
        """Get an instance with the longest prefix there is, of one of the lengths in `reuse`."""
        self._alignment = reuse.step
        yield from self._wait_until(lambda: self._admit(reuse))
        if self.instance is None:
            self.instance = program.instantiate()
        if self._to_copy is not None:
            assert self._decoder.position_dims is not None
            ours, theirs = self.instance.state, self._to_copy.state
            for name, dim in self._decoder.position_dims.items():
                _host.copy_positions(ours[name], theirs[name], dim, self.computed)
        with lock:
            self._leave_source()
            self._reusable, self._is_open = self.computed, True
            self._find_leader()
        wake_waiters()

    def reserve(self, end: int) -> Work[None]:
        """Wait until it may hold the tokens up to `end`."""
        if self._bytes(end) > self.held:
            yield from self._wait_until(lambda: self._grow(self._bytes(end)))
            with lock:
                _evict()

    def borrow_prefix(self) -> tuple[Instance, int] | None:
        """The leader's instance, and its tokens that stay the same as ours until `advance`."""
        with lock:
            return (self._read(*self.leader), self.leader[1]) if self.leader else None

    def advance(self, end: int, is_reusable: bool) -> None:
        was_prefill = self.computed < len(self._tokens)
        with lock:
            self._leave_source()
            if is_reusable and self._reusable == self.computed:
                self._reusable = end
            self.computed = end
        if was_prefill:
            wake_waiters()

    def close(self, tokens: Sequence[int], is_valid: bool) -> None:
        """`tokens` are all of the request's. `is_valid` is whether its key still holds."""
        excess = memory.excess() if self.key else 0
        with lock:
            self._leave_source()
            _active.pop(self, None)
            self._request, self.leader = None, None
            self._tokens = np.array(tokens[: self._reusable])
            for follower in [each for each in _active if each.leader and each.leader[0] is self]:
                follower._find_leader()
            if self.key and is_valid and self._reusable:
                self._become_prefix()
            else:
                self.instance = None  # A traceback may hold this cache for long.
            _evict(excess)
        wake_waiters()

    def _wait_until(self, is_ready: Callable[[], bool]) -> Work[None]:
        assert self._request is not None
        yield is_ready
        self._request.waits_for_memory = False

    def _bytes(self, tokens: int) -> int:
        blocks = -(-tokens // BLOCK_TOKENS)
        return min(blocks * BLOCK_TOKENS, self._length) * self._decoder.bytes_per_token

    # The rest needs the lock.

    def _admit(self, reuse: range) -> bool:
        source, length, coming = None, 0, 0
        for other in (*_prefixes, *_active) if self.key and reuse else ():
            if other.key != self.key:
                continue
            common = min(_common_length(self._tokens, other._tokens), reuse[-1])
            if other._is_computing():
                coming = max(coming, common)
            usable = min(common, other._reusable) // reuse.step * reuse.step
            if usable > length:
                source, length = other, usable
        if coming // reuse.step * reuse.step >= length + WORTH_WAITING_FOR:
            return False
        # A chat's next turn goes on in the last one's cache, unless that would lose much of it.
        # A copy goes into a spare one if it can, since new pages cost more than the copying.
        spares = (each for each in _prefixes if each._is_spare and each.key == self.key)
        taken = source
        if source and not source._can_be_taken(length, unchanged=length):
            taken = next((each for each in spares if each._can_be_taken(length, unchanged=0)), None)
        if not self._grow(max(self._bytes(length + 1), taken.held if taken else 0)):
            return False
        self.computed = length
        if taken:
            del _prefixes[taken]
            self.instance, self._readers = taken.instance, taken._readers
        if source and source is not taken:
            self._to_copy = self._read(source, length)
            if source in _prefixes:
                _prefixes[source] = _prefixes.pop(source)
        _evict()
        return True

    def _can_be_taken(self, length: int, unchanged: int) -> bool:
        """By a request that starts with `length` tokens, of which `unchanged` are there already."""
        is_free = self in _prefixes and max(self._readers.values(), default=0) <= unchanged
        return is_free and self._reusable - length <= BLOCK_TOKENS

    def _find_leader(self) -> None:
        self.leader, longest = None, WORTH_SHARING - 1
        if self._reusable <= longest:
            return
        for other in takewhile(lambda each: each is not self, _active):
            if other.key == self.key and other._reusable > longest:
                common = _common_length(self._tokens[: self._reusable], other._tokens)
                common = min(common, other._reusable) // self._alignment * self._alignment
                if common > longest:
                    self.leader, longest = (other, common), common

    def _become_prefix(self) -> None:
        for other in [each for each in _prefixes if each.key == self.key]:
            its_own = len(other._tokens) - _common_length(self._tokens, other._tokens)
            other._is_spare |= its_own <= BLOCK_TOKENS
            if not its_own:
                del _prefixes[other]
        _prefixes[self] = None

    def _is_computing(self) -> bool:
        """Whether it is yet to compute more of its prompt, in a way that others can reuse."""
        is_wanted = self._request is not None and self._request.stopped_by is None
        is_reusable = self._reusable == self.computed or not self._is_open
        return is_wanted and is_reusable and self._reusable < len(self._tokens)

    def _read(self, source: KVCache, length: int) -> Instance:
        assert source.instance is not None
        source._readers[self], self._source = length, source
        return source.instance

    def _leave_source(self) -> None:
        if self._source is not None:
            del self._source._readers[self]
        self._source = self._to_copy = None

    def _grow(self, size: int) -> bool:
        assert self._request is not None
        before, self.held = self.held, size
        _active[self] = None
        blocked = _cannot_finish()
        if blocked and self not in blocked:
            # Those that already wait for a stuck request's memory lose nothing.
            self.held = before
            blocked -= _cannot_finish()
            self.held = size
        if not blocked:
            return True
        self.held, self._request.waits_for_memory = before, True
        if not before:
            del _active[self]
        return False

    def _remaining(self) -> int | None:
        """None for one whose request was stopped, and may be stuck for good."""
        assert self._request is not None
        if self._request.stopped_by is not None:
            return None
        return max(0, self._bytes(self._length) - self.held)


def _common_length(ours: np.ndarray, theirs: np.ndarray) -> int:
    count = min(len(ours), len(theirs))
    differences = np.flatnonzero(ours[:count] != theirs[:count])
    return int(differences[0]) if len(differences) else count


def _cannot_finish() -> set[KVCache]:
    total = memory.budget().kv_caches
    held = Counter[str]()
    for cache in _active:
        held[cache._tenant] += cache.held
    free = total - held.total()
    left = [(more, each) for each in _active if (more := each._remaining()) is not None]
    left.sort(key=lambda pair: pair[0])
    while left:
        blocked = []
        for more, cache in left:
            if more <= min(free, total * 3 // 4 - held[cache._tenant]):
                free += cache.held
                held[cache._tenant] -= cache.held
            else:
                blocked.append((more, cache))
        if len(blocked) == len(left):
            break
        left = blocked
    return {cache for _, cache in left}


def _evict(at_least: int = 0) -> None:
    held = sum(each.held for each in (*_active, *_prefixes))
    excess = max(at_least, held - memory.budget().kv_caches)
    while _prefixes and (excess > 0 or len(_prefixes) > MOST_PREFIXES):
        evicted = max(_prefixes, key=lambda each: each._is_spare)  # the first of its kind
        del _prefixes[evicted]
        excess -= evicted.held
