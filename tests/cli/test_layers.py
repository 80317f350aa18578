"""`run --layers`, `--plot`, `--profile` and `--precision`."""

from pathlib import Path

import numpy as np
import pytest
from programs.archives import MODEL as MODEL_ENTRY
from programs.archives import Graph, encode, write

MODEL = """
import pyinterp
def load(): return pyinterp.tensor([[0.3, 0.7], [0.11, 0.13]]).repeat(32, 32)
def forward(weight, x):
    x = x.repeat(32)[None]
    with pyinterp.module_scope("mask"):
        pyinterp.full([2], float("-inf")) + 1
    for i in range(3):
        with pyinterp.module_scope(f"layers.{i}", "Block"):
            with pyinterp.module_scope("proj", "Linear"):
                x = pyinterp.nn.functional.linear(x, weight)
            with pyinterp.module_scope("act", "Abs"):
                x = x.abs()
            x.mul_(0.1)
    return x
"""
RUN = "run model.py --input x.json --tenant plain"


def in_layer(number, result):
    decorator = f"@pyinterp.after('aten::abs', where='layers.{number}')"
    return f"import pyinterp\n{decorator}\ndef f(y, x): return {result}"


def test_the_report_says_where_a_tenant_first_differs_and_by_how_much(cli):
    result = cli(f"{RUN} --tenant a=a.py --layers", model=MODEL, a=in_layer(1, "y * 1.5"))
    assert (result.code, result.err) == (0, "")
    assert "after aten::abs in layers.1 (1)" in result.out
    assert "plain: the same as the base in all 10 modules" in result.out
    assert "a: first leaves the base in layers.1.act (Abs)" in result.out
    shown = {name: row[1] for name, row in result.rows.items() if name.startswith("layers.")}
    assert shown == dict.fromkeys(["layers.1.act", "layers.1", "layers.2"], "5.00e-01")
    assert "infinity" not in result.out


@pytest.mark.parametrize(("value", "kind"), [("y / 0", "infinity"), ("y * float('nan')", "NaN")])
def test_the_first_value_that_is_not_finite_is_placed(cli, value, kind):
    result = cli(f"{RUN} --tenant a=a.py --layers", model=MODEL, a=in_layer(1, value))
    assert f"a: first {kind} in layers.1.act, from aten::abs" in result.out


def test_a_difference_in_a_modules_own_code_is_not_put_down_to_the_next_module(cli):
    model = MODEL.replace(
        'with pyinterp.module_scope("proj"',
        'x = x.neg()\n            with pyinterp.module_scope("proj"',
    )
    result = cli(f"{RUN} --tenant a=keep_sign.py --layers", model=model)
    assert "a: first leaves the base in layers.0 (Block), before layers.0.proj" in result.out


def test_a_model_with_no_modules_is_told_how_to_name_them(cli):
    assert "name them with module_scope" in cli(f"{RUN} --layers").out


def test_the_plot_names_each_tenant(cli):
    files = {"a": in_layer(0, "y * 1.5"), "b": in_layer(2, "y / 0")}
    assert (
        cli(f"{RUN} --tenant _a=a.py --tenant b=b.py --plot p.svg", model=MODEL, **files).code == 0
    )
    picture = Path("p.svg").read_text()
    labels = ["plain (same as the base)", "_a", "b (not finite from the dashed line)", "layers.2"]
    assert [label for label in labels if f"<!-- {label} -->" not in picture] == []
    refused = cli(f"{RUN} --plot p.txt")
    assert refused.code == 2 and "such as .png" in refused.err and not refused.out


def test_the_profile_is_by_operator_and_by_module(cli):
    result = cli(f"{RUN} --profile", model=MODEL)
    assert result.rows["aten::mm"][0] == "3" and "layers.0.proj" in result.rows


def test_a_precision_is_for_one_tenant(cli):
    result = cli(f"{RUN} --tenant small --precision small=int8", model=MODEL)
    assert (result.code, result.err, result.rows["small"][0]) == (0, "", "int8")
    assert float(result.rows["plain"][-1]) == 0 < float(result.rows["small"][-1])
    assert "must be int8 or int4 or bf16" in cli(f"{RUN} --precision int3").err
    assert "there is no --tenant x" in cli(f"{RUN} --precision x=int8").err


STEPS = """
import pyinterp
load = dict
def forward(weights, x):
    for i in range(3):
        x = pyinterp.module_scope(f"layers.{{i}}", "Block")(block)(x)
    return {}
def block(x):
    with pyinterp.module_scope("fc"):
        return x * 2
"""


@pytest.mark.parametrize("result", ["x.neg()", "x.neg().argmax()"])
def test_a_difference_after_the_last_module_is_reported(cli, result):
    out = cli(f"{RUN} --tenant a=keep_sign.py --layers", model=STEPS.format(result)).out
    assert "a: first leaves the base in the model's outputs, after layers.2\n" in out
    assert "plain: the same as the base in all 6 modules" in out


@pytest.mark.parametrize("layer", ["layers.1", "layers.2"])
@pytest.mark.parametrize("result", ["x", "(base(x), x)[1]", "kept", "base(x)[:1]"])
def test_a_replaced_module_is_where_the_difference_begins(cli, layer, result):
    file = "import pyinterp\nkept = pyinterp.ones(2).freeze()\n"
    file += f"pyinterp.override_module({layer!r}, lambda base, x: {result})"
    out = cli(f"{RUN} --tenant a=a.py --layers", model=STEPS.format("x"), a=file).out
    assert f"a: first leaves the base in {layer} (Block)\n" in out


@pytest.mark.parametrize("decomposed", [False, True])
def test_a_write_to_state_is_not_a_modules_result(cli, decomposed):
    graph = Graph()
    x, level = graph.input("x", 2), graph.buffer("block.level", np.ones(2, np.float32))
    with graph.module("block", "Block"):
        y = graph.call("add.Tensor", graph.call("neg", x), level)
        halved = graph.call("mul.Tensor", level, 0.5)
        if not decomposed:
            graph.call("copy_", level, halved)
    entries = graph.entries(y)
    if decomposed:
        module = entries[MODEL_ENTRY]["graph_module"]
        module["graph"]["outputs"].insert(0, encode(halved))
        mutation = {"buffer_mutation": {"buffer_name": "block.level"}}
        module["signature"]["output_specs"].insert(0, mutation)
    write("model.pt2", entries)
    result = cli("run model.pt2 --input x.json --tenant a=keep_sign.py --layers")
    assert "a: first leaves the base in block (Block)\n" in result.out
    assert result.rows["block"][0] == "6.00e+00"


@pytest.mark.parametrize(("value", "kind"), [("inf", "infinity"), ("nan", "NaN")])
def test_a_value_that_an_override_makes_without_an_operator_is_placed(cli, value, kind):
    file = f"""
import pyinterp
@pyinterp.override_module("layers.1")
def spoil(base, x):
    y = base(x)
    memoryview(y)[0] = float("{value}")
    return y
"""
    out = cli(f"{RUN} --tenant a=a.py --layers", model=STEPS.format("x"), a=file).out
    assert f"a: first {kind} in layers.1, from its override" in out


def test_complex_values_differ_by_their_imaginary_parts_too(cli):
    model = """
import pyinterp
load = dict
@pyinterp.module_scope("pair")
def forward(weights, x): return pyinterp.view_as_complex(x.relu().view(1, 2)) * 1
"""
    file = (
        "import pyinterp\npyinterp.after('aten::relu', lambda y, x: y + pyinterp.tensor([0, 0.5]))"
    )
    result = cli(f"{RUN} --tenant a=a.py", model=model, a=file)
    assert (result.rows["a"][-1], result.err) == ("0.5", "")
    assert cli(f"{RUN} --tenant a=a.py --layers").rows["pair"][:2] == ["5.00e-01", "1.58e-01"]


@pytest.mark.parametrize(("option", "report"), [("--layers", "the same"), ("--profile", "profile")])
def test_a_failure_in_the_extra_run_stops_no_other_tenant(cli, option, report):
    once = "import pyinterp\nleft = [None] * 3\npyinterp.after('aten::abs', lambda *_: left.pop())"
    result = cli(f"{RUN} --tenant a=a.py --tenant z {option}", model=MODEL, a=once)
    assert result.code == 1 and f"z: {report}" in result.out and "\na: " not in result.out
    assert f"tenant a failed in the extra run for {option}" in result.err
    assert 'a.py", line 3' in result.err


def test_a_base_that_fails_in_its_extra_runs_ends_in_no_traceback_of_ours(cli):
    model = "left = [1]\nload = dict\ndef forward(w, x): return x * left.pop()"
    result = cli(f"{RUN} --tenant idle=keep_sign.py --layers", model=model)
    assert result.code == 1 and "never fired" in result.err
    assert "tenant base failed in the extra run for --layers" in result.err
