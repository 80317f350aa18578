"""Hosted kernels, and calls that nest through several interpreters in both directions."""

import pyinterp
from pyinterp import Tensor
from scenarios.signing import BASE, ONE, neg, signature

TYPE_CHECKING = False
if TYPE_CHECKING:
    import random

    from scenarios.driver import Run
    from scenarios.signing import Checker

FAIL = -1


def hop(route: list[int]) -> list[float]:
    """What the probe gives here, at every later stop of the route, and here again."""
    before = neg(ONE).tolist()
    further = pyinterp.ops.stress_hosted.relay(ONE, route) if route else []
    return [before, *further, neg(ONE).tolist()]


def hop_on_own_thread(route: list[int]) -> list[float]:
    import threading

    seen: list[float] = []
    thread = threading.Thread(target=lambda: seen.extend(hop(route)))
    thread.start()
    thread.join()
    return seen


def hop_under_mode(route: list[int]) -> tuple[list[float], int]:
    """A mode belongs to one (thread, interpreter) pair, so it sees this stop's probes alone."""

    class Counting(pyinterp.TorchDispatchMode):
        probes = 0

        def __torch_dispatch__(self, func, types, args=(), kwargs=None):  # type: ignore[no-untyped-def]
            self.probes += func is neg
            return func(*args, **(kwargs or {}))

    with Counting() as mode:
        return hop(route), mode.probes


def scale(owner: int, overriding: bool) -> float:
    """The hosted kernel doubles, and a tenant's override adds its signature."""
    op = pyinterp.ops.stress_hosted.double
    if not overriding:
        return float(op(ONE).tolist())
    with pyinterp.override(op, lambda base, x: base(x) + signature(owner)):
        return float(op(ONE).tolist())


def start(run: Run, interpreters: int) -> None:
    import numpy

    from scenarios.lifetimes import new_stdlib_interpreter

    def relay(x: Tensor, route: list[int]) -> list[float]:
        if route[0] == FAIL:
            raise LookupError("the end of the route")
        return [neg(x).tolist(), *tenants[route[0]].interpreter.call(hop, route[1:])]

    def double(x: Tensor) -> object:
        return pyinterp.from_dlpack(numpy.asarray(numpy.from_dlpack(x) * 2))

    def expected(first: float, route: list[int]) -> list[float]:
        # Inside the hosted kernel, the main interpreter's own override must not show.
        if not route:
            return [first, first]
        return [first, BASE, *expected(signature(tenants[route[0]].owner), route[1:]), first]

    def any_route(rng: random.Random, stops: list[int]) -> list[int]:
        return rng.choices(stops, k=rng.randrange(6))

    def travel(rng: random.Random, check: Checker) -> None:
        index = rng.choice(everyone)
        call, first = tenants[index].interpreter.call, signature(tenants[index].owner)
        route = any_route(rng, everyone)
        check.equal(f"the route {route}", call(hop, route), expected(first, route))
        check.equal("a tenant's thread", call(hop_on_own_thread, route), expected(first, route))
        check.equal("from the main interpreter", hop(route), expected(main_signature, route))
        check.raises(LookupError, "the end of the route", call, hop, [*route, FAIL])
        route = any_route(rng, [each for each in everyone if each != index])
        check.equal("under a mode", call(hop_under_mode, route), (expected(first, route), 2))

    def travel_from_stdlib(rng: random.Random, check: Checker) -> None:
        route = any_route(rng, everyone)
        check.equal("concurrent.interpreters", foreign.call(hop, route), expected(BASE, route))

    def override_hosted(rng: random.Random, check: Checker) -> None:
        tenant, overriding = rng.choice(tenants), rng.random() < 0.5
        got = tenant.interpreter.call(scale, tenant.owner, overriding)
        check.equal("a hosted kernel", got, 2 + overriding * signature(tenant.owner))

    def restack(rng: random.Random, check: Checker) -> None:
        # Hosted kernels that give the same results come and go under the callers.
        with pyinterp.library.Library("stress_hosted", "IMPL", scope="process") as more:
            more.impl("double", rng.choice([double, lambda x: NotImplemented]), "OverrideCPU")
            more.impl("relay", relay, rng.choice(["OverrideCPU", "ADInplaceOrView"]))
            check.equal("a stacked hosted kernel", scale(0, False), 2)
            rng.choice(tenants).probe(check)

    main_signature = run.sign_main()
    library = pyinterp.library.Library("stress_hosted", "DEF", scope="process")
    run.cleanup.enter_context(library)
    library.define("relay(Tensor x, int[] route) -> float[]")
    library.impl("relay", relay, "CPU")
    library.define("double(Tensor x) -> Tensor")
    library.impl("double", double, "CPU")
    tenants, everyone = run.tenants(interpreters), list(range(interpreters))
    foreign = new_stdlib_interpreter()
    run.cleanup.callback(foreign.close)
    for step in [*[travel] * run.settings.threads, travel_from_stdlib, override_hosted, restack]:
        run.spawn(step)
