"""Symbolic sizes and guards. The file holds them as source text, which is parsed and never run."""

import ast
from functools import reduce
from typing import TYPE_CHECKING, Any

from .description import leaves, size_check
from .literals import only_item

if TYPE_CHECKING:
    from .description import Check, Port

MAX_EXPRESSION_CHARACTERS = 20_000
# fmt: off
OPERATORS: dict[type[ast.AST], str] = {
    ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "truediv", ast.FloorDiv: "floordiv",
    ast.Mod: "mod", ast.Pow: "pow", ast.LShift: "lshift", ast.RShift: "rshift", ast.BitAnd: "and_",
    ast.BitOr: "or_", ast.USub: "neg", ast.UAdd: "pos", ast.Not: "not_", ast.Eq: "eq",
    ast.NotEq: "ne", ast.Lt: "lt", ast.LtE: "le", ast.Gt: "gt", ast.GtE: "ge",
}
FUNCTIONS = {
    "int": "math.trunc", "torch.sym_int": "math.trunc", "torch.sym_float": "float",
    "torch.sym_max": "max", "torch.sym_min": "min", "torch.sym_not": "operator.not_",
    "torch.sym_ite": "if", "torch.sym_sqrt": "math.sqrt", "torch._sym_sqrt": "math.sqrt",
    **{name: name for name in ("min", "max", "abs", "float", "round")},
    **{f"math.{name}": f"math.{name}" for name in ("floor", "ceil", "trunc", "sqrt")},
    **{f"_operator.{name}": f"operator.{name}" for name in OPERATORS.values()},
}
# fmt: on


class NotAboutSizes(Exception):
    """A guard on strides, which a Program leaves free, or on something that is not an input."""


def function_named(name: str) -> str:
    if name not in FUNCTIONS:
        raise NotImplementedError(f"the function {name!r:.200} is not supported")
    return FUNCTIONS[name]


def parse(text: str) -> ast.expr:
    if len(text) > MAX_EXPRESSION_CHARACTERS:
        raise ValueError(f"an expression has more than {MAX_EXPRESSION_CHARACTERS} characters")
    try:
        return ast.parse(text.strip(), mode="eval").body
    except (SyntaxError, MemoryError) as error:  # The parser's stack overflows as a MemoryError.
        raise ValueError(f"cannot read the expression {text!r:.200}: {error}") from None


def example(size: Any) -> Any:
    """The value that a size had during export, or None if it depended on data."""
    kind, content = only_item(size)
    if kind != "as_expr":
        return content
    return only_item(content["hint"])[1] if content.get("hint") else None


def describe(size: Any) -> int | str:
    """A size as an int, or as text such as "2*s0 + 1"."""
    kind, content = only_item(size)
    return _text(parse(content["expr_str"])) if kind == "as_expr" else int(content)


def _text(node: ast.expr, parent: str = "") -> str:
    match node:
        case ast.Call(ast.Name("Symbol"), [ast.Constant(name)]):
            return str(name)
        case ast.Call(ast.Name("Integer"), [number]):
            return ast.unparse(number)
        case ast.Call(ast.Name("Add"), terms):
            text = " + ".join(_text(term) for term in terms).replace("+ -", "- ")
            return f"({text})" if parent == "Mul" else text
        case ast.Call(ast.Name("Mul"), factors):
            return "*".join(_text(factor, "Mul") for factor in factors)
        case ast.Call(ast.Name(function), args):
            return f"{function}({', '.join(_text(arg) for arg in args)})"
    return ast.unparse(node)


def _linear(size: str) -> tuple[int, str, int] | None:
    """(a, symbol, b) for the text of a*symbol + b, which is all that export derives from a Dim."""
    symbol, scale, offset = "", 1, 0
    for term in size.replace(" - ", " + -").split(" + "):
        factor, _, name = term.rpartition("*")
        if term.removeprefix("-").isdecimal():
            offset += int(term)
        elif not symbol and name.isidentifier() and (not factor or factor.isdecimal()):
            symbol, scale = name, int(factor or 1)
        else:
            return None
    return (scale, symbol, offset) if symbol else None


def shape_checks(inputs: list[Port], ranges: Any) -> list[Check]:
    """Fixed sizes, the ranges of dynamic ones, and the agreement of those that share a symbol."""
    checks: list[Check] = []
    dynamic = []
    for port in inputs:
        for dim, size in enumerate(port["shape"]):
            if isinstance(size, int):
                checks.append(size_check(port, dim, size, size))
            elif form := _linear(size):
                dynamic.append((port, dim, size, *form))

    known: dict[str, tuple[Any, str]] = {}
    # A symbol is best read from a dimension that is just that symbol.
    for port, dim, size, scale, symbol, offset in sorted(dynamic, key=lambda d: d[2] != d[4]):
        where = f"dimension {dim} of input '{port['name']}'"
        first = symbol not in known
        if first:
            actual = ("size", port["value"], dim)
            known[symbol] = ("operator.floordiv", ("operator.sub", actual, offset), scale), where
            checks += _range_checks(actual, where, ranges.get(symbol), scale, offset)
        value, source = known[symbol]
        if size == symbol:
            text = f"the same as {source}"
        else:
            text = f"of the form {size}" if first else f"{size}, where {symbol} comes from {source}"
        if size != symbol or not first:
            expected = ("operator.add", ("operator.mul", value, scale), offset)
            checks.append(size_check(port, dim, expected, text))
    return checks


def _range_checks(actual: Any, where: str, bounds: Any, scale: int, offset: int) -> list[Check]:
    low, high = (bounds["min_val"], bounds["max_val"]) if bounds else (None, None)
    # Export assumes 2 or more so as not to specialise, but its graph also holds for 1.
    low = 1 if low == 2 else low
    return [
        {
            "condition": (comparison, actual, scale * int(bound) + offset),
            "message": f"{where} must be {words} {scale * int(bound) + offset}",
        }
        for bound, comparison, words in [
            (low, "operator.ge", "at least"),
            (high, "operator.le", "at most"),
        ]
        if bound is not None
    ]


def guard_checks(guards: list[str], sources: dict[str, Any]) -> list[Check]:
    """`sources` gives the value that each spelling of an input, such as "L['x']", stands for."""
    checks: list[Check] = []
    for guard in dict.fromkeys(guards):
        try:
            condition = _condition(parse(guard), sources)
        except NotAboutSizes:
            continue
        list(leaves(condition))  # Refuses one that is nested too deeply.
        checks.append({"condition": condition, "message": f"the program needs {guard}"})
    return checks


def _condition(root: ast.expr, sources: dict[str, Any]) -> Any:
    def source(node: ast.expr) -> Any:
        if ast.unparse(node) not in sources:
            raise NotAboutSizes
        return sources[ast.unparse(node)]

    def apply(op: ast.AST, *args: ast.expr) -> Any:
        return (f"operator.{OPERATORS[type(op)]}", *map(visit, args))

    def visit(node: ast.expr) -> Any:
        match node:
            case ast.Constant(int() | float() as number):
                return number
            case ast.Name("inf") | ast.Attribute(ast.Name("math"), "inf"):
                return float("inf")
            case ast.Subscript(ast.Call(ast.Attribute(tensor, "size"), []), ast.Constant(int(dim))):
                return ("size", source(tensor), dim)
            case ast.Subscript(ast.Call(ast.Attribute(_, "stride"))):
                raise NotAboutSizes
            case ast.Call(ast.Attribute(_, "storage_offset")):
                raise NotAboutSizes
            case ast.Subscript() | ast.Attribute() if ast.unparse(node).startswith("L["):
                return source(node)
            case ast.UnaryOp(op, operand) if type(op) in OPERATORS:
                return apply(op, operand)
            case ast.BinOp(left, op, right) if type(op) in OPERATORS:
                return apply(op, left, right)
            case ast.Compare(left, ops, others) if all(type(op) in OPERATORS for op in ops):
                return reduce(_both, map(apply, ops, [left, *others], others, strict=False))
            case ast.BoolOp(op, values):
                return reduce(_both if isinstance(op, ast.And) else _either, map(visit, values))
            case ast.IfExp(test, body, orelse):
                return ("if", visit(test), visit(body), visit(orelse))
            case ast.Call(function, args, []) if ast.unparse(function) in FUNCTIONS:
                name = FUNCTIONS[ast.unparse(function)]
                if name in ("min", "max"):
                    return reduce(lambda a, b: (name, a, b), map(visit, args))
                return (name, *map(visit, args))
        raise ValueError(f"a guard holds {ast.unparse(node)!r:.200}, which is not arithmetic")

    return visit(root)


def _both(a: Any, b: Any) -> Any:
    return ("if", a, b, False)


def _either(a: Any, b: Any) -> Any:
    return ("if", a, True, b)
