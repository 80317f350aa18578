"""MiniLM and ResNet-50 in int8, bfloat16 and float32, beside ONNX Runtime and OpenVINO.

Each has one thread. `make bench-peers` installs the peers, and the plot is build/precision.svg.
"""

import contextlib
import functools
from collections.abc import Iterator

import numpy as np

import pyinterp
from benchmarks import _exported
from benchmarks._bars import plot_times
from benchmarks._exported import Forward, Inputs, first_output, image, text
from benchmarks.harness import Result, best_of, installed, timer
from pyinterp.recipes import precision

FLOAT32 = "pyinterp float32"
ROUNDS = 60
CASES: list[tuple[str, str, Inputs, str]] = [
    ("MiniLM int8, 16 tokens", "minilm", text(16), "int8"),
    ("MiniLM int8, 128 tokens", "minilm", text(128), "int8"),
    ("MiniLM bf16, 16 tokens", "minilm", text(16), "bf16"),
    ("MiniLM bf16, 128 tokens", "minilm", text(128), "bf16"),
    ("ResNet-50 bf16", "resnet50", image(), "bf16"),
    ("ResNet-50 int8", "resnet50", image(), "int8"),
    ("ResNet-50 float32", "resnet50", image(), "float32"),
]


def run() -> Iterator[Result]:
    times = {}
    for case, name, inputs, kind in CASES:
        times[case] = best = _race(name, inputs, kind)
        note = ", ".join(f"{runtime} {seconds * 1e3:.1f} ms" for runtime, seconds in best.items())
        peers = [runtime for runtime in best if not runtime.startswith("pyinterp")]
        rival = min(peers or best.keys() - {"pyinterp"} or best, key=best.__getitem__)
        target = None
        if peers or kind == "bf16":
            target = 0.9 if kind == "int8" else 1
        yield Result(case, best["pyinterp"] / best[rival], f"x {rival}", target, note=note)
    plot_times(times, "precision.svg", lambda seconds: f"{seconds * 1e3:.1f} ms")
    yield _autocast()


@functools.cache
def _program(name: str) -> pyinterp.Program:
    return pyinterp.load_program(_exported.program_file(name))


def _peers(name: str, inputs: Inputs, kind: str) -> dict[str, Forward]:
    peers = {}
    quantises = kind == "int8" and name == "minilm"  # Its dynamic convolutions are no fair peer.
    if installed("onnxruntime") and (kind == "float32" or quantises):
        peers["ONNX Runtime"] = _exported.on_onnx_runtime(name, inputs, int8=quantises)
    if installed("openvino") and kind == "float32":
        peers["OpenVINO"] = _exported.on_openvino(name, inputs)
    if installed("openvino") and kind == "bf16" and _exported.openvino_has_bf16():
        peers["OpenVINO"] = _exported.on_openvino(name, inputs, "bf16")
    return peers


def _race(name: str, inputs: Inputs, kind: str) -> dict[str, float]:
    program = _program(name)
    forwards: dict[str, Forward] = {FLOAT32: lambda: first_output(program(**inputs))}
    forwards |= _peers(name, inputs, kind)
    expected = forwards[FLOAT32]().ravel()
    for runtime, forward in forwards.items():
        assert np.corrcoef(forward().ravel(), expected)[0, 1] > 0.9, f"{runtime} disagrees"
    timers = {runtime: timer(forward) for runtime, forward in forwards.items()}
    if kind == "float32":
        return best_of({"pyinterp": timers.pop(FLOAT32)} | timers, ROUNDS)

    with precision(kind):
        lowered = timer(forwards[FLOAT32])

    def sample() -> float:
        with precision(kind):
            return lowered()

    return best_of({"pyinterp": sample} | timers, ROUNDS)


def _autocast() -> Result:
    program, inputs = _program("minilm"), text(128)

    def forward(scope: contextlib.AbstractContextManager[object]) -> None:
        with scope:
            program(**inputs)

    lowered = timer(lambda: forward(pyinterp.autocast("cpu")))
    best = best_of({"autocast": lowered, "plain": timer(lambda: forward(contextlib.nullcontext()))})
    return Result(
        "MiniLM under autocast, 128 tokens", best["autocast"] / best["plain"], "x float32"
    )
