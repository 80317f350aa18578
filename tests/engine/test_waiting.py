"""A request that waits is started when there is room, as it was when it was submitted."""

import math
import threading
from collections import deque
from concurrent.futures import ThreadPoolExecutor

from .helpers import bits, finished, generate, prompt


def test_two_requests_that_join_an_idle_queue_at_one_moment_both_run(start, llama):
    both = threading.Barrier(2)

    class Simultaneous(deque):
        def append(self, request):
            super().append(request)
            both.wait()

    tenant = start(llama, concurrency=1, timeout=20)
    expected = finished(tenant, prompt(5)).bits
    tenant._replicas.queue._waiting = Simultaneous()
    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(lambda _: finished(tenant, prompt(5)).bits, "ab")) == [expected] * 2


def test_requests_do_not_wait_for_the_one_that_finds_their_tenant_pure(start, llama, gate):
    tenant = start(llama, "pyinterp.after('aten::mm', lambda y, *_: y)", timeout=20)
    tenant.interpreter.exec("import pyinterp; pyinterp.current_tenant().declare(pure=True)")
    [first] = tenant._admit_group(math.inf, 1)
    joined = threading.Event()
    first.start(
        lambda request: request.call("builtins:exec", gate.code, {}), lambda _: joined.wait()
    )
    others = [generate(tenant, prompt(5)) for _ in range(3)]
    joined.set()
    assert [len(bits(each)) for each in others] == [4] * 3 and not first.done()


def test_a_request_keeps_the_biases_that_it_was_given(start, llama, gate):
    tenant = start(llama, concurrency=1)
    tenant._submit(lambda request: request.call("builtins:exec", gate.code, {}))
    biases, generations = {}, []
    for token in (3, 4):
        biases[token] = 1000.0 * token
        generations.append(generate(tenant, prompt(5), 1, logit_bias=biases))
    gate.open()
    assert [next(each).token for each in generations] == [3, 4]
