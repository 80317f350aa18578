"""Laws 6 and 8: each request gets the bits that it gets alone and cold, and sees only what its own
handlers kept, while requests are cancelled and time out, handlers stall and raise, KV memory runs
short, and tenants are replaced."""

import contextlib
import dataclasses
import itertools
import random
import tarfile
import tempfile
import time
from pathlib import Path
from unittest.mock import patch

import pyinterp
from pyinterp._engine import executor, memory
from scenarios.driver import Run
from scenarios.signing import Checker

FOLDERS = Path(__file__).parents[2] / "tests" / "compatibility" / "format-1" / "folders.tar.xz"
NEW_TOKENS = 6
COMMON = [7 * index % 251 for index in range(280)]
PROMPTS = [[3], COMMON[:20], [*COMMON[:70], 1, 2], [*COMMON[:70], *[5] * 40], COMMON]
STRENGTHS = [0.0, 0.5]


def steer() -> None:
    pyinterp.current_tenant().declare(pure=True, request_params={"strength": 0.0})

    @pyinterp.after("aten::linear", where="*.0.mlp.down_proj")
    def hook(y, *_):
        return y + pyinterp.current_request().params["strength"]


def keep() -> None:
    """It passes a value from one layer to another in each way that a request has."""
    import contextvars
    import threading

    pyinterp.current_tenant().declare(pure=True, request_params={"strength": 0.0, "trouble": ""})
    local, variable = threading.local(), contextvars.ContextVar("variable", default=0)

    @pyinterp.after("aten::linear", where="*.0.mlp.down_proj")
    def first(y, *_):
        request = pyinterp.current_request()
        local.skip = y + pyinterp.rand_like(y) * request.params["strength"]
        request.state["steps"] = request.state.get("steps", 0) + 1
        variable.set(variable.get() + 1)

    @pyinterp.after("aten::linear", where="*.1.mlp.down_proj")
    def second(y, *_):
        request = pyinterp.current_request()
        if request.state["steps"] == 3:
            if request.params["trouble"] == "raise":
                raise LookupError("from a hook")
            time.sleep(0.04 if request.params["trouble"] == "stall" else 0)
            while request.params["trouble"] == "spin":
                pass
        request.emit("steps", (request.state["steps"], variable.get()))
        return y + local.skip


def replace_modules() -> None:
    pyinterp.override_module("model.layers.1.mlp", lambda base, x: base(x * 0.5))
    pyinterp.override("pyinterp::sample", lambda base, logits: base(-logits))


KINDS = {
    "plain": {},
    "int8": {"precision": "int8"},
    "apart": {"share": False},
    "steer": {"setup": steer},
    "keep": {"setup": keep},
    "modules": {"setup": replace_modules},
}
CASES = list(itertools.product(range(len(PROMPTS)), STRENGTHS))


def generate(tenant, case, **options):
    params = {"strength": case[1]} if tenant.request_params else {}
    if trouble := options.pop("trouble", None):
        params["trouble"] = trouble
    return tenant.with_params(**params).generate(
        PROMPTS[case[0]],
        max_new_tokens=NEW_TOKENS,
        temperature=1,
        seed=1,
        logprobs=2,
        ignore_eos=True,
        **options,
    )


def answer(generation):
    return [(each.token, each.logprob, each.top_logprobs, each.outputs) for each in generation]


def is_at_rest(tenant: pyinterp.Tenant) -> bool:
    replicas = tenant._replicas
    with executor.lock:
        is_up = any(each.state == "up" and not each.running for each in replicas._replicas)
        return is_up and not (replicas._retired or replicas._busy)


def start(run: Run, interpreters: int) -> None:
    scratch = run.cleanup.enter_context(tempfile.TemporaryDirectory())
    with tarfile.open(FOLDERS) as archive:
        archive.extractall(scratch)
    model = pyinterp.load_model(Path(scratch, "llama"))
    # Enough for a few of the longest requests, so that caches wait and prefixes are evicted.
    budget = dataclasses.replace(memory.budget(), kv_caches=2500 * model._decoder.bytes_per_token)
    run.cleanup.enter_context(patch.object(memory, "budget", lambda: budget))

    def new_tenant(kind: str, **options: object) -> pyinterp.Tenant:
        return pyinterp.Tenant(model, **KINDS[kind], **options)

    tenants, alone = {}, {}
    for kind in KINDS:
        tenants[kind] = run.cleanup.enter_context(new_tenant(kind))
        for case in CASES:
            alone[kind, case] = answer(generate(tenants[kind], case, cache_salt=str(case)))
        run.report()
    reused = set()

    def compare(kind: str, tenant: pyinterp.Tenant, rng: random.Random, check: Checker) -> None:
        cases = rng.choices(CASES, k=3)
        for case, generation in [(case, generate(tenant, case)) for case in cases]:
            if rng.random() < 0.2:  # It is cancelled, before or after its first token.
                with generation:
                    for piece in itertools.islice(generation.__iter__(), rng.randrange(2)):
                        check.equal(f"{kind}, {case}", piece.token, alone[kind, case][0][0])
                continue
            check.equal(f"{kind}, {case}", answer(generation), alone[kind, case])
            reused.add(generation.cached_tokens > 0)

    def steady(rng: random.Random, check: Checker) -> None:
        kind = rng.choice(list(KINDS))
        compare(kind, tenants[kind], rng, check)

    def troubled(rng: random.Random, check: Checker) -> None:
        case, tenant = rng.choice(CASES), tenants["keep"]
        stalled = answer(generate(tenant, case, trouble="stall"))
        check.equal("a handler that stalls", stalled, alone["keep", case])
        check.raises(LookupError, "from a hook", answer, generate(tenant, case, trouble="raise"))

    def time_out(rng: random.Random, check: Checker) -> None:
        spinning = generate(victim, rng.choice(CASES), trouble="spin")
        request = spinning._request
        request.deadline = time.monotonic() + rng.random() / 20
        victim._replicas.queue._expire_at(request.deadline)
        check.raises(TimeoutError, "timed out", answer, spinning)
        case = rng.choice(CASES)
        check.equal("after a time-out", answer(generate(victim, case)), alone["keep", case])
        # Its interpreter is replaced in the background, and memory is measured between steps.
        while not is_at_rest(victim):
            time.sleep(0.005)

    def replace(rng: random.Random, check: Checker) -> None:
        kind, case, drains = rng.choice(list(KINDS)), rng.choice(CASES), rng.random() < 0.5
        with new_tenant(kind) as tenant:
            compare(kind, tenant, rng, check)
            generation = generate(tenant, case)
            tenant.close(drain=drains)
            with contextlib.nullcontext() if drains else contextlib.suppress(RuntimeError):
                check.equal(f"{kind}, closing", answer(generation), alone[kind, case])

    victim = run.cleanup.enter_context(new_tenant("keep"))
    for step in (steady, steady, steady, troubled):
        run.spawn(step, least=4)
    run.spawn(time_out, cycling=True)
    run.spawn(replace, cycling=True)
    run.cleanup.callback(lambda: run.check.equal("some prefix was reused", True in reused, True))
    run.cleanup.callback(
        lambda: run.check.equal(
            "some step was a batch", max(model._scheduler.batch_sizes) > 1, True
        )
    )
