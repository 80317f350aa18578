"""Random registrations in several interpreters, each checked against a model of it alone."""

import itertools
from pathlib import Path

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

import pyinterp

NAMES = ["hosted", "private"]
KEYS = [
    "CPU",
    "Meta",
    "AutogradCPU",
    "ADInplaceOrView",
    "TESTING_ONLY_GenericMode",
    "Autograd",
    "CompositeImplicitAutograd",
    "CompositeExplicitAutograd",
    "OverrideCPU",
    "Override",
]
FALLBACK_KEYS = ["CPU", "AutogradCPU", "TESTING_ONLY_GenericMode"]
# A kernel answers with its number, falls through, or declines with NotImplemented.
BEHAVIOURS = ["answer", "answer", "fallthrough", "decline"]


def candidates(entries, name, key):
    """What could run on a key, best first. `entries` is the base's, then the interpreter's own."""

    def on(*keys, op=name):
        return [entry for entry in reversed(entries) if entry["op"] == op and entry["key"] in keys]

    explicit, implicit = on("CompositeExplicitAutograd"), on("CompositeImplicitAutograd")
    if key in ("CPU", "Meta"):
        found = on(key, f"Override{key}", "Override") + explicit + implicit
    elif key.startswith("Autograd"):
        backend = key.removeprefix("Autograd")
        hidden = explicit or on(backend, f"Override{backend}", "Override")
        found = on(key) + ([] if hidden else implicit) + on("Autograd")
    else:
        found = on(key) + (explicit + implicit if key == "Undefined" else [])
    by_default = key.startswith(("Autograd", "ADInplace"))
    return found + on(key, op=None) + [{"does": "fallthrough"}] * by_default


def expected(entries, name, backend, generic):
    if not any(entry["op"] == name and entry["key"] is None for entry in entries):
        return "undefined"
    keys = ["TESTING_ONLY_GenericMode"] * generic + [
        f"Autograd{backend}",
        "ADInplaceOrView",
        backend,
        "Undefined",
    ]
    for key in keys:
        taken = next(
            (each for each in candidates(entries, name, key) if each["does"] != "decline"), None
        )
        if taken is None:
            break
        if taken["does"] == "answer":
            return taken["number"]
    return "missing"


def test_every_interpreter_behaves_as_if_alone(blue, green):
    source = Path(__file__).with_name("state_machine_tenant.py")
    in_main = {}
    exec(source.read_text(), in_main)
    for each in (blue, green):
        each.run_path(source)
    interpreters = {
        "main": lambda function, *args: in_main[function](*args),
        "blue": blue.call,
        "green": green.call,
    }
    numbers = itertools.count()
    owners = st.sampled_from([*interpreters, "base"])

    class Machine(RuleBasedStateMachine):
        def __init__(self):
            super().__init__()
            self.entries = []
            self.add("base", "hosted", None, None)

        def add(self, owner, op, key, does):
            entry = {"owner": owner, "op": op, "key": key, "does": does, "number": next(numbers)}
            interpreters.get(owner, interpreters["main"])("add", entry)
            self.entries.append(entry)

        @rule(owner=st.sampled_from(list(interpreters)))
        def define(self, owner):
            if not any((each["owner"], each["key"]) == (owner, None) for each in self.entries):
                self.add(owner, "private", None, None)

        @rule(
            owner=owners,
            op=st.sampled_from(NAMES),
            key=st.sampled_from(KEYS),
            does=st.sampled_from(BEHAVIOURS),
        )
        def register(self, owner, op, key, does):
            self.add(owner, op, key, does)

        @rule(owner=owners, key=st.sampled_from(FALLBACK_KEYS), does=st.sampled_from(BEHAVIOURS))
        def register_fallback(self, owner, key, does):
            self.add(owner, None, key, does)

        @precondition(lambda self: len(self.entries) > 1)
        @rule(pick=st.integers(0, 100))
        def remove(self, pick):
            self.drop(self.entries.pop(1 + pick % (len(self.entries) - 1)))

        def drop(self, entry):
            interpreters.get(entry["owner"], interpreters["main"])("remove", entry["number"])

        @invariant()
        def each_matches_its_model(self):
            calls = list(itertools.product(NAMES, ("CPU", "Meta"), (False, True)))
            for name, run in interpreters.items():
                alone = [
                    each
                    for owner in ("base", name)
                    for each in self.entries
                    if each["owner"] == owner
                ]
                assert run("observe", calls) == [expected(alone, *call) for call in calls], name

        @invariant()
        def trampolines_are_single_and_needed(self):
            found = [each for each in pyinterp._C.trampolines() if each[0].startswith("machine::")]
            assert len(found) == len(set(found))
            assert not found or any(each["owner"] != "base" for each in self.entries)

        def teardown(self):
            while self.entries:
                self.drop(self.entries.pop())
            self.trampolines_are_single_and_needed()

    quick = settings(
        max_examples=30,
        stateful_step_count=25,
        derandomize=True,
        deadline=None,
        database=None,
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(Machine, settings=quick)
