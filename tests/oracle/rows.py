"""Rows, and what it means for pyinterp to agree with PyTorch on one."""

import builtins
import dataclasses
import math

import numpy as np
import pytest

import pyinterp

from .client import oracle
from .evaluate import evaluate

FLOATS = [f"torch.{name}" for name in ("float16", "bfloat16", "float32", "float64")]
INTS = [f"torch.{name}" for name in ("uint8", "int8", "int16", "int32", "int64")]
DTYPES = ["torch.bool", *INTS, *FLOATS]

# (relative, absolute), as in torch.testing.
TOLERANCES = {
    "float16": (1e-3, 1e-5),
    "bfloat16": (1.6e-2, 1e-5),
    "float32": (1.3e-6, 1e-5),
    "float64": (1e-7, 1e-7),
    "complex64": (1.3e-6, 1e-5),
}


@dataclasses.dataclass(frozen=True)
class Row:
    source: str
    tol: float | None = None  # Relative and absolute. 0 also tells 0.0 from -0.0.
    values: bool = True  # False for uninitialised or random results.
    strides: bool = False
    calls: bool = False  # Compare the operators that a TorchDispatchMode sees.
    meta: bool = True  # Run it on Meta too. False where the result depends on the data.
    may_raise: bool = False  # For sweeps: whichever PyTorch does, pyinterp must do.
    must_raise: bool = False
    match: str | None = None  # A pattern that pyinterp's message must hold.
    error: type[Exception] | None = None  # What pyinterp raises, if not PyTorch's type.


def row(source, **options):
    return source, options


def raises(source, match=None, *, meta=False, **options):
    return row(source, must_raise=True, match=match, meta=meta, **options)


def flatten(items, defaults):
    for item in items:
        if isinstance(item, str):
            yield Row(item, **defaults)
        elif isinstance(item, tuple):
            yield Row(item[0], **defaults | item[1])
        else:
            yield from flatten(item, defaults)


def compare(*items, **defaults):
    """A test of some rows, or lists of rows. `defaults` are options for all of them."""
    rows = list(flatten(items, defaults))

    @pytest.mark.parametrize("case", rows, ids=[f"{i}: {r.source}" for i, r in enumerate(rows)])
    def test(case):
        check(case)

    test.rows = rows
    return test


def check(case):
    __tracebackhide__ = True
    expected = oracle().answer(case.source, case.calls)
    devices = ["cpu", "meta"] if case.meta else ["cpu"]
    if "error" in expected:
        check_error(case, expected, devices if case.must_raise else ["cpu"])
        return
    assert not case.must_raise, "PyTorch raised nothing"
    for device in devices:
        actual = evaluate(pyinterp, case.source, device)
        assert_same(actual["result"], expected["result"], case, f"result on {device}")
    if case.calls:
        actual = evaluate(pyinterp, case.source, "cpu", pyinterp.TorchDispatchMode)
        assert actual["calls"] == expected["calls"], f"{actual['calls']} != {expected['calls']}"
        assert_same(actual["result"], expected["result"], case, "result under a mode")


def check_error(case, expected, devices):
    __tracebackhide__ = True
    kind = getattr(builtins, expected["error"])
    mistyped = issubclass(kind, (NameError, SyntaxError, AttributeError))
    assert (case.must_raise or case.may_raise) and not mistyped, f"PyTorch gave {expected}"
    if kind is NotImplementedError:  # PyTorch's word for a dtype that an operator does not take.
        kind = RuntimeError
    for device in devices:
        with pytest.raises(case.error or kind, match=case.match):
            evaluate(pyinterp, case.source, device)


def assert_same(actual, expected, case, where):
    __tracebackhide__ = True
    assert type(actual) is type(expected), f"{where}: {actual!r:.200} != {expected!r:.200}"
    if isinstance(expected, dict):
        assert_same_tensor(actual, expected, case, where)
    elif isinstance(expected, list):
        assert len(actual) == len(expected), f"{where}: {len(actual)} items, not {len(expected)}"
        for i, pair in enumerate(zip(actual, expected, strict=True)):
            assert_same(*pair, case, f"{where}[{i}]")
    elif isinstance(expected, float):
        close = math.isclose(actual, expected, rel_tol=1.3e-6 if case.tol is None else case.tol)
        assert close or repr(actual) == repr(expected), f"{where}: {actual} != {expected}"
    else:
        assert actual == expected, f"{where}:\n{actual}\n!=\n{expected}"


def assert_same_tensor(actual, expected, case, where):
    __tracebackhide__ = True
    on_meta = where.startswith("result on meta")
    for field in ["dtype", "shape"] + ["strides"] * case.strides + ["device"] * (not on_meta):
        assert actual[field] == expected[field], (
            f"{where}: {field} is {actual[field]}, and PyTorch's is {expected[field]}"
        )
    if not (case.values and actual["values"] and expected["values"]):
        return
    ours, theirs = (np.frombuffer(t["values"][1], t["values"][0]) for t in (actual, expected))
    if expected["dtype"] not in TOLERANCES:
        same = ours == theirs
    else:
        rtol, atol = TOLERANCES[expected["dtype"]] if case.tol is None else (case.tol, case.tol)
        same = np.isclose(ours, theirs, rtol, atol, equal_nan=True)
        if case.tol == 0 and expected["dtype"] != "complex64":
            same &= np.isnan(theirs) | (np.signbit(ours) == np.signbit(theirs))
    wrong = np.flatnonzero(~same)
    assert wrong.size == 0, (
        f"{where}: {wrong.size} of {same.size} values differ. At flat indices {wrong[:6]} "
        f"they are {ours[wrong[:6]].tolist()}, and PyTorch's are {theirs[wrong[:6]].tolist()}"
    )
