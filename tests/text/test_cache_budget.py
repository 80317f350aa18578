"""How tenants share the memory for caches."""

import threading

import pytest

from pyinterp.text.cache_budget import CacheBudget


class Claim:
    """A request on a thread of its own. Once this is made, it has its room or waits for it."""

    def __init__(self, budget, tenant, size):
        self._placed, self._ended = threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._run, args=(budget, tenant, size))
        self._thread.start()
        self._placed.wait()

    def _run(self, budget, tenant, size):
        try:
            with budget.reserve(tenant, size, self._check):
                self._placed.set()
                self._ended.wait()
        except InterruptedError:
            pass

    def _check(self):
        self._placed.set()
        if self._ended.is_set():
            raise InterruptedError

    def end(self):
        self._ended.set()
        self._thread.join()


@pytest.fixture
def budget():
    return CacheBudget(100)


@pytest.fixture
def claim(budget):
    claims = []

    def claim(tenant, size):
        claims.append(Claim(budget, tenant, size))
        return claims[-1]

    yield claim
    for each in claims:
        each.end()
    assert budget.reserved == 0


def test_one_tenants_requests_leave_room_for_another_tenant(budget, claim):
    for _ in range(3):
        claim("greedy", 40)
    assert budget.reserved == 40
    claim("other", 50)
    assert budget.reserved == 90


def test_tenants_take_turns(budget, claim):
    claim("steady", 50)
    first, second, _ = [claim("busy", size) for size in (41, 42, 43)]
    late = claim("late", 44)
    for ending, next_size in [(first, 42), (second, 44), (late, 43)]:
        ending.end()
        assert budget.reserved == 50 + next_size


def test_small_requests_pass_a_large_one_but_leave_room_for_it(budget, claim):
    first, second = claim("a", 30), claim("b", 30)
    claim("large", 50)
    claim("c", 30)
    assert budget.reserved == 90
    first.end()
    claim("d", 25)
    assert budget.reserved == 60
    second.end()
    assert budget.reserved == 30 + 50


def test_a_request_that_leaves_the_line_lets_the_next_one_start(budget, claim):
    claim("a", 30)
    large = claim("a", 50)
    claim("a", 10)
    assert budget.reserved == 30
    large.end()
    assert budget.reserved == 40
