"""32 tenants embedding 6-token texts with MiniLM, on one core."""

import functools
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import pyinterp
from benchmarks import _exported
from benchmarks._speakers import Stage, use_one_core
from benchmarks.harness import Result, best_of, elapsed, median_ratio

TENANTS, REQUESTS = 32, 6
TEXT = "the weather is nice"  # Six tokens, with the two that mark its ends.


def run() -> Iterator[Result]:
    use_one_core()
    folder = _exported.minilm_folder()
    with Stage(folder) as stage, ThreadPoolExecutor(TENANTS) as clients:

        def seconds_per_text(tenants: list[pyinterp.Tenant]) -> float:
            seconds = elapsed(lambda: list(clients.map(_keep_embedding, tenants)))
            return seconds / (len(tenants) * REQUESTS)

        crowds, lone = {}, {}
        for share in (True, False):
            tenants = [stage.tenant(share=share) for _ in range(TENANTS)]
            crowds[share] = functools.partial(seconds_per_text, tenants)
            lone[share] = functools.partial(elapsed, functools.partial(tenants[0].embed, TEXT))
        together = best_of(crowds, rounds=8)
        alone = median_ratio(lone[True], lone[False], rounds=300)
    shared, apart = together[True], together[False]
    note = f"{1 / shared:.0f} and {1 / apart:.0f} texts/s in all"
    case = f"{TENANTS} tenants embedding 6 tokens with MiniLM"
    yield Result(case, apart / shared, "x share=False", at_least=1.5, note=note)
    yield Result("One such request alone", alone, "x share=False", at_most=1.05)


def _keep_embedding(tenant: pyinterp.Tenant) -> None:
    for _ in range(REQUESTS):
        tenant.embed(TEXT)
