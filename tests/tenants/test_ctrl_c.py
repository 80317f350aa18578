"""Ctrl-C at each bytecode that the caller runs in a tenant's life loses nothing."""

import gc
import itertools
import sys
import traceback
from concurrent import interpreters
from pathlib import Path

import pytest
from serve.server import wait_until

import pyinterp
from pyinterp._tenants import tenant as tenant_module

X = pyinterp.tensor(1)
LIFECYCLE = {
    str(Path(tenant_module.__file__).parents[1] / f"{name}.py")
    for name in """_tenants/tenant _tenants/requests _tenants/replica_set _engine/queue
    _engine/request _engine/executor""".split()
}
# They only check arguments and build plain data.
PURE = "ReplicaSet.__init__ Queue.__init__ _keyword_steps _integer _seconds check_name is_name"
PURE = PURE.split()


def interrupted_at(count, action):
    """Whether `action` lasted long enough to get a KeyboardInterrupt at that bytecode."""
    numbers = itertools.count()

    def trace(frame, event, _):
        code = frame.f_code
        if code.co_filename not in LIFECYCLE or code.co_qualname in PURE:
            return None
        frame.f_trace_opcodes = True
        # Python discards an exception in __del__, and prints it.
        if event == "opcode" and not in_finalizer(frame) and next(numbers) == count:
            raise KeyboardInterrupt
        return trace

    sys.settrace(trace)
    try:
        action()
    except KeyboardInterrupt:
        return True
    finally:
        sys.settrace(None)
    return False


def in_finalizer(frame):
    return any(each.f_code.co_name == "__del__" for each, _ in traceback.walk_stack(frame))


def test_set_up_and_close_leave_no_interpreter():
    before = len(interpreters.list_all())

    def live():
        tenant = pyinterp.Tenant(None, "short-lived")
        tenant.close()

    count = 0
    while interrupted_at(count, live):
        count += 1
    assert count > 100
    gc.collect()
    wait_until(lambda: len(interpreters.list_all()) == before)


@pytest.mark.parametrize("method", ["run", "submit"])
def test_a_request_never_stays_in_the_queue(start, method):
    tenant = start(queue_size=0)

    def is_free():
        return not tenant._replicas.queue._admitted

    count = 0
    while interrupted_at(count, lambda: getattr(tenant, method)(x=X)):
        count += 1
        wait_until(is_free)
        assert tenant.run(x=X)["output"].item() == -1
    assert count > 100
