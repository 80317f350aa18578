"""Finds the module in which a wrong answer begins."""

import time
from collections.abc import Callable, Generator
from contextlib import closing
from dataclasses import replace
from functools import partial
from itertools import cycle, takewhile
from typing import Any

from pyinterp._engine.request import Body, Request, Work
from pyinterp._stress import inside
from pyinterp._stress.cases import Case
from pyinterp._stress.inside import Trace
from pyinterp._stress.subject import Record, Subject
from pyinterp._tenants.tenant import Tenant

TRACING_SECONDS = 20


def first_module(subject: Subject, case: Case, cached_tokens: int) -> str:
    """Trace the request alone and cold, and then among others until it goes wrong again."""
    with subject.new_tenant() as cold:
        right: Trace = subject.result(subject.send(case, cold, wrap=_traced), case)
    end = time.monotonic() + TRACING_SECONDS
    with closing(_traces_among_others(subject, case, cached_tokens > 0)) as traces:
        for turn, trace in enumerate(traces):
            for span, digest in right.items():
                if trace.get(span, digest) != digest:
                    (start, stop), path, _ = span
                    module = path or "the model's own code"
                    step = f", in the step for positions {start} to {stop - 1}" if stop else ""
                    is_warm = next(iter(right)) not in trace
                    cache = " The cause may lie in the KV cache that it reused." if is_warm else ""
                    return f"The first module that differs is {module}{step}.{cache}"
            if turn and time.monotonic() > end:
                break
    return "No module differed when the request was traced."


def _traces_among_others(subject: Subject, case: Case, was_reused: bool) -> Generator[Trace]:
    """In turn after another request, and at the same time as one, if the tenant allows that."""

    def start(case: Case, salt: str, tenant: Tenant | None = None) -> Callable[[], Trace]:
        # A trace takes no fused path, so it must not reuse the KV cache of a request that did.
        salted = replace(case, options={**case.options, "cache_salt": salt})
        request = subject.send(salted if case.prompt else case, tenant, wrap=_traced)
        return partial(subject.result, request, case)

    def common_length(other: Record) -> int:
        pairs = zip([*other.case.prompt, *other.answer.tokens], case.prompt, strict=False)
        return len(list(takewhile(lambda pair: pair[0] == pair[1], pairs)))

    assert subject.tenant is not None
    replicas = subject.tenant._replicas
    others = [each for each in subject.records if each.case is not case] or subject.records
    others = sorted(others, key=common_length, reverse=was_reused)
    is_concurrent = replicas.queue.slots > replicas.settings.replicas
    # In a batch, a traced request would not make way for another before its step ends.
    with subject.new_tenant(share=False, replicas=1, concurrency=2) as threaded:
        # Two requests overlap in another way each time, so one round may miss their race.
        for turn, other in enumerate(cycle(others) if is_concurrent else others):
            start(other.case, f"after {turn}")()
            yield start(case, f"after {turn}")()
            if is_concurrent:
                other_trace = start(other.case, f"beside {turn}", threaded)
                yield start(case, f"among {turn}", threaded)()
                other_trace()


def _traced(work: Body) -> Body:
    def traced(request: Request) -> Work[Any]:
        request.call(inside.start_trace, request.id)
        yield from work(request)
        yield None
        return request.call(inside.take_trace, request.id)

    return traced
