"""Finds the module in which a wrong answer begins."""

import time
from collections.abc import Generator
from contextlib import closing
from typing import Any

from pyinterp._engine.request import Body, Request, Work
from pyinterp._stress import inside
from pyinterp._stress.cases import Case
from pyinterp._stress.inside import Trace
from pyinterp._stress.subject import Subject

TRACING_SECONDS = 20


def first_module(subject: Subject, case: Case) -> str:
    """Trace the request alone and cold, and then among others until it goes wrong again."""
    with subject.new_tenant() as cold:
        right: Trace = subject.result(subject.send(case, cold, wrap=_traced), case)
    end = time.monotonic() + TRACING_SECONDS
    with closing(_traces_in_company(subject, case)) as traces:
        for trace in traces:
            for span, digest in right.items():
                if trace.get(span, digest) != digest:
                    (start, stop), path, _ = span
                    module = path or "the model's own code"
                    step = f", in the step for positions {start} to {stop - 1}" if stop else ""
                    return f"The first module that differs is {module}{step}."
            if time.monotonic() > end:
                break
    return "No module differed when the request was traced."


def _traces_in_company(subject: Subject, case: Case) -> Generator[Trace]:
    """In turn after another request, and at the same time as one, if the tenant allows that."""
    assert subject.tenant is not None
    queue = subject.tenant._replicas.queue
    is_concurrent = queue.slots > subject.tenant._replicas.settings.replicas
    others = [each.case for each in subject.records]
    # Requests with another prompt first, as the likeliest to leave other values behind.
    others.sort(key=lambda other: other is case or other.prompt[:1] == case.prompt[:1])
    # In a batch, a traced request would not make way for another before its step ends.
    with subject.new_tenant(share=False, replicas=1, concurrency=2) as threaded:
        for other in others:
            yield subject.result(subject.send(case, wrap=_traced), case)
            if is_concurrent:
                other_request = subject.send(other, threaded, wrap=_traced)
                yield subject.result(subject.send(case, threaded, wrap=_traced), case)
                subject.result(other_request, other)
            subject.result(subject.send(other), other)


def _traced(work: Body) -> Body:
    def traced(request: Request) -> Work[Any]:
        request.call(inside.start_trace, request.id)
        yield from work(request)
        yield None
        return request.call(inside.take_trace, request.id)

    return traced
