"""Signed results, and the checker that compares them with what an interpreter must see."""

import pyinterp
from pyinterp import Tensor
from pyinterp._stress import checker

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from typing import Any

    from pyinterp._stress.checker import Tally as Tally

# The probe is aten::neg of 1. The base kernel answers -1, and each handler its own signature.
neg = pyinterp.ops.aten.neg.default
ONE = pyinterp.tensor(1.0, dtype=pyinterp.float64)
BASE = -1.0
_SERIALS = 2**30


def signature(owner: int, serial: int = 0) -> float:
    """Names one handler of one interpreter. A float64 holds it exactly."""
    return float(owner * _SERIALS + serial % _SERIALS)


def serial_of(value: float, owner: int) -> int | None:
    """None unless the value is a signature of this owner's."""
    return int(value) % _SERIALS if value // _SERIALS == owner else None


def signed(value: float) -> Tensor:
    return pyinterp.tensor(value, dtype=pyinterp.float64)


def sign_probe(owner: int) -> None:
    """Override the probe in this interpreter, for good."""
    result = signed(signature(owner))
    pyinterp.override(neg, lambda base, x: result)


def describe(value: object) -> str:
    if type(value) is float and value >= _SERIALS:
        return "handler {1} of tenant {0}".format(*divmod(int(value), _SERIALS))
    return "the base kernel" if value == BASE else repr(value)[:300]


class Checker(checker.Checker):
    def fail(self, what: str, got: object, expected: object) -> None:
        self.add((0, 1, [f"{what}: got {describe(got)}, expected {describe(expected)}"]))

    def equal(self, what: str, got: object, expected: object) -> None:
        self.checked += 1
        if got != expected:
            self.fail(what, got, expected)

    def repeat(self, op: Callable[[Tensor], Tensor], expected: object, count: int) -> None:
        for _ in range(count):
            if (got := op(ONE).tolist()) != expected:
                self.fail(str(op), got, expected)
        self.checked += count

    def raises(
        self, kind: type[BaseException], text: str, function: Callable[..., Any], *args: object
    ) -> BaseException | None:
        """Check that a call raises `kind` with `text` in its message, and return the exception."""
        self.checked += 1
        try:
            got = function(*args)
        except Exception as error:
            if isinstance(error, kind) and text in str(error):
                return error
            got = error
        self.fail(getattr(function, "__name__", "a call"), got, f"{kind.__name__}: {text}")
        return None


def probe(expected: float, count: int) -> Tally:
    check = Checker()
    check.repeat(neg, expected, count)
    return check.tally()


def numbers(seed: int) -> Iterator[int]:
    """Pseudo-random numbers, for tenants, which start much faster without the random module."""
    while True:
        seed = (seed * 6364136223846793005 + 1442695040888963407) % 2**64
        yield seed >> 33
