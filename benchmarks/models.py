"""Exported models in a tenant, beside PyTorch eager and ONNX Runtime, each on one thread.

It needs torch and transformers; onnxruntime and onnxscript add the second peer, and matplotlib
draws build/models.svg. Models are exported once, to build/models or $PYINTERP_MODELS.
"""

import importlib
import resource
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

import numpy as np

import pyinterp
from benchmarks import _exported
from benchmarks._bars import plot_times
from benchmarks._exported import Inputs, first_output, image, text
from benchmarks.harness import Result, Timer, best_of, installed, pss_mb, timer

TENANTS = 8
CASES: list[tuple[str, str, Inputs, float]] = [
    ("MiniLM, 16 tokens", "minilm", text(16), 0.6),
    ("MiniLM, 128 tokens", "minilm", text(128), 0.85),
    ("distilgpt2, 32 tokens", "distilgpt2", text(32), 1.0),
    ("ResNet-50, batch 1", "resnet50", image(), 1.0),
]
PASS_THROUGH = "import pyinterp; pyinterp.override('aten::gelu')(lambda base, x: base(x))"


def run() -> Iterator[Result]:
    minilm = _exported.program_file("minilm")
    yield from _memory(minilm)
    yield from _override(pyinterp.load_program(minilm))
    if not _exported.can_export():
        return
    times = {}
    for case, name, inputs, target in CASES:
        times[case] = best = _race(name, inputs)
        ratios = {key: seconds / best["PyTorch eager"] for key, seconds in best.items()}
        note = ", ".join(f"{key} {seconds * 1e3:.1f} ms" for key, seconds in best.items())
        yield Result(f"Exported {case}", ratios["pyinterp"], "x PyTorch", target, None, 1, note)
        if "ONNX Runtime" in ratios:
            yield Result("  the same on ONNX Runtime", ratios["ONNX Runtime"], "x PyTorch")
    plot_times(times, "models.svg", lambda seconds: f"{seconds * 1e3:.1f} ms")


def _memory(path: Path) -> Iterator[Result]:
    """Tenants run at the same time, each on its own thread, and then sit idle."""
    importlib.import_module("pyinterp._program.loader")  # It is no cost of the model.
    with ExitStack() as stack:
        start = pss_mb()
        program = pyinterp.load_program(path)
        weights = sum(w.numel() * w.dtype.itemsize for w in program.weights.values()) / 1e6
        program(**text(16))
        shared = pss_mb()
        case = "Exported MiniLM, loaded and run"
        yield Result(case, (shared - start) / weights, "x weights", 1.35, note=f"{weights:.0f} MB")
        tenants = [stack.enter_context(pyinterp.Interpreter()) for _ in range(TENANTS)]
        for tokens in (16, 128):
            for future in [t.submit(program, **text(tokens)) for t in tenants]:
                future.result()
            case = f"Each of {TENANTS} idle tenants that have run it at {tokens} tokens"
            yield Result(case, (pss_mb() - shared) / TENANTS, "MB PSS", 6)

    inputs, runs = text(128), 20
    program(**inputs)
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    for _ in range(runs):
        program(**inputs)
    faults = resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before
    yield Result("Page faults in a repeated run at 128 tokens", faults / runs, "a run")


def _in_tenant(tenant: pyinterp.Interpreter, program: pyinterp.Program, inputs: Inputs) -> Timer:
    return timer(lambda: tenant.call(program, **inputs))


def _override(program: pyinterp.Program) -> Iterator[Result]:
    with pyinterp.Interpreter() as plain, pyinterp.Interpreter() as overriding:
        overriding.exec(PASS_THROUGH)
        for tokens in (16, 128):
            inputs = text(tokens)
            best = best_of({t: _in_tenant(t, program, inputs) for t in (plain, overriding)})
            case = f"Exported MiniLM with a pass-through gelu override, {tokens} tokens"
            yield Result(case, best[overriding] / best[plain], "x without", 1.1)
        assert overriding.eval("pyinterp.registrations()[0].calls") > 0


def _race(name: str, inputs: Inputs) -> dict[str, float]:
    path = _exported.program_file(name)
    program = pyinterp.load_program(path)
    peers = {"PyTorch eager": _exported.on_pytorch(name, inputs)}
    if installed("onnxruntime") and installed("onnxscript"):
        peers["ONNX Runtime"] = _exported.on_onnx_runtime(name, inputs)
    with pyinterp.Interpreter() as tenant:
        ours = first_output(tenant.call(program, **inputs))
        for forward in peers.values():
            np.testing.assert_allclose(ours, forward(), rtol=0, atol=1e-4 * np.abs(ours).max())
        timers = {"pyinterp": _in_tenant(tenant, program, inputs)}
        return best_of(timers | {key: timer(forward) for key, forward in peers.items()}, rounds=25)
