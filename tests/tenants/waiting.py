"""Meeting what a tenant's own threads do."""

import time

from serve.server import wait_until

from pyinterp._errors import TimedOut


def time_out(tenant, job):
    """Brings the deadline of a job forward to now."""
    job.deadline = time.monotonic()
    tenant._replicas.queue._expire_at(job.deadline)
    assert isinstance(job.exception(), TimedOut)


def replace_interpreter(tenant):
    """By the time-out of a request that never ends."""
    old = tenant.interpreter
    job = tenant._submit(lambda request: request.call("builtins:exec", "while True: pass", {}))
    wait_until(lambda: job.busy_since)
    time_out(tenant, job)
    wait_until(lambda: tenant.interpreter is not old)
