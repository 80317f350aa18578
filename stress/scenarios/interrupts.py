"""Interrupts and signals, at random moments of every `with` block and lifecycle call.

Afterwards the next call must have the bits of a fresh tenant's, and nothing may be left behind.
"""

import gc
import itertools
import random
import signal
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from pathlib import Path
from typing import Any

import pyinterp
from pyinterp import Interpreter, InterpreterPool, Interrupted, Tenant, _host
from scenarios import blocks
from scenarios.driver import Run, Step
from scenarios.signing import Checker

DEMO = Path(pyinterp.__file__).with_name("demo")
TOKENS = pyinterp.tensor([[1, 2, 3]]).freeze()
NAME = "signalled"
# An interrupt that lands in a finaliser is lost, and CPython would say so.
QUICK_TO_INTERRUPT = "import sys; sys.setswitchinterval(1e-4); sys.unraisablehook = id"


class Signal(BaseException):
    """Like KeyboardInterrupt, which would cut each `with` block's wait for its interpreter."""


def signal_during(action: Callable[[], object], delay: float) -> None:
    """Run `action` on the main thread, with a handler that raises after `delay` seconds."""
    armed = True

    def handler(*_: object) -> None:
        if armed:
            raise Signal

    signal.signal(signal.SIGALRM, handler)
    with suppress(Signal):
        try:
            # Again and again, since one that lands in a finaliser is lost. The rest land in the
            # handling of the first.
            signal.setitimer(signal.ITIMER_REAL, delay, 0.05)
            action()
        finally:
            armed = False
    signal.setitimer(signal.ITIMER_REAL, 0)


def ignore_lost_signals() -> None:
    usual = sys.unraisablehook
    sys.unraisablehook = lambda lost: None if lost.exc_type is Signal else usual(lost)


def any_delay(rng: random.Random, longest: float) -> float:
    """As likely to be in the first microseconds of a call as in its long wait."""
    shortest = 1e-6
    return float(shortest * (longest / shortest) ** rng.random())


def wait_for(done: Future[Any] | Callable[[], object]) -> None:
    # With no limit, so that what never comes is a hang, with the stack of every thread.
    while not (done.done() if isinstance(done, Future) else done()):
        time.sleep(0.002)


def made_here() -> set[str]:
    """The live interpreters and threads of this scenario. A pool's are named by number."""
    names = _host.live_interpreters() + [each.name for each in threading.enumerate()]
    return {each for each in names if NAME in each or each.removeprefix("pyinterp-pool-").isdigit()}


class Lifecycles:
    """The main thread's calls. Each gets a signal, and then what it leaves is checked."""

    def __init__(self, run: Run, fresh: dict[str, object]) -> None:
        self.fresh = fresh
        self.model = pyinterp.load_model(DEMO / "model.py")
        self.interpreter = run.cleanup.enter_context(Interpreter("lasting"))
        self.interpreter.exec(QUICK_TO_INTERRUPT)
        self.pool = run.cleanup.enter_context(InterpreterPool(1))
        self.tenant = run.cleanup.enter_context(self.new_tenant("lasting"))
        self.logits = self.tenant.run(input_ids=TOKENS)["logits"].tolist()
        self.lasting = made_here()

    def new_tenant(self, name: str = NAME) -> Tenant:
        return Tenant(self.model, name, file=DEMO / "tanh_gelu.py")

    def lasting_ones(self, rng: random.Random, check: Checker) -> None:
        names = rng.choices(list(blocks.BLOCKS), k=2)
        actions = [
            lambda: self.interpreter.call(blocks.use_for_ever, *names),
            lambda: self.interpreter.call(blocks.use, *names),
            lambda: self.interpreter.submit(blocks.use, *names).result(),
            lambda: self.pool.submit(blocks.use, *names).result(),
            lambda: self.tenant.run(input_ids=TOKENS),
            lambda: self.tenant.submit(input_ids=TOKENS).result(),
        ]
        for action in actions:
            signal_during(action, any_delay(rng, 0.003))
        # A signal ends only the wait for a submitted call, which goes on with its overrides.
        self.interpreter.submit(int).result()
        check.equal("a call", self.interpreter.call(blocks.observe), self.fresh)
        check.equal("a submit", self.interpreter.submit(blocks.observe).result(), self.fresh)
        check.equal("a pool", self.pool.submit(blocks.observe).result(), self.fresh)
        check.equal("a tenant", self.tenant.run(input_ids=TOKENS)["logits"].tolist(), self.logits)

    def creating(self, rng: random.Random, check: Checker) -> None:
        """Whatever was being made must close by itself, since nobody has it."""
        make = self.any_maker(rng)

        def use_and_drop() -> None:
            with make() as made:
                if isinstance(made, Tenant):
                    made.run(input_ids=TOKENS)
                else:
                    made.submit(int).result()

        signal_during(use_and_drop, rng.choice([any_delay(rng, 0.1), rng.random() / 5 + 1e-6]))
        self.check_all_gone(check)

    def new_pool(self) -> InterpreterPool:
        return InterpreterPool(1, "builtins:exec", [QUICK_TO_INTERRUPT, {}])

    def any_maker(self, rng: random.Random) -> Callable[[], Any]:
        makers: list[Callable[[], Any]] = [
            lambda: Interpreter(NAME),
            self.new_tenant,
            self.new_pool,
        ]
        return rng.choice(makers)

    def closing(self, rng: random.Random, check: Checker) -> None:
        """A close that a signal cut short can be repeated, and every future still ends."""
        made = self.any_maker(rng)()
        if isinstance(made, Tenant):
            futures = [made.submit(input_ids=TOKENS) for _ in range(3)]
        else:
            futures = [made.submit("time:sleep", 0.001) for _ in range(3)]

        def leave_block() -> None:
            with made:
                pass

        signal_during(rng.choice([made.close, leave_block]), any_delay(rng, 0.02))
        made.close()
        for future in futures:
            wait_for(future)
        self.check_all_gone(check)

    def check_all_gone(self, check: Checker) -> None:
        def gone() -> bool:
            return made_here() <= self.lasting

        if not gone():
            gc.collect()
        wait_for(gone)
        check.checked += 1


def start(run: Run, interpreters: int) -> None:
    def interrupt_blocks(interpreter: Interpreter) -> Step:
        def step(rng: random.Random, check: Checker) -> None:
            names, begun = (next(outer), rng.choice(list(blocks.BLOCKS))), pyinterp.zeros(1)
            running = interpreter.submit(blocks.use_for_ever, *names, begun)
            wait_for(begun.item)
            while not running.done():
                interpreter.interrupt()
                with suppress(TimeoutError):
                    running.exception(0.05)
            check.raises(Interrupted, "interrupted", running.result)
            after = interpreter.submit(blocks.observe).result()
            check.equal(f"after an interrupt in {names}", after, fresh)

        outer = itertools.cycle(blocks.BLOCKS)
        return step

    def signal_blocks(rng: random.Random, check: Checker) -> None:
        before = blocks.observe()
        for outer in blocks.BLOCKS:
            names = outer, rng.choice(list(blocks.BLOCKS))
            signal_during(lambda: blocks.use_for_ever(*names), any_delay(rng, 0.001))  # noqa: B023
            check.equal(f"after a signal in {names}", blocks.observe(), before)

    def on_main_thread(rng: random.Random, check: Checker) -> None:
        signal_blocks(rng, check)
        lifecycles.lasting_ones(rng, check)
        next(cycles)(rng, check)

    ignore_lost_signals()
    with Interpreter() as untouched:
        fresh = untouched.call(blocks.observe)
    for name in blocks.BLOCKS:
        blocks.use(name, name)  # A signal inside an import is CPython's affair.
    for tenant in run.tenants(max(interpreters // 2, 1), signing=False):
        tenant.interpreter.exec(QUICK_TO_INTERRUPT)
        run.spawn(interrupt_blocks(tenant.interpreter), least=len(blocks.BLOCKS))
    lifecycles = Lifecycles(run, fresh)
    cycles = itertools.cycle([lifecycles.creating, lifecycles.closing])
    run.spawn(on_main_thread, cycling=True, least=2, on_main_thread=True)
