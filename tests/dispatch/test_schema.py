import json
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import pyinterp
from pyinterp import parse_schema

CONFORMANCE = Path(__file__).with_name("conformance") / "aten_schemas.jsonl"


def test_conformance_rows():
    rows = [json.loads(line) for line in CONFORMANCE.read_text().splitlines()]
    assert len(rows) > 1000
    for row in rows:
        schema = parse_schema(row["text"])
        assert row == {
            "text": str(schema),
            "arguments": [argument.name for argument in schema.arguments],
            "kwarg_only": [argument.name for argument in schema.arguments if argument.kwarg_only],
            "returns": len(schema.returns),
            "is_mutable": schema.is_mutable,
        }


@pytest.mark.parametrize(
    ("written", "printed"),
    [
        ("ScalarType? x=long", "ScalarType? x=4"),
        ("ScalarType x=bfloat16", "ScalarType x=15"),
        ("MemoryFormat x=contiguous_format", "MemoryFormat x=0"),
        ("Layout? x=strided", "Layout? x=0"),
        ("Device x='cpu'", 'Device x="cpu"'),
        ("int x=Mean", "int x=1"),
        ("int[2] x=[1,1]", "int[2] x=1"),
        ("int[1] x=1", "int[1] x=[1]"),
        ("int[] x=[1,1]", "int[] x=[1, 1]"),
        ("SymInt[2] x=1", "SymInt[2] x=[1, 1]"),
        ("float x=2", "float x=2."),
        ("float x=-0.0", "float x=-0."),
        ("float x=1e-5", "float x=1.0000000000000001e-05"),
        ("float[] x=[1, -inf]", "float[] x=[1., -inf]"),
        ("str x='a\"b'", r'str x="a\"b"'),
        ("str x='é\t'", r'str x="\303\251\t"'),
        ("Tensor ( a ! -> a | b ) [ ] x", "Tensor(a! -> a|b)[] x"),
        ("Tensor!? x", "Tensor!? x"),
        ("\r\n\tTensor x,\r\n*,int y\r\n", "Tensor x, *, int y"),
        ("(int,Tensor?)[] x,...", "(int, Tensor?)[] x, ..."),
    ],
)
def test_spellings_print_in_one_form_and_parse_back(written, printed):
    schema = parse_schema(f"f({written})->()")
    assert str(schema) == f"f({printed}) -> ()"
    assert parse_schema(str(schema)) == schema


@pytest.mark.parametrize(
    "returns", ["Tensor", "Tensor out", "(Tensor a, int)", "((int, int))", "...", "(int, ...)"]
)
def test_returns_print_as_written(returns):
    assert str(parse_schema(f"ns::f.x() -> {returns}")) == f"ns::f.x() -> {returns}"


def test_schemas_that_differ_in_any_part_are_unequal():
    arguments = ["int x", "SymInt x", "int y", "int x=1", "int x=2", "*, int x", "int(a!) x"]
    schemas = [parse_schema(f"f({text}) -> ()") for text in arguments]
    assert all((a == b) == (a is b) for a in schemas for b in schemas)


@settings(derandomize=True, deadline=None, max_examples=200)
@given(st.floats(allow_nan=False), st.integers(-(2**63), 2**63 - 1), st.text())
def test_defaults_survive_printing(real, integer, text):
    quoted = text.replace("\\", "\\\\").replace("'", "\\'")
    schema = parse_schema(f"f(float a={real}, int b={integer}, str c='{quoted}') -> ()")
    again = parse_schema(str(schema))
    assert [argument.default_value for argument in again.arguments] == [real, integer, text]


# A § marks where the caret must point.
@pytest.mark.parametrize(
    ("marked", "reason"),
    [
        ("§", "expected an operator name"),
        ("a::b§::c() -> ()", r"expected '\('"),
        ("f.§default() -> ()", "'default' is not a legal overload name"),
        ("f.§__x() -> ()", "two underscores"),
        ("f(Tensor x, int §x) -> ()", "duplicate argument name 'x'"),
        ("f(Tensor§) -> ()", "expected an argument name"),
        ("f(Tensor x §int y) -> ()", "expected ',' or"),
        ("f(Tensor x,§) -> ()", "expected a type"),
        ("f(§tensor x) -> ()", "unknown type 'tensor'"),
        ("f(§Dict(int) x) -> ()", "Dict takes 2"),
        ("f(int[2]?§? x=1) -> ()", "already optional"),
        ("f(Tensor(§!) x) -> ()", "expected an alias set"),
        ("f(*, int a, §*, int b) -> ()", "only once"),
        ("f(..., §int a) -> ()", "nothing may follow"),
        ("f(int a=1, §int b) -> ()", "without a default follows"),
        ("f(int a=§1.5) -> ()", "does not fit the type int"),
        ("f(int a=§None) -> ()", "does not fit the type int"),
        ("f(bool a=§1) -> ()", "does not fit the type bool"),
        ("f(Tensor a=§None) -> ()", "does not fit the type Tensor"),
        ("f(int[] a=§1) -> ()", "does not fit"),
        ("f(int[] a=[1, §'x']) -> ()", "does not fit the type int"),
        ("f(ScalarType a=§99) -> ()", "does not fit"),
        ("f(Device a=§'tpu') -> ()", "does not fit"),
        ("f(bool a=§true) -> ()", "unknown constant"),
        ("f(int a=§99999999999999999999) -> ()", "out of range"),
        ("f(float a=§1.2.3) -> ()", "expected a number"),
        ("f(str a=§'x) -> ()", "no closing quote"),
        (r"f(str a='§\q') -> ()", "unknown escape"),
        ("f(int[§1000000000] a=1) -> ()", "from 0 to 256"),
        ("f(str a='é', int §é) -> ()", "expected an argument name"),
        ("f(Tensor x)§", "expected '->'"),
        ("f() -> Tensor§, Tensor", "expected the end"),
        ("f() -> ()§\0", "expected the end"),
    ],
)
def test_a_mistake_is_pointed_at(marked, reason):
    offset = marked.index("§")
    with pytest.raises(RuntimeError, match=f"column {offset + 1}: .*{reason}") as caught:
        parse_schema(marked.replace("§", ""))
    assert str(caught.value).splitlines()[-1] == " " * (2 + offset) + "^"


def test_an_error_in_a_long_schema_gives_the_line_and_a_short_excerpt():
    lines = [f"int a{i}" for i in range(500)]
    lines[300] = "  Tensr x"
    with pytest.raises(RuntimeError, match="line 301, column 3") as caught:
        parse_schema("f({}) -> ()".format(",\n".join(lines)))
    _, excerpt, caret = str(caught.value).splitlines()
    assert len(excerpt) < 100
    assert excerpt[caret.index("^") :].startswith("Tensr x")


def test_size_limit():
    assert parse_schema("f() -> ()".ljust(65536)).name == "f"
    with pytest.raises(RuntimeError, match="limit is 64 KiB"):
        parse_schema("f() -> ()".ljust(65537))


@pytest.mark.parametrize(("opening", "closing"), [("(", ")"), ("", "[]"), ("Future(", ")")])
def test_depth_limit(opening, closing):
    def nested(depth):
        return f"f({opening * depth}int{closing * depth} x) -> ()"

    assert str(parse_schema(nested(32))) == nested(32)
    for depth in (33, 8000):
        with pytest.raises(RuntimeError, match="nested at most 32 deep"):
            parse_schema(nested(depth))


def test_a_subinterpreter_parses_and_reports_errors():
    with pyinterp.Interpreter() as tenant:
        tenant.exec("from pyinterp import parse_schema")
        assert tenant.eval("str(parse_schema('f(int x=1)->int'))") == "f(int x=1) -> int"
        with pytest.raises(RuntimeError, match="column 3"):
            tenant.exec("parse_schema('f(')")
