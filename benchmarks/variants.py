"""What a variant of a model costs: one replaced weight, and one instance."""

from collections.abc import Callable, Iterator

import pyinterp
from benchmarks import _exported
from benchmarks.harness import Result, best_of, pss_mb, timer


def run() -> Iterator[Result]:
    smollm2 = _exported.smollm2_folder()
    program = pyinterp.load_program(smollm2 / "model.pt2")
    norm = {"model.norm.weight": program.weights["model.norm.weight"] * 2}
    added = _mb_for_each(lambda: program.with_weights(norm))
    yield Result("SmolLM2, one more with_weights variant", added, "MB", at_most=0.5)
    yield Result("SmolLM2, one more instance, before use", _mb_for_each(program.instantiate), "MB")
    seconds = best_of({"instantiate": timer(program.instantiate)})["instantiate"]
    yield Result("SmolLM2, making and dropping an instance", seconds * 1e3, "ms")


def _mb_for_each(make: Callable[[], object]) -> float:
    before = pss_mb()
    kept = [make() for _ in range(50)]
    return (pss_mb() - before) / len(kept)
