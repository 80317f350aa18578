"""What a variant of a model costs: one overridden layer, one replaced weight, one instance."""

from collections.abc import Callable, Iterator

import pyinterp
from benchmarks import _exported
from benchmarks.harness import Result, best_of, pss_mb, timer


def run() -> Iterator[Result]:
    minilm, smollm2 = _exported.minilm_folder(), _exported.smollm2_folder()
    if minilm is None or smollm2 is None:
        print("Skipped: exporting the models needs torch and transformers.")
        return
    yield _one_layer(pyinterp.load_program(minilm / "model.pt2"))

    program = pyinterp.load_program(smollm2 / "model.pt2")
    norm = {"model.norm.weight": program.weights["model.norm.weight"] * 2}
    added = _mb_for_each(lambda: program.with_weights(norm))
    yield Result("SmolLM2, one more with_weights variant", added, "MB", at_most=0.5)
    yield Result("SmolLM2, one more instance, before use", _mb_for_each(program.instantiate), "MB")
    seconds = best_of({"instantiate": timer(program.instantiate)})["instantiate"]
    yield Result("SmolLM2, making and dropping an instance", seconds * 1e3, "ms")


def _one_layer(program: pyinterp.Program) -> Result:
    inputs = _exported.text(16)
    linears = [module.path for module in program.modules if module.type == "Linear"]
    forward = timer(lambda: program(**inputs), seconds=0.05)

    def overridden() -> float:
        with pyinterp.override(
            "aten::addmm", lambda base, *args, **kwargs: base(*args, **kwargs), where=linears[10]
        ) as override:
            seconds = forward()
            assert override.calls > 0
        return seconds

    best = best_of({"plain": forward, "overridden": overridden}, rounds=30)
    case = f"MiniLM at 16 tokens, addmm passed through in 1 of {len(linears)} linears"
    return Result(case, best["overridden"] / best["plain"], "x without", at_most=1.03)


def _mb_for_each(make: Callable[[], object]) -> float:
    before = pss_mb()
    kept = [make() for _ in range(50)]
    return (pss_mb() - before) / len(kept)
