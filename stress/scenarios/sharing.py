"""Law 6: tenants that share passes get the bits that each gets alone, while others are closed,
replaced and interrupted, and while their handlers stall or raise."""

import os
import time

import pyinterp
from pyinterp import _C, Tensor

TYPE_CHECKING = False
if TYPE_CHECKING:
    import random
    from typing import Any

    from scenarios.driver import Run, Step, Tenant
    from scenarios.signing import Checker

WIDTH, LAYERS = 48, 9
# The rows of each call of a conversation. The last is too long to share.
CONVERSATIONS = [[1, 1, 1], [5, 1, 2], [20, 1], [1, 130]]
VARIANTS = ["plain", "adapter", "int8", "bf16", "steering", "linear", "module", "noise"]


def build_program() -> pyinterp.Program:
    """Layers of x + relu(linear(x)), and then state that sums the rows and is added to them."""
    weights = {"total": pyinterp.zeros(WIDTH)}
    nodes: list[dict[str, Any]] = []

    def call(module: int | None, target: str, *args: object) -> bytes:
        name = f"v{len(nodes)}".encode()
        node = {"target": f"aten::{target}", "args": list(args), "kwargs": {}, "results": name}
        nodes.append(node | {"autocast": None, "module": module})
        return name

    x = b"x"
    for i in range(LAYERS):
        weights[f"layers.{i}.weight"] = pyinterp.randn(WIDTH, WIDTH) / WIDTH
        product = call(i, "linear", x, f"@layers.{i}.weight".encode())
        x = call(i, "add.Tensor", call(i, "relu", product), x)
    total = call(None, "add_.Tensor", b"@total", call(None, "sum.dim_IntList", x, [0]))
    description = {
        "parameters": {"x": b"x"},
        "inputs": [{"name": "x", "value": b"x", "dtype": pyinterp.float32, "shape": ["n", WIDTH]}],
        "checks": [],
        "weights": weights,
        "result": call(None, "add.Tensor", x, total),
        "nodes": nodes,
        "outputs": [],
        "modules": [{"path": f"layers.{i}", "type": "L", "parent": None} for i in range(LAYERS)],
    }
    program: pyinterp.Program = _C.build_program(description)
    return program


def become(variant: str) -> None:
    linear = pyinterp.ops.aten.linear
    match variant:
        case "adapter":
            down, up = pyinterp.full([4, WIDTH], 0.01), pyinterp.full([WIDTH, 4], 0.02)
            pyinterp.after(linear, lambda y, x, *_: y + linear(linear(x, down), up), where="*.[27]")
        case "int8" | "bf16":
            pyinterp.recipes.precision(variant)
        case "steering":
            pyinterp.after("aten::add.Tensor", lambda y, *_: y + 0.5, where="layers.3")
        case "linear":
            pyinterp.override(linear, lambda base, *args: base(*args) * 0.9, where="layers.[15]")
        case "module":
            pyinterp.override_module("layers.4", lambda base, x: base(x * 0.5))
        case "noise":
            pyinterp.after("aten::relu", lambda y, x: y + pyinterp.rand_like(y), where="layers.6")


def converse(program: pyinterp.Program, inputs: list[Tensor], shared: bool) -> list[Any]:
    pyinterp.manual_seed(0)
    instance = program.instantiate()
    call = instance._call_shared if shared else instance
    return [call(x).tolist() for x in inputs]


def converse_badly(program: pyinterp.Program, inputs: list[Tensor], trouble: str) -> list[Any]:
    def hook(*_: object) -> None:
        if trouble == "raise":
            raise LookupError("from a hook")
        time.sleep(0.04 if trouble == "stall" else 0.006)

    with pyinterp.after("aten::linear", hook, where="layers.5"):
        return converse(program, inputs, True)


def converse_until_stopped(program: pyinterp.Program, inputs: list[Tensor], wanted: Any) -> Any:
    """Returns only with a wrong answer."""
    while (got := converse(program, inputs, True)) == wanted:
        pass
    return got


def start(run: Run, interpreters: int) -> None:
    from concurrent.futures import wait

    from pyinterp._program.sharing import pass_counts

    plain = build_program()
    programs = [plain, plain.with_weights({"layers.8.weight": pyinterp.eye(WIDTH)})]
    conversations = [[pyinterp.randn(n, WIDTH).freeze() for n in rows] for rows in CONVERSATIONS]
    cases = [(program, inputs) for program in programs for inputs in conversations]

    tenants = dict(zip(VARIANTS, run.tenants(len(VARIANTS), signing=False), strict=True))
    alone = {}
    for variant, tenant in tenants.items():
        tenant.interpreter.call(become, variant)
        alone[variant] = [tenant.interpreter.call(converse, *case, False) for case in cases]
        run.report()

    def compare(variant: str, tenant: Tenant, rng: random.Random, check: Checker) -> None:
        index = rng.randrange(len(cases))
        got = tenant.interpreter.call(converse, *cases[index], True)
        check.equal(f"{variant}, case {index}", got, alone[variant][index])

    def steady(variant: str) -> Step:
        return lambda rng, check: compare(variant, tenants[variant], rng, check)

    def troubled(rng: random.Random, check: Checker) -> None:
        index, call = rng.randrange(len(cases)), troublemaker.interpreter.call
        trouble = rng.choice(["stall", "dawdle"])
        got = call(converse_badly, *cases[index], trouble)
        check.equal(f"a handler that is made to {trouble}", got, alone["plain"][index])
        compare("plain", troublemaker, rng, check)  # This lets it back into passes.
        check.raises(LookupError, "from a hook", call, converse_badly, *cases[index], "raise")

    def stop(tenant: Tenant, variant: str, rng: random.Random, check: Checker, close: bool) -> None:
        index, interpreter = rng.randrange(len(cases)), tenant.interpreter
        future = interpreter.submit(converse_until_stopped, *cases[index], alone[variant][index])
        time.sleep(rng.random() / 100)
        if close:
            tenant.close()
        # An interrupt does nothing to a call that has yet to start.
        while not close and not wait([future], 0.005).done:
            interpreter.interrupt()
        if not (close and future.cancelled()):
            check.raises(pyinterp.InterpreterError, "", future.result)

    def interrupt(rng: random.Random, check: Checker) -> None:
        stop(victim, "adapter", rng, check, close=False)
        compare("adapter", victim, rng, check)

    def replace(rng: random.Random, check: Checker) -> None:
        variant, tenant = rng.choice(VARIANTS), run.new_tenant(signing=False)
        tenant.interpreter.call(become, variant)
        compare(variant, tenant, rng, check)
        stop(tenant, variant, rng, check, close=True)

    troublemaker, victim = run.tenants(2, signing=False)
    victim.interpreter.call(become, "adapter")
    for step in [*map(steady, VARIANTS), troubled, interrupt]:
        run.spawn(step)
    run.spawn(replace, cycling=True)
    # So small a model is shared only when the requests outnumber the cores.
    if (os.process_cpu_count() or 1) <= len(VARIANTS) // 2:
        run.cleanup.callback(
            lambda: run.check.equal("some pass had company", max(pass_counts(plain)) > 1, True)
        )
