"""Decoding under a JSON schema against free decoding: eight tenants of SmolLM2-135M."""

import time
from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any

import pyinterp
from benchmarks import _exported
from benchmarks.harness import Result, best_of

TENANTS, TOKENS = 8, 48
PERSON = {
    "type": "object",
    "properties": {
        "name": {"type": "string", "maxLength": 30},
        "age": {"type": "integer", "minimum": 0},
        "role": {"enum": ["student", "teacher", "parent"]},
        "hobby": {"type": "string"},
    },
    "required": ["name", "age", "role", "hobby"],
    "additionalProperties": False,
}
SCHEMA = {"type": "array", "items": PERSON, "minItems": TOKENS}  # so that no answer ends early
PROMPT = "People, as JSON:\n"


def run() -> Iterator[Result]:
    model = pyinterp.load_model(_exported.smollm2_folder())
    with ExitStack() as stack:
        tenants = [stack.enter_context(pyinterp.Tenant(model)) for _ in range(TENANTS)]

        def seconds(**options: Any) -> float:
            """From the first call, so compiling the schema counts."""
            start = time.perf_counter()
            options |= {"max_new_tokens": TOKENS, "temperature": 0.7}
            running = [t.generate(PROMPT, seed=i, **options) for i, t in enumerate(tenants)]
            assert [len(list(each)) for each in running] == [TOKENS] * TENANTS
            return time.perf_counter() - start

        timers = {
            "free": lambda: seconds(ignore_eos=True),
            "schema": lambda: seconds(json_schema=SCHEMA),
        }
        best = best_of(timers, rounds=5)
    note = " and ".join(f"{TENANTS * TOKENS / best[name]:.0f}" for name in ("schema", "free"))
    yield Result(
        "Decoding under a JSON schema, 8 tenants",
        best["free"] / best["schema"],
        "x unconstrained",
        at_least=0.9,
        note=f"{note} tokens/s in all",
    )
