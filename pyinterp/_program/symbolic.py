"""Symbolic sizes. The file holds them as source text, which is parsed and never run."""

import ast
from functools import reduce
from typing import Any

from .literals import only_item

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
# The functions of SymPy in which a size may be written. Those of two numbers fold over more.
SYMPY_BINARY = {
    "Add": "operator.add", "Mul": "operator.mul", "Pow": "operator.pow",
    "PowByNatural": "operator.pow", "FloatPow": "operator.pow", "FloorDiv": "operator.floordiv",
    "CleanDiv": "operator.floordiv", "Mod": "operator.mod", "PythonMod": "operator.mod",
    "Rational": "operator.truediv", "IntTrueDiv": "operator.truediv",
    "FloatTrueDiv": "operator.truediv", "Max": "max", "Min": "min",
}
SYMPY_UNARY = {
    "floor": "math.floor", "FloorToInt": "math.floor", "ceiling": "math.ceil",
    "CeilToInt": "math.ceil", "TruncToInt": "math.trunc", "RoundToInt": "round",
    "ToFloat": "float", "Abs": "abs",
}
# fmt: on


def function_named(name: str) -> str:
    if name.startswith("torch._functorch."):
        raise NotImplementedError(
            "the graph calls torch.vmap; save it after run_decompositions(), which removes that"
        )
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


def linear(size: str) -> tuple[int, str, int] | None:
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


def formula(size: Any, symbols: dict[str, Any]) -> Any:
    """A size as a condition of the description, given such a condition for each symbol."""
    kind, content = only_item(size)
    if kind != "as_expr":
        return content

    def visit(node: ast.expr) -> Any:
        match node:
            case ast.Constant(int() as number):
                return number
            case ast.UnaryOp(ast.USub(), ast.Constant(int() as number)):
                return -number
            case ast.Call(ast.Name("Integer"), [number]):
                return visit(number)
            case ast.Call(ast.Name("Float"), [ast.Constant(str() as digits)]):
                return float(digits)
            case ast.Call(ast.Name("Symbol"), [ast.Constant(str() as name)]) if name in symbols:
                return symbols[name]
            case ast.Call(ast.Name(name), [operand]) if name in SYMPY_UNARY:
                return (SYMPY_UNARY[name], visit(operand))
            case ast.Call(ast.Name(name), [_, _, *_] as operands) if name in SYMPY_BINARY:
                return reduce(lambda a, b: (SYMPY_BINARY[name], a, b), map(visit, operands))
        raise NotImplementedError(
            f"the size {describe(size)!s:.200} cannot be checked against the inputs"
        )

    return visit(parse(content["expr_str"]))
