"""Calls on a few operators, while other interpreters change their tables for the same ones.

A writer predicts each of its own results from its own registrations, as if it were alone.
"""

import pyinterp
from pyinterp.library import Library, fallthrough_kernel
from scenarios.signing import BASE, ONE, Checker, neg, numbers, signature, signed

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from scenarios.driver import Run, Step, Tenant
    from scenarios.signing import Tally

# An operator with a CPU kernel, a composite that calls it, and one that each writer defines.
NEG, COMPOSITE, PRIVATE, FALLBACK = "aten::neg", "aten::negative", "stress::private", "_::"
IMPLICIT, EXPLICIT = "CompositeImplicitAutograd", "CompositeExplicitAutograd"
CPU_KEYS = ("CPU", "OverrideCPU", "Override")
UPPER_KEYS = ("AutogradCPU", "Autograd", "ADInplaceOrView")
KEYS = (*CPU_KEYS, *UPPER_KEYS, IMPLICIT, EXPLICIT)
FALLTHROUGH, CALLS_NEG, MISSING = "fallthrough", "calls neg", "no kernel"

# The operator, the key, and what the kernel does.
type Entry = tuple[str, str, float | str]
BUILT_IN: list[Entry] = [(NEG, "CPU", BASE), (COMPOSITE, IMPLICIT, CALLS_NEG)]
negative = pyinterp.ops.aten.negative.default


def predict(entries: list[Entry], op: str) -> float | str:
    """The precedence rules, written again without the dispatcher. `entries` is oldest first."""

    def newest(name: str, *keys: str) -> float | str | None:
        found = [does for on, key, does in entries if on == name and key in keys]
        return found[-1] if found else None

    backend = newest(op, *CPU_KEYS) or newest(op, EXPLICIT)
    implicit = newest(op, IMPLICIT)
    for does in (
        newest(op, "AutogradCPU")
        or (None if backend else implicit)
        or newest(op, "Autograd")
        or newest(FALLBACK, "AutogradCPU", "Autograd"),
        newest(op, "ADInplaceOrView") or newest(FALLBACK, "ADInplaceOrView"),
        backend or implicit,
    ):
        if does and does != FALLTHROUGH:
            return predict(entries, NEG) if does == CALLS_NEG else does
    return MISSING


def _returning(result: pyinterp.Tensor) -> Callable[..., Any]:
    return lambda *args: result


def write(owner: int, seed: int) -> Tally:
    """Make and remove a few registrations in any order, and check every table on the way."""
    check, rng = Checker(), numbers(seed)
    # Made first, since a fallback would answer the operators that make them.
    results = [signed(signature(owner, next(rng))) for _ in range(8)]
    live: list[tuple[Entry, Library]] = []
    definition: Library | None = None

    def verify() -> None:
        entries = BUILT_IN + [entry for entry, _ in live]
        check.repeat(neg, predict(entries, NEG), 20)
        check.repeat(negative, predict(entries, COMPOSITE), 20)
        if definition is None:
            check.raises(AttributeError, "private", getattr, pyinterp.ops.stress, "private")
        elif (expected := predict(entries, PRIVATE)) == MISSING:
            check.raises(NotImplementedError, PRIVATE, pyinterp.ops.stress.private, ONE)
        else:
            check.repeat(pyinterp.ops.stress.private, expected, 20)

    for result in results:
        # Fallbacks are rare, as each one rebuilds every operator's table.
        op = FALLBACK if next(rng) % 200 == 0 else (NEG, COMPOSITE, PRIVATE)[next(rng) % 3]
        keys = UPPER_KEYS if op == FALLBACK else KEYS
        key = keys[next(rng) % len(keys)]
        skips = key in UPPER_KEYS and next(rng) % 3 == 0
        kernel = fallthrough_kernel if skips else _returning(result)
        library = Library(op.partition("::")[0], "IMPL")
        if op == FALLBACK:
            library.fallback(kernel, key)
        else:
            library.impl(op, kernel, key, allow_override=True)
        live.append(((op, key, FALLTHROUGH if skips else result.tolist()), library))
        if next(rng) % 3 == 0:
            if definition:
                definition._destroy()
                definition = None
            else:
                # Every writer gives the one name a different schema.
                definition = Library("stress", "FRAGMENT")
                definition.define(f"private(Tensor x, int of_{owner}={owner}) -> Tensor")
        verify()
        while live and (next(rng) % 2 == 0 or result is results[-1]):
            live.pop(next(rng) % len(live))[1]._destroy()
            verify()
    if definition:
        definition._destroy()
    return check.tally()


def stand_by() -> Tally:
    check = Checker()
    check.repeat(neg, BASE, 10_000)
    check.repeat(negative, BASE, 5_000)
    check.raises(AttributeError, "private", getattr, pyinterp.ops.stress, "private")
    check.equal("a bystander's registrations", pyinterp.registrations(), [])
    return check.tally()


def start(run: Run, interpreters: int) -> None:
    import time

    def writer(tenant: Tenant) -> Step:
        call = tenant.interpreter.call
        return lambda rng, check: check.add(call(write, tenant.owner, rng.getrandbits(64)))

    def bystander(tenant: Tenant) -> Step:
        return lambda rng, check: check.add(tenant.interpreter.call(stand_by))

    def change_base(rng: object, check: Checker) -> None:
        # It changes no CPU result, but replaces the base's table and every writer's.
        with Library("aten", "IMPL", scope="process") as library:
            for op in (NEG, COMPOSITE):
                library.impl(op, fallthrough_kernel, "AutogradMeta")
        time.sleep(0.001)

    for index, tenant in enumerate(run.tenants(interpreters, signing=False)):
        if index % 2:
            run.spawn(bystander(tenant), bulk=True)
        else:
            run.spawn(writer(tenant))
    run.spawn(change_base)
