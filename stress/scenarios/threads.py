"""Many threads in each interpreter, and handlers that are removed while they run."""

import threading
import time

import pyinterp
from pyinterp import Tensor
from pyinterp.library import Library
from scenarios.signing import BASE, ONE, Checker, neg, numbers, serial_of, signature, signed

TYPE_CHECKING = False
if TYPE_CHECKING:
    from scenarios.driver import Run, Step, Tenant
    from scenarios.signing import Tally

# Large enough that its kernels release the GIL.
LARGE = pyinterp.ones(1 << 16, dtype=pyinterp.float64)


class Versions:
    """One thread counts up while the rest call. Odd versions have a handler on the probe.

    A call may see any version from the last that was done when it began to the last that was begun
    when it ended, and no other.
    """

    begun = done = 0

    @classmethod
    def allows(cls, first: int, got: float, owner: int) -> bool:
        if got == BASE:
            return first % 2 == 0 or cls.begun > first or _declines(first)
        version = serial_of(got, owner)
        return version is not None and first <= version <= cls.begun


def _declines(version: int) -> bool:
    return version % 4 == 3


def _handler_for(owner: int, version: int) -> Library:
    result = signed(signature(owner, version))

    def kernel(x: Tensor) -> object:
        # Either way the GIL is released, so that the removal finds a thread in here.
        if version % 8 < 4:
            time.sleep(0)
        else:
            pyinterp.ops.aten.abs(LARGE)
        return NotImplemented if _declines(version) else result

    library = Library("aten", "IMPL")
    library.impl("neg", kernel, "OverrideCPU")
    return library


def flip(owner: int) -> None:
    for _ in range(10):
        Versions.begun += 1
        with _handler_for(owner, Versions.begun):
            Versions.done += 1
            time.sleep(0.0002)
            Versions.begun += 1
        Versions.done += 1
        time.sleep(0)


def call(owner: int, seed: int, check: Checker) -> None:
    rng = numbers(seed)
    for _ in range(100):
        x = LARGE if next(rng) % 20 == 0 else ONE
        op = neg if next(rng) % 2 else pyinterp.ops.aten.negative
        first = Versions.done
        result = op(x)
        got = (result[-1] if result.ndim else result).tolist()
        check.checked += 1
        if not Versions.allows(first, got, owner):
            check.fail(str(op), got, f"a version from {first} to {Versions.begun}")


def remove_self(owner: int, seed: int, name: str, check: Checker) -> None:
    """A handler removes itself, then its operator's whole library, and must still finish."""
    under, over = signed(signature(owner, seed)), signature(owner, seed + 1)
    library = Library("stress_threads", "FRAGMENT")
    library.define(f"{name}(Tensor x) -> Tensor")
    op = getattr(pyinterp.ops.stress_threads, name)

    def last_call(x: Tensor) -> Tensor:
        library._destroy()
        return under

    library.impl(name, lambda x: under, "CPU")

    @pyinterp.override(op)
    def once(base: pyinterp.OpOverload, x: Tensor) -> Tensor:
        once.remove()
        check.equal("base after removal", base(x).tolist(), under.tolist())
        return signed(over)

    check.repeat(op, over, 1)
    check.repeat(op, under.tolist(), 1)
    library.impl(name, last_call, "OverrideCPU")
    check.repeat(op, under.tolist(), 1)
    check.raises(RuntimeError, name, op, ONE)


def visit(owner: int, seed: int, role: int) -> Tally:
    """Odd roles work on the thread that came in, and even ones on a thread of the tenant's own."""
    check = Checker()

    def work() -> None:
        call(owner, seed, check)
        remove_self(owner, seed, f"once_{role}", check)

    if role % 2:
        work()
    else:
        thread = threading.Thread(target=work)
        thread.start()
        thread.join()
    return check.tally()


def race(owner: int, seed: int) -> Tally:
    """Both sides at once, for the C++ host, whose sessions let one thread in at a time."""
    flipper = threading.Thread(target=flip, args=[owner])
    flipper.start()
    try:
        return visit(owner, seed, seed % 2)
    finally:
        flipper.join()


def start(run: Run, interpreters: int) -> None:
    def caller(tenant: Tenant, role: int) -> Step:
        enter = tenant.interpreter.call
        return lambda rng, check: check.add(enter(visit, tenant.owner, rng.getrandbits(29), role))

    def flipper(tenant: Tenant) -> Step:
        return lambda rng, check: tenant.interpreter.call(flip, tenant.owner)

    for tenant in run.tenants(interpreters, signing=False):
        run.spawn(flipper(tenant))
        for role in range(run.settings.threads):
            run.spawn(caller(tenant, role))
