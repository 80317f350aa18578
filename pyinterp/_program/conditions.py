"""What an exported graph requires of its inputs. Each condition is checked, or the load fails."""

from __future__ import annotations

import ast
import re
from dataclasses import dataclass
from functools import reduce
from typing import TYPE_CHECKING, Any

from . import symbolic
from .description import leaves
from .symbolic import FUNCTIONS, OPERATORS

if TYPE_CHECKING:
    from .description import Check, Port

Path = tuple[Any, ...]


@dataclass
class Input:
    """A leaf of the user's arguments."""

    paths: list[Path]  # the keys that lead to it, with a namedtuple's by name and by position
    placeholder: str  # its name in the graph
    value: Any  # a reference, or the literal that it was fixed to
    port: Port | None  # None for a literal
    record: Any  # the file's record of the tensor or the number


@dataclass
class Measure:
    """A dimension of an input, or an input that is a number."""

    actual: Any
    words: str
    size: Any  # the file's record of what it must be
    is_dimension: bool


def input_checks(inputs: list[Input], ranges: Any, guards: list[str]) -> list[Check]:
    checks, symbols = _size_checks(_measures(inputs), ranges)
    reader = GuardReader(inputs, symbols)
    for guard in dict.fromkeys(guards):
        condition = reader.condition(symbolic.parse(guard))
        checks.append({"condition": condition, "message": f"the program needs {guard}"})
    for check in checks:
        for _ in leaves(check["condition"]):  # Refuses one that is nested too deeply.
            pass
    return checks


def _measures(inputs: list[Input]) -> list[Measure]:
    measures = []
    for given in inputs:
        if given.port is None:
            continue
        words = f"input '{given.port['name']}'"
        if given.port["dtype"] is None:
            measures.append(Measure(given.value, words, given.record, False))
            continue
        for dim, size in enumerate(given.record["sizes"]):
            actual = ("size", given.value, dim)
            measures.append(Measure(actual, f"dimension {dim} of {words}", size, True))
    return measures


def _size_checks(measures: list[Measure], ranges: Any) -> tuple[list[Check], dict[str, Any]]:
    """Fixed sizes, ranges, and the agreement of sizes that share a symbol.

    It also gives the way to compute each symbol from the inputs.
    """
    checks: list[Check] = []
    symbols: dict[str, Any] = {}
    origins: dict[str, Measure] = {}
    described = [(measure, symbolic.describe(measure.size)) for measure in measures]
    # A symbol is best read from a size that is just that symbol.
    for measure, text in sorted(described, key=lambda pair: not str(pair[1]).isidentifier()):
        form = symbolic.linear(text) if isinstance(text, str) else None
        if form is None or form[1] in symbols:
            continue
        scale, symbol, offset = form
        origins[symbol] = measure
        solved = ("operator.floordiv", ("operator.sub", measure.actual, offset), scale)
        symbols[symbol] = measure.actual if text == symbol else solved
        if bounds := ranges.get(symbol):
            checks += _range_checks(measure, bounds, scale, offset)

    for measure, text in described:
        form = symbolic.linear(text) if isinstance(text, str) else None
        if form is not None:
            symbol = form[1]
            origin = origins[symbol]
            if origin is measure and text == symbol:
                continue
            if origin is measure:
                text = f"of the form {text}"
            elif text == symbol:
                text = f"the same as {origin.words}"
            else:
                text = f"{text}, where {symbol} comes from {origin.words}"
        condition = ("operator.eq", measure.actual, symbolic.formula(measure.size, symbols))
        checks.append({"condition": condition, "message": f"{measure.words} must be {text}"})
    return checks, symbols


def _range_checks(measure: Measure, bounds: Any, scale: int, offset: int) -> list[Check]:
    low, high = bounds["min_val"], bounds["max_val"]
    if low == 2 and measure.is_dimension:
        # Export assumes 2 or more so as not to specialise on 0 or 1, and PyTorch admits both.
        low = 0
    checks: list[Check] = []
    for bound, comparison, words in [(low, "ge", "at least"), (high, "le", "at most")]:
        if bound is not None:
            limit = scale * int(bound) + offset
            condition = (f"operator.{comparison}", measure.actual, limit)
            message = f"{measure.words} must be {words} {limit}"
            checks.append({"condition": condition, "message": message})
    return checks


class GuardReader:
    """Translates guards, which are Python expressions over the arguments, as L['x'].size()[0]."""

    def __init__(self, inputs: list[Input], symbols: dict[str, Any]) -> None:
        self._symbols = symbols
        self._by_placeholder = {given.placeholder: given for given in inputs}
        self._by_path: dict[Path, Input] = {}
        for index, given in enumerate(inputs):
            self._by_path["flat_args", index] = given  # as strict export spells it
            for name, *keys in given.paths:
                star, _, position = name.rpartition("_")  # *args are named args_0, args_1.
                if position.isdecimal():
                    self._by_path[star, int(position), *keys] = given
        for given in inputs:
            self._by_path.update(dict.fromkeys(given.paths, given))

    def condition(self, node: ast.expr) -> Any:
        match node:
            case ast.Constant(int() | float() as number):
                return number
            case ast.Name("inf") | ast.Attribute(ast.Name("math"), "inf"):
                return float("inf")
            case ast.Subscript(ast.Call(ast.Attribute(tensor, "size"), []), ast.Constant(int(dim))):
                return ("size", self._tensor(tensor).value, dim)
            # A program takes any layout and acts as it would on the exported one, so that is the
            # layout to which a guard applies. What the guard says about sizes still counts.
            case ast.Subscript(ast.Call(ast.Attribute(tensor, "stride"), []), ast.Constant(int(i))):
                return symbolic.formula(self._tensor(tensor).record["strides"][i], self._symbols)
            case ast.Call(ast.Attribute(tensor, "storage_offset"), []):
                return symbolic.example(self._tensor(tensor).record["storage_offset"]) or 0
            case ast.Compare(left, [ast.Eq()], [ast.Constant(str() | None as constant)]):
                return bool(self._input(left).value == constant)
            case ast.Subscript() | ast.Attribute() if _keys(node) is not None:
                return self._input(node).value
            case ast.UnaryOp(op, operand) if type(op) in OPERATORS:
                return self._apply(op, operand)
            case ast.BinOp(left, op, right) if type(op) in OPERATORS:
                return self._apply(op, left, right)
            case ast.Compare(left, ops, others) if all(type(op) in OPERATORS for op in ops):
                return reduce(_both, map(self._apply, ops, [left, *others], others, strict=False))
            case ast.BoolOp(op, values):
                join = _both if isinstance(op, ast.And) else _either
                return reduce(join, map(self.condition, values))
            case ast.IfExp(test, body, orelse):
                return ("if", *map(self.condition, (test, body, orelse)))
            case ast.Call(function, args, []) if ast.unparse(function) in FUNCTIONS:
                name = FUNCTIONS[ast.unparse(function)]
                if name in ("min", "max"):
                    return reduce(lambda a, b: (name, a, b), map(self.condition, args))
                return (name, *map(self.condition, args))
        raise ValueError(f"a guard holds {ast.unparse(node)!r:.200}, which is not arithmetic")

    def _apply(self, op: ast.AST, *operands: ast.expr) -> Any:
        return (f"operator.{OPERATORS[type(op)]}", *map(self.condition, operands))

    def _tensor(self, node: ast.expr) -> Input:
        given = self._input(node)
        if given.port is None or given.port["dtype"] is None:
            raise ValueError(f"a guard takes {ast.unparse(node):.200} for a tensor, and it is not")
        return given

    def _input(self, node: ast.expr) -> Input:
        keys = _keys(node) or ()
        # The file does not keep the name of **kwargs, only of what was passed in it. Nor does it
        # keep the keys of every custom container, but export names a placeholder after them.
        placeholder = re.sub(r"\W", "_", "_".join(map(str, keys))).lower()
        found = (
            self._by_path.get(keys)
            or self._by_path.get(keys[1:])
            or self._by_placeholder.get(placeholder)
        )
        if found is None:
            raise NotImplementedError(
                f"a guard is about {ast.unparse(node):.200}, which is not one of the inputs, "
                "so it cannot be checked"
            )
        return found


def _keys(node: ast.expr) -> Path | None:
    """("d", "field", 0) for L['d'].field[0]."""
    match node:
        case ast.Name("L"):
            return ()
        case ast.Subscript(outer, ast.Constant(key)) | ast.Attribute(outer, key):
            start = _keys(outer)
            return None if start is None else (*start, key)
    return None


def _both(a: Any, b: Any) -> Any:
    return ("if", a, b, False)


def _either(a: Any, b: Any) -> Any:
    return ("if", a, True, b)
