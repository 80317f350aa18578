"""A user's own override files under churn. A bystander's results must never change."""

import pyinterp
from pyinterp import Tensor

TYPE_CHECKING = False
if TYPE_CHECKING:
    import random

    from scenarios.driver import Run, Step, Tenant
    from scenarios.signing import Checker


def _block(x: Tensor) -> Tensor:
    """Part of a transformer, to reach overrides through composites and fused paths."""
    functional = pyinterp.nn.functional
    hidden = functional.gelu(functional.linear(functional.layer_norm(x, [8]), x, x[0]))[None]
    attended = functional.scaled_dot_product_attention(hidden, hidden, hidden)
    result: Tensor = functional.softmax(attended + hidden, -1)
    return result


def registered() -> list[str]:
    return [each.op for each in pyinterp.registrations() if each.op != "*"]


def observe(names: list[str], x: Tensor) -> dict[str, str]:
    """All that can be seen of these operators: tables, results and errors."""
    import pyinterp.nn.functional

    def call(name: str, args: tuple[object, ...]) -> object:
        namespace, _, rest = name.partition("::")
        packet, _, overload = rest.partition(".")
        found = getattr(getattr(pyinterp.ops, namespace), packet)
        pyinterp.manual_seed(0)
        return getattr(found, overload or "default")(*args)

    def plain(value: object) -> object:
        if isinstance(value, tuple | list):
            return [plain(item) for item in value]
        return value.tolist() if isinstance(value, Tensor) else value

    def outcome(function, *args) -> str:  # type: ignore[no-untyped-def]
        try:
            return repr(plain(function(*args)))
        except Exception as error:
            return repr(error)

    seen = {"a transformer block": outcome(_block, x), "registrations": repr(registered())}
    for name in names:
        seen[f"the table of {name}"] = outcome(pyinterp.dispatch_table, name)
        # Their results are uninitialised memory.
        if "empty" in name:
            continue
        for index, args in enumerate([(x,), (x, x), (x, x, x), (x, -1), (x, -1, False), (x, [8])]):
            seen[f"{name}, call {index}"] = outcome(call, name, args)
    return seen


def start(run: Run, interpreters: int) -> None:
    from pathlib import Path

    demo = Path(pyinterp.__file__).with_name("demo")
    files = run.settings.tenant or [str(demo / "tanh_gelu.py"), str(demo / "bf16_addmm.py")]
    pyinterp.manual_seed(run.settings.seed)
    x = pyinterp.randn(8, 8).freeze()

    def loaded(paths: list[str]) -> Tenant:
        tenant = run.new_tenant(signing=False)
        for path in paths:
            tenant.interpreter.run_path(path)
        return tenant

    def churn(rng: random.Random, check: Checker) -> None:
        tenant = loaded([rng.choice(files)])
        for _ in range(rng.randrange(1, 10)):
            tenant.interpreter.call(observe, names, x)
        tenant.close()

    def stand_by(tenant: Tenant) -> Step:
        def step(rng: random.Random, check: Checker) -> None:
            for what, got in tenant.interpreter.call(observe, names, x).items():
                check.equal(f"in a bystander, {what}", got, before[what])

        # No file is loaded anywhere while this is recorded.
        before = tenant.interpreter.call(observe, names, x)
        return step

    names: list[str] = []
    for file in files:
        scout = loaded([file])
        names += scout.interpreter.call(registered)
        scout.close()
    for bystander in run.tenants(interpreters // 2, signing=False):
        run.spawn(stand_by(bystander))
    for _ in range(interpreters - interpreters // 2):
        run.spawn(churn, cycling=True)
