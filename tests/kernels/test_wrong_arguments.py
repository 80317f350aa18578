"""Every operator, given arguments of the right types and the wrong everything else, returns or
raises an ordinary exception. Some calls are made from the schema. Others change a call of the
oracle's rows a little, and so get past the first checks. In the rest, inner calls return nonsense.

The calls run in a child process, so that a crash or a hang names its call. To search further, give
`run_in_child` another seed, more calls for each operator, or a pattern of names.
"""

import ast
import math
import mmap
import random
import re
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from oracle.recording import packets, recorded_calls, watching

import pyinterp

aten = pyinterp.ops.aten

ORDINARY = (RuntimeError, TypeError, ValueError, IndexError, MemoryError)
DTYPES = [
    getattr(pyinterp, name)
    for name in "bool uint8 int8 int16 int32 int64 float16 bfloat16 float32 float64".split()
] + [pyinterp.complex64]
SHAPES = [
    *((), (0,), (1,), (2,), (3,), (1, 1), (2, 3), (3, 3), (3, 0), (0, 3), (1, 3, 3), (2, 3, 4)),
    *((3, 0, 2), (1, 3, 4, 4), (3, 3, 2, 2), (0, 3, 4, 4), (2, 3, 0, 4), (2, 3, 3, 3, 2)),
    *((1,) * 64, (0, 2**40), (2**40, 0), (1, 2**40, 0, 3)),
]
SMALL = [0, 0, 1, 1, 1, 1, 2, 2, 3, 4, -1, -1, -2, 7]
# As sizes, these are all refused at once. Two are small again once cut to 32 bits.
HUGE = [2**40, 2**40 + 1, -(2**40), 2**62, 2**63 - 1, -(2**63)]
REALS = [0.0, 1.0, 0.5, 2.0, -1.5, 1e-300, 1e30, -1e300, math.inf, -math.inf, math.nan]
WORDS = [
    *("", "nonsense", "none", "tanh", "floor", "trunc", "sum", "mean", "amax", "add", "left", "xy"),
    *("constant", "reflect", "replicate", "circular", "same", "valid", "ij,jk", "...i,...i->..."),
    *("ortho", "forward", "linear", "nearest"),
]
NOISE = np.random.RandomState(0).uniform(-1, 3.5, 1 << 14)
OTHERS = {
    "bool": [False, True],
    "float": REALS[:5] * 3 + REALS,
    "Scalar": [True, 1j, *SMALL, *HUGE, *REALS],
    "str": WORDS,
    "ScalarType": DTYPES,
    "Device": ["cpu", "cpu", "meta"],
    "Layout": [pyinterp.strided],
    "MemoryFormat": [pyinterp.contiguous_format, pyinterp.preserve_format, pyinterp.channels_last],
    "Generator": [None],
}


class Arguments:
    """Makes arguments. Those of one call mostly agree, so that they get past the first checks."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.pick = self.random.choice
        self.for_call([])

    def mostly(self, usual, others):
        return usual if self.random.random() < 0.8 else self.pick(others)

    def for_call(self, parameters):
        self.shape = self.pick(SHAPES)
        self.dtype = self.pick(DTYPES + [pyinterp.float32] * 10)
        self.device = self.mostly("cpu", ["meta"])
        self.frozen = []
        return {
            name: self.make(kind, name)
            for name, kind, has_default in parameters
            if not has_default or self.random.random() < 0.4
        }

    def near(self, valid, parameters):
        """A valid call with one or two of its arguments changed."""
        given = {name: copied(value) for name, value in valid.items()}
        self.for_call([])
        for name, kind, _ in self.random.choices(parameters, k=self.pick([1, 1, 2])):
            given[name] = self.changed(given.get(name), kind, name)
        return given

    def changed(self, value, kind, name):
        if isinstance(value, pyinterp.Tensor):
            self.shape = self.pick([tuple(value.shape)] * 2 + [self.resized(list(value.shape))])
            self.dtype = value.dtype
            return self.tensor("")
        if isinstance(value, list) and value and self.random.random() < 0.8:
            at = self.random.randrange(len(value))
            value[at] = self.changed(value[at], kind.rpartition("[")[0], name)
            return value
        return self.pick(SMALL + HUGE) if kind in ("int", "SymInt") else self.make(kind, name)

    def spoiled(self, result):
        if isinstance(result, (tuple, list)):
            return type(result)(map(self.spoiled, result))
        return self.changed(result, "Tensor", "") if isinstance(result, pyinterp.Tensor) else result

    def resized(self, shape):
        at = self.random.randint(0, len(shape))
        shape[at : at + 1] = self.pick([[], [0], [0], [1], [2], [3, 1]])
        return tuple(shape)

    def make(self, kind, name):
        if kind.endswith("?"):
            return self.make(kind[:-1], name) if self.random.random() < 0.7 else None
        if kind.endswith("]"):
            element, _, length = kind[:-1].rpartition("[")
            usual = int(length or self.pick([1, 2, min(len(self.shape), 5)]))
            return [self.make(element, name) for _ in range(self.mostly(usual, [0, 1, 3, 4, 70]))]
        if kind in ("int", "SymInt"):
            return self.mostly(self.pick(SMALL), SMALL + HUGE * 2)
        return self.tensor(name) if kind == "Tensor" else self.pick(OTHERS[kind])

    def tensor(self, name):
        shape, dtype = self.shape, self.dtype
        if re.search("ind|offsets|repeats|target|sorter", name):
            shape, dtype = self.pick([shape, (2,)]), pyinterp.int64
        elif re.search("mask|condition", name):
            dtype = pyinterp.bool
        elif re.search("bias|running|weight", name):
            shape = self.pick([shape, *((size,) for size in shape[:2] + shape[-1:] if size < 9)])
        shape, dtype = self.mostly(shape, SHAPES), self.mostly(dtype, DTYPES)
        if math.prod(shape) > NOISE.size or len(shape) > 64:
            shape = (3,)
        device = self.mostly(self.device, [self.device] * 4 + ["cpu", "meta"])
        tensor = aten.empty(shape, dtype=dtype, device=device)
        if device == "cpu" and tensor.numel():
            flat = aten.view(tensor, [-1])
            aten.copy_(flat, pyinterp.from_dlpack(NOISE[: tensor.numel()]))
            awkward = pyinterp.from_dlpack(np.array([self.pick(self.pick([HUGE, REALS]))]))
            if self.random.random() < 0.2:
                aten.copy_(aten.slice(flat, 0, -1), awkward)
        if tensor.dim():
            layout = self.mostly(None, [tensor.stride()[::-1], [0] * tensor.dim()])
            if layout and (not any(layout) or len(set(shape)) == 1):
                tensor = aten.as_strided(tensor, shape, layout)
        if device == "cpu" and self.random.random() < 0.1:
            tensor = tensor.freeze()
            self.frozen.append((tensor, contents(tensor)))
        return tensor


def copied(value):
    if isinstance(value, (tuple, list)):
        return [copied(item) for item in value]
    return aten.clone(value) if isinstance(value, pyinterp.Tensor) else value


def contents(value):
    """Reads every element of a result."""
    if isinstance(value, (tuple, list)):
        return [contents(item) for item in value]
    if isinstance(value, pyinterp.Tensor) and not value.is_meta and 0 < value.numel() < 10**6:
        wide = pyinterp.complex64 if value.is_complex() else pyinterp.float64
        return np.from_dlpack(aten._to_copy(value, dtype=wide)).tobytes()
    return None


def describe(value):
    if isinstance(value, pyinterp.Tensor):
        return f"<{value.dtype} {tuple(value.shape)} {tuple(value.stride())} {value.device}>"
    return f"[{', '.join(map(describe, value))}]" if isinstance(value, list) else repr(value)


def parameters_of(op):
    text = re.sub(r"(?<=[ (]Tensor)\([^)]*\)", "", str(op._schema))
    return [
        (a.name, re.search(rf"([\w?\[\]]+) {a.name}[=,)]", text)[1], a.has_default_value())
        for a in op._schema.arguments
    ]


def operators(pattern):
    return [op for packet in packets() for op in packet if re.search(pattern, str(op))]


class Trial:
    """Calls one operator, and writes each call to the journal before it is made."""

    def __init__(self, op, seed, journal):
        self.op, self.parameters, self.journal = op, parameters_of(op), journal
        self.arguments = Arguments(f"{seed} {op}")
        self.answered = False

    def call(self, given, note=""):
        text = f"{self.op}({', '.join(f'{k}={describe(v)}' for k, v in given.items())}){note}\0"
        self.journal[: len(text)] = text.encode()
        signal.alarm(60)  # A hang ends the process.
        try:
            result = self.op(**given)
        except ORDINARY as error:
            assert str(error), "an error without a message"
            return None
        self.answered = True
        return result

    def with_wrong_arguments(self, valid):
        arguments, parameters = self.arguments, self.parameters
        given = arguments.near(valid, parameters) if valid else arguments.for_call(parameters)
        contents(self.call(given))
        assert all(contents(t) == was for t, was in arguments.frozen), "a frozen tensor changed"


class Mistakes:
    """Stands for overrides with mistakes, on the operators that the one on trial calls."""

    def __init__(self):
        self.trial = None
        self.made = 0

    def __call__(self, op, args, kwargs, result):
        trial = self.trial
        if trial and op != trial.op and trial.arguments.random.random() < 0.4:
            self.trial = None  # Making a wrong result takes operators too.
            result = trial.arguments.spoiled(result)
            self.trial = trial
            self.made += 1
        return result

    def during(self, trial, valid):
        given = {name: copied(value) for name, value in valid.items()}
        self.trial = trial
        result = trial.call(given, " with wrong inner results")
        self.trial = None
        contents(result)


def try_all(seed, calls, pattern, journal):
    """Returns the share of operators that gave a result, and the number of wrong inner results."""
    recorded, mistakes = recorded_calls(), Mistakes()
    trials = [(Trial(op, seed, journal), recorded[op.name()]) for op in operators(pattern)]
    for trial, valid in trials:
        for i in range(calls):
            trial.with_wrong_arguments(trial.arguments.pick(valid) if valid and i % 2 else None)
    share = sum(trial.answered for trial, _ in trials) / len(trials)
    with watching(mistakes):
        for trial, valid in trials:
            for _ in range(calls // 4 if valid else 0):
                mistakes.during(trial, trial.arguments.pick(valid))
    return share, mistakes.made


def run_in_child(seed, calls, pattern, journal):
    journal.write_bytes(bytes(1 << 16))
    command = [sys.executable, "-m", __spec__.name, str(seed), str(calls), pattern, journal]
    tests = Path(__file__).parents[1]
    child = subprocess.run(command, cwd=tests, capture_output=True, text=True, check=False)
    last_call = journal.read_text().partition("\0")[0]
    assert child.returncode == 0, f"exit code {child.returncode} in {last_call}\n{child.stderr}"
    return ast.literal_eval(child.stdout)


def test_no_arguments_crash_or_hang_an_operator(tmp_path):
    share, mistakes = run_in_child(0, 40, "", tmp_path / "last-call")
    assert share > 0.85, "most operators must get past their checks, or this shows little"
    assert mistakes > 500


@pytest.mark.parametrize("order", [2, -2])
def test_a_norm_that_needs_singular_values_names_the_remedy(order):
    with pytest.raises(NotImplementedError, match=r"run_decompositions\(\).*host_torch\(\)"):
        pyinterp.ops.aten.linalg_norm(pyinterp.eye(2), order)


if __name__ == "__main__":
    with open(sys.argv[4], "r+b") as file:
        print(try_all(int(sys.argv[1]), int(sys.argv[2]), sys.argv[3], mmap.mmap(file.fileno(), 0)))
