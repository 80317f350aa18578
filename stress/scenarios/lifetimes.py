"""Interpreters that are created and closed under load, and threads that outlive them or do not.

CPython reuses the addresses of interpreters, and the system those of threads.
"""

import random
import sys
import threading
from collections.abc import Callable
from concurrent import interpreters as stdlib

import pyinterp
from scenarios.driver import Run, Step, Tenant
from scenarios.signing import BASE, Checker, probe, sign_probe, signature


def on_new_thread(function: Callable[[], object], check: Checker) -> None:
    def guarded() -> None:
        try:
            function()
        except Exception as error:
            check.fail("a short-lived thread", error, "no exception")

    thread = threading.Thread(target=guarded)
    thread.start()
    thread.join()


def new_stdlib_interpreter() -> stdlib.Interpreter:
    interpreter = stdlib.create()
    interpreter.exec(f"import sys; sys.path[:] = {sys.path!r}; import scenarios.signing")
    return interpreter


class Slots:
    """Tenants that are replaced all the time, whoever is calling them."""

    def __init__(self, run: Run, count: int) -> None:
        self.run = run
        self.tenants = [run.new_tenant() for _ in range(count)]
        self.retired: set[int] = set()
        run.cleanup.callback(lambda: [tenant.close() for tenant in self.tenants])

    def allowing_close(self, tenant: Tenant, check: Checker, work: Callable[[], object]) -> None:
        try:
            work()
        except pyinterp.InterpreterError as error:
            if tenant.owner not in self.retired:
                check.fail("a call on an open interpreter", error, signature(tenant.owner))

    def call(self, rng: random.Random, check: Checker) -> None:
        tenant = rng.choice(self.tenants)
        self.allowing_close(tenant, check, lambda: tenant.probe(check, rng.choice([1, 50, 5000])))

    def call_briefly(self, rng: random.Random, check: Checker) -> None:
        on_new_thread(lambda: self.call(rng, check), check)

    def replace(self, slot: int) -> Step:
        def step(rng: random.Random, check: Checker) -> None:
            new = self.run.new_tenant(signing=False)
            check.add(new.interpreter.call(probe, BASE, 10))
            new.interpreter.call(sign_probe, new.owner)
            old, self.tenants[slot] = self.tenants[slot], new
            futures = [
                old.interpreter.submit(probe, signature(old.owner), 1000)
                for _ in range(rng.randrange(4))
            ]
            self.retired.add(old.owner)
            second = threading.Thread(target=old.close)
            second.start()
            old.close()
            second.join()
            for future in futures:
                self.allowing_close(old, check, lambda f=future: check.add(f.result()))  # type: ignore[misc]
            check.raises(pyinterp.InterpreterError, "is closed", old.probe, check)

        return step


def start(run: Run, interpreters: int) -> None:
    def cycle_stdlib(rng: random.Random, check: Checker) -> None:
        interpreter, owner = new_stdlib_interpreter(), run.new_owner()
        check.add(interpreter.call(probe, BASE, 100))
        interpreter.call(sign_probe, owner)

        def signs() -> None:
            check.add(interpreter.call(probe, signature(owner), 1000))

        signs()
        on_new_thread(signs, check)
        check.add(probe(main_signature, 10))
        # This thread has used one of ours before, and will use the next.
        slots.call(rng, check)
        if rng.random() < 0.5:
            interpreter.close()
        else:
            on_new_thread(interpreter.close, check)

    # The main interpreter's overrides are as private as any other's.
    main_signature = run.sign_main()
    slots = Slots(run, interpreters)
    for slot in range(interpreters):
        run.spawn(slots.replace(slot), cycling=True)
    run.spawn(cycle_stdlib, cycling=True)
    for index in range(run.settings.threads):
        run.spawn(slots.call_briefly if index % 2 else slots.call)
