"""The checks of one tenant while nothing else runs: its answers, idle handlers, and leaks."""

import sysconfig
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise
from typing import Any

from pyinterp._stress import inside
from pyinterp._stress.cases import Case, before_a_chunk_ends, continued, with_params
from pyinterp._stress.driver import resident_mb
from pyinterp._stress.subject import Fault, Raised, Record, Subject
from pyinterp._stress.watchdog import NOISE_MB
from pyinterp._tenants.records import RegistrationRecord, never_fired

LEAK_ROUNDS = 4
REQUESTS_IN_A_ROUND = 2
NOISE_BYTES = 64  # in a round, of what Python's objects take


def record_answers(
    subject: Subject,
    cases: Sequence[Case],
    params: Sequence[Mapping[str, Any]],
    on_progress: Callable[[], object],
) -> None:
    """Each request gets a new tenant, so no global and no KV cache has seen another."""
    calls = Counter[RegistrationRecord]()

    def record(case: Case) -> None:
        with subject.new_tenant() as tenant:
            start = time.monotonic()
            try:
                answer = subject.result(subject.send(case, tenant), case)
                subject.records.append(Record(case, answer, time.monotonic() - start))
            except Raised:
                if not case.is_guess:
                    raise
            for each in tenant.registrations():
                calls[each._replace(calls=0)] += each.calls
        on_progress()

    subject.reload()
    first = cases[0]
    for case in [*cases, *with_params(first, subject.request_params, params)]:
        record(case)
    if first.prompt:
        record(start := before_a_chunk_ends(first))
        record(continued(start, subject.records[-1].answer))
    if idle := [each for each, count in calls.items() if never_fired(each._replace(calls=count))]:
        what = "a module" if idle[0].kind == "module" else idle[0].op
        raise Fault(
            f"has a handler that never fired in {len(subject.records)} requests: that of {what}, "
            f"at {idle[0].site}. `pyinterp inspect --modules` lists what the model runs."
        )


def check_in_turn(subject: Subject, on_answer: Callable[[], object]) -> None:
    """Send one tenant every request, and then the same few in rounds, in which nothing may grow."""

    def ask(records: Sequence[Record]) -> None:
        for each in records:
            each.check(subject.result(subject.send(each.case), each.case))
            on_answer()

    assert subject.tenant is not None
    ask(subject.records)
    few = (subject.records * REQUESTS_IN_A_ROUND)[-REQUESTS_IN_A_ROUND:]
    objects, resident = [], []
    for _ in range(LEAK_ROUNDS + 1):
        ask(few)
        # Requests that come one at a time all go to the first replica, as this one does.
        objects.append(Counter(subject.tenant._do(lambda each: each.call(inside.bytes_by_type))))
        resident.append(resident_mb())

    requests = LEAK_ROUNDS * REQUESTS_IN_A_ROUND
    if all(new.total() - old.total() > NOISE_BYTES for old, new in pairwise(objects)):
        grown = objects[-1] - objects[1]  # The first census itself imports modules.
        requests -= REQUESTS_IN_A_ROUND
        raise Fault(
            f"leaks: its objects grew by {grown.total() // requests:,} bytes a request over "
            f"{requests} repeated requests, most of all those of type {grown.most_common()[0][0]}."
        )
    if sysconfig.get_config_var("Py_GIL_DISABLED"):
        return  # There each thread that first enters the tenant takes megabytes for its own heap.
    if all(new - old > NOISE_MB / LEAK_ROUNDS for old, new in pairwise(resident)):
        raise Fault(
            f"leaks outside Python's objects: the process grew by "
            f"{(resident[-1] - resident[0]) / requests:.1f} MB a request over {requests} repeated "
            "requests."
        )
