import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from programs.archives import mlp
from safetensors.numpy import save_file

RUN = "run model.py --input x.json --tenant plain"


def override(op, body="return base(*args, **kwargs)"):
    return f"import pyinterp\n@pyinterp.override({op!r})\ndef f(base, *args, **kwargs):\n  {body}"


def saved(name, output="y"):
    with np.load(f"out/{name}.npz") as outputs:
        return outputs[output].tolist()


def test_each_tenant_gets_a_row_and_a_file(cli):
    result = cli(f"{RUN} --tenant kept=keep_sign.py --output out")
    assert (result.code, result.err) == (0, "")
    assert (result.rows["plain"][0], result.rows["plain"][-1]) == ("none", "0")
    assert (result.rows["kept"][:2], result.rows["kept"][-1]) == (["aten::neg", "(1)"], "6")
    assert (saved("plain"), saved("kept")) == ([0, -1], [2, 5])


def test_tenants_run_at_the_same_time(cli):
    # Opening a named pipe blocks until its other end is open too.
    subprocess.run(["mkfifo", "pipe"], check=True)
    meet = "open('pipe', {!r}).close(); return base(*args)"
    files = {mode: override("aten::neg", meet.format(mode)) for mode in "rw"}
    assert cli(f"{RUN} --tenant r=r.py --tenant w=w.py", **files).code == 0


@pytest.mark.parametrize(
    "write",
    [
        lambda x: np.savez("in.npz", x=x),
        lambda x: save_file({"x": x}, "in.safetensors"),
        lambda x: Path("in.JSON").write_bytes(b'\xef\xbb\xbf{\r\n"x": [1, 3.0]}\r\n'),
        lambda x: Path("in.json").write_text('{"x": [1e0, 3]}', "utf-16"),
    ],
    ids=["npz", "safetensors", "json-with-bom-and-crlf", "json-in-utf-16"],
)
def test_every_input_format_gives_the_same_result(cli, write):
    write(np.array([1, 3], np.float32))
    assert (
        cli(f"run model.py --tenant a --output out --input {next(Path().glob('in.*'))}").code == 0
    )
    assert saved("a") == [0, -1]


def test_python_files_may_have_a_bom_and_crlf_and_import_their_siblings(cli):
    Path("keep_sign.py").rename("sibling.py")
    Path("windows.py").write_bytes("\ufeff# é\r\nimport sibling\r\n".encode())
    assert cli(f"{RUN} --tenant w=windows.py").rows["w"][:2] == ["aten::neg", "(1)"]


@pytest.mark.parametrize(
    ("source", "shown"),
    [
        (override("aten::neg", "raise KeyError('lost')"), ['bad.py", line 4', "KeyError: 'lost'"]),
        (override("aten::neg", "raise SystemExit(0)"), ['bad.py", line 4', "SystemExit"]),
        (override("aten::add_.Tensor", "args[1].zero_()"), ['bad.py", line 4', "frozen"]),
        ("def f(:", ['bad.py", line 1', "SyntaxError"]),
        ("\nimport numpy", ['bad.py", line 2', "ImportError", "inside the model's load()"]),
    ],
)
def test_a_failing_tenant_shows_why_and_the_others_finish(cli, source, shown):
    result = cli(f"{RUN} --tenant bad=bad.py --tenant kept=keep_sign.py --output out", bad=source)
    assert result.code == 1 and result.rows["bad"][0] == "FAILED:"
    assert [text for text in shown if text not in result.err] == []
    assert (saved("plain"), saved("kept")) == ([0, -1], [2, 5])
    assert not Path("out/bad.npz").exists()


def test_an_import_that_belongs_in_load_gets_its_line_and_the_remedy(cli):
    result = cli(RUN, model="import numpy\n" + Path("model.py").read_text())
    assert result.code == 1
    assert 'model.py", line 1' in result.err
    assert result.err.count("inside the model's load()") == 1


def test_an_override_that_never_fired_is_told_what_did_run(cli):
    result = cli(f"{RUN} --tenant idle=idle.py", idle=override("aten::add.Tensor"))
    assert result.code == 0
    assert "aten::add.Tensor at idle.py:2 never fired" in result.err
    assert "does run aten::add_.Tensor" in result.err


def test_weights_inside_any_object_are_frozen_and_stay_tied(cli):
    model = """
import dataclasses, pyinterp
@dataclasses.dataclass
class Weights:
    own: object
    tied: list
def load():
    import numpy as np
    return Weights(pyinterp.ones(2), [np.ones(2, np.float32)] * 2)
def forward(weights, x):
    assert weights.tied[0].data_ptr() == weights.tied[1].data_ptr()
    return weights.own.neg() + weights.tied[0].abs()
"""
    files = {op: override(f"aten::{op}", "return args[0].zero_()") for op in ("neg", "abs")}
    result = cli(f"{RUN} --tenant a=neg.py --tenant b=abs.py --output out", model=model, **files)
    assert result.err.count("cannot write to a frozen") == 2
    assert saved("plain", "output") == [0, 0]


def test_a_tenant_that_writes_to_its_input_changes_no_other(cli):
    model = "load = dict\ndef forward(weights, x): return x.add_(1), x * 0"
    assert cli(f"{RUN} --tenant other --output out", model=model).code == 0
    assert saved("plain", "output_0") == saved("other", "output_0") == [2, 4]


@pytest.mark.parametrize(
    ("body", "difference"),
    [("args[0] * float('nan')", "nan"), ("args[0].expand(3, 2).clone()", "shape (3, 2), not (2,)")],
)
def test_a_result_that_cannot_be_close_is_not_reported_as_close(cli, body, difference):
    result = cli(f"{RUN} --tenant odd=odd.py", odd=override("aten::neg", f"return {body}"))
    assert " ".join(result.rows["odd"]).endswith(difference)


def test_a_model_may_use_an_operator_that_only_its_tenants_define(cli):
    model = "import pyinterp\nload = dict\ndef forward(w, x): return pyinterp.ops.mine.twice(x)"
    mine = """import pyinterp
library = pyinterp.library.Library("mine", "DEF")
library.define("twice(Tensor x) -> Tensor")
library.impl("twice", lambda x: x * 2, "CPU")"""
    result = cli(
        "run model.py --input x.json --tenant a=mine.py --output out", model=model, mine=mine
    )
    assert result.code == 0 and "no base result" in result.err
    assert saved("a", "output") == [2, 6]


def test_declared_inputs_give_json_its_dtype_and_are_checked(cli):
    declared = "import pyinterp\nINPUTS = {'x': (pyinterp.float32, [2])}"
    Path("model.py").write_text(declared + Path("model.py").read_text())
    Path("x.json").write_text('{"x": [1, 3]}')
    assert cli(f"{RUN} --output out").code == 0 and saved("plain") == [0, -1]
    Path("x.json").write_text('{"x": [1, 2, 3]}')
    assert "input 'x' has shape [3]; the model takes [2]" in cli(RUN).err


@pytest.mark.parametrize(
    ("file", "text", "cause"),
    [
        ("x.json", '{"x": [1, 2', "x.json: not valid JSON"),
        ("x.json", "[1, 2]", "an object of named inputs"),
        ("x.json", '{"x": [[1], [2, 3]]}', "input 'x': its lists differ"),
        ("x.json", '{"x": [1, "2"]}', "'2' is not a value"),
        ("x.json", '{"x": [1, null]}', "None is not a value"),
        ("x.json", '{"x": [99999999999999999999]}', "out of range for int64"),
        ("x.json", '{"x": [1], "x": [2]}', "'x' appears 2 times"),
        ("x.json", '{"X": [1]}', "unknown input 'X'; the model takes x"),
        ("x.json", "{}", "input 'x' is missing"),
        ("model.py", "load = dict", "must define forward(weights, **inputs)"),
        ("model.py", "load = forward = print\nINPUTS = ['x']", "INPUTS must look like"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(cli, file, text, cause):
    Path(file).write_text(text)
    result = cli(RUN)
    assert result.code == 2 and cause in result.err and "Traceback" not in result.err


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        (f"{RUN} --tenant a=absent.py", "absent.py: No such file"),
        (f"{RUN} --tenant plain", "given twice"),
        (f"{RUN} --tenant ../escape", "not a valid tenant name"),
        (f"{RUN} --tenant keep_sign.py", "expected NAME or NAME=FILE"),
        (f"{RUN} --output x.json", "x.json: File exists"),
        (f"{RUN} --input model.py", "not a safetensors or npz file"),
        ("run absent.py --tenant a --input x.json", "absent.py: No such file"),
        ("run x.json --tenant a --input x.json", "a model is a .py file"),
    ],
)
def test_a_bad_argument_is_refused_with_its_cause(cli, command, cause):
    result = cli(command)
    assert result.code == 2 and cause in result.err


def test_an_exported_model_runs_with_each_tenants_overrides(cli):
    graph, y, expected = mlp()
    path = graph.save(Path(), y)
    Path("x.json").write_text('{"x": [[1, -2, 3]]}')
    command = f"run {path} --input x.json --tenant a --tenant b=b.py --tenant c=c.py --output out"
    result = cli(
        command, b=override("aten::relu", "return base(*args) + 2"), c=override("aten::mm")
    )
    assert (result.code, result.rows["b"][:2], result.rows["b"][-1]) == (
        0,
        ["aten::relu", "(1)"],
        "2",
    )
    assert "does run aten::addmm" in result.err
    with np.load("out/a.npz") as outputs:
        np.testing.assert_allclose(*outputs.values(), expected(np.array([[1, -2, 3]])), atol=1e-5)
    path.write_bytes(path.read_bytes()[:-30])
    result = cli(command)
    assert result.code == 2 and path.name in result.err


def test_a_fallthrough_is_listed_and_not_warned_of(cli):
    skip = """from pyinterp.library import Library, fallthrough_kernel
library = Library("aten", "IMPL")
library.impl("mm", fallthrough_kernel, "AutocastCPU")"""
    result = cli(f"{RUN} --tenant s=skip.py", skip=skip)
    assert "aten::mm (skips AutocastCPU)" in result.out and not result.err


def test_the_demo_runs_four_tenants_with_different_results(tmp_path):
    command = [sys.executable, "-m", "pyinterp", "demo"]
    demo = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    last = {words[0]: words[-1] for words in map(str.split, demo.stdout.splitlines()) if words}
    assert float(last["plain"]) == 0 < float(last["tanh"]) < float(last["bf16"]) < 0.1
    assert "aten::gelu in layers.1 (1)" in demo.stdout
    assert "relu: first leaves the base in layers.1.mlp (MLP)" in demo.stdout
    assert demo.stderr == ""


@pytest.fixture
def legal(cli):
    Path("legal").mkdir()
    Path("legal/adapter_config.json").write_text('{"peft_type": "LORA"}')
    save_file({"w": np.zeros(2, np.float32)}, "legal/adapter_model.safetensors")


def test_a_plain_tenant_with_the_name_of_an_adapters_folder_gets_a_warning(cli, legal):
    Path("plain").mkdir()
    result = cli(f"{RUN} --tenant legal")
    assert result.code == 0 and result.err.count("warning") == 1
    assert "write --tenant legal=legal" in result.err


@pytest.mark.parametrize("name", ["adapter_model.safetensors", "adapter_config.json"])
def test_a_file_of_an_adapter_is_told_to_give_the_folder(cli, legal, name):
    result = cli(f"{RUN} --tenant a=legal/{name}")
    assert result.code == 2 and "give its folder, 'legal'" in result.err


def test_a_binary_file_is_not_taken_for_utf16(cli):
    save_file({"w": np.zeros(2, np.float32)}, "head.safetensors")
    assert "this one is binary" in cli(f"{RUN} --tenant a=head.safetensors").err


def test_an_idle_hook_is_told_what_runs_in_its_where(cli):
    model = """
import pyinterp
load = dict
def forward(weights, x):
    with pyinterp.module_scope("fc"):
        x = pyinterp.nn.functional.linear(x[None], pyinterp.eye(2))
    with pyinterp.module_scope("act"):
        return x.relu()
"""
    file = "import pyinterp\npyinterp.after('aten::linear', lambda *_: None, where='act')"
    result = cli(f"{RUN} --tenant a=a.py", model=model, a=file)
    assert result.err.endswith("never fired in where='act'; there the model runs aten::relu\n")


def test_json_gives_a_nested_argument_whole_and_an_empty_cache(cli):
    nested = """
import pyinterp
INPUTS = dict.fromkeys(["past[0]", "past[1]", "new['x']"], (pyinterp.float32, [1, -1, 2]))
load = dict
def forward(weights, past, new): return {"y": pyinterp.cat([*past, new["x"]], 1)}
"""
    Path("in.json").write_text('{"past": [[], [[[1, 2]]]], "new": {"x": [[[3, 4]]]}}')
    result = cli("run nested.py --tenant a --input in.json --output out", nested=nested)
    assert (result.code, result.err) == (0, "")
    assert saved("a") == [[[1, 2], [3, 4]]]
