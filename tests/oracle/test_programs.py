"""Files that real PyTorch exported give its results. They are exported once, under build/."""

import fcntl
import hashlib
import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

import pyinterp
from pyinterp import _C
from pyinterp._program.description import leaves

from . import ask

ROOT = Path(__file__).parents[2]
MODELS_SCRIPT = ROOT / "examples" / "export_models.py"
CASES_SCRIPT = Path(__file__).with_name("export_cases.py")
NEW, OLD = "PYINTERP_ORACLE_PYTHON", "PYINTERP_OLD_ORACLE_PYTHON"
PRETRAINED = ("minilm", "distilgpt2", "resnet50")
SMALL = ("vit", "llama", "t5", "whisper", "wav2vec2")
both_forms = pytest.mark.parametrize("form", ["pt2", "core.pt2"])

# Right answers by another route, and with other strides, so the result must stay PyTorch's.
OVERRIDES = """
import pyinterp
aten = pyinterp.ops.aten

@pyinterp.override("aten::addmm")
def addmm(base, bias, a, b):
    return aten.mm(a, b) + bias

@pyinterp.override("aten::mm")
def mm(base, a, b):
    return base(b.t(), a.t()).t()

@pyinterp.override("aten::relu")
def relu(base, x):
    return aten.clamp_min(x, 0)

@pyinterp.override("aten::scaled_dot_product_attention")
def attention(base, *args, **kwargs):
    return base(*args, **kwargs).contiguous()
"""


def exported(variable, script, *names):
    """The folder that `script` filled, run by the Python that the variable names."""
    python = os.environ.get(variable)
    if not python:
        pytest.skip(f"{variable} does not name a Python that has PyTorch")
    key = hashlib.sha256(repr((python, names)).encode() + script.read_bytes()).hexdigest()[:12]
    folder = ROOT / "build" / "exported" / key
    folder.parent.mkdir(parents=True, exist_ok=True)
    with open(folder.with_suffix(".lock"), "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # pytest-xdist's workers share the folder.
        if not folder.exists():
            partial = folder.with_suffix(".partial")
            shutil.rmtree(partial, ignore_errors=True)
            partial.mkdir()
            subprocess.run([python, "-I", script, partial, *names], check=True)
            partial.rename(folder)
    return folder


def sample(path):
    with np.load(path) as arrays:
        return [
            {key.removeprefix(prefix): arrays[key] for key in arrays if key.startswith(prefix)}
            for prefix in ("input.", "output.")
        ]


def check(result, expected, tolerance=1e-4):
    for (_, ours), theirs in zip(leaves(result), expected.values(), strict=True):
        ours = np.asarray(ours)
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=tolerance * np.abs(theirs).max())


@both_forms
@pytest.mark.parametrize(
    ("variable", "name"), [*((NEW, name) for name in PRETRAINED + SMALL), (OLD, "minilm")]
)
def test_a_model_matches_at_other_shapes_with_and_without_overrides(variable, name, form):
    group = ("minilm",) if variable == OLD else PRETRAINED if name in PRETRAINED else SMALL
    folder = exported(variable, MODELS_SCRIPT, *group)
    program = pyinterp.load_program(folder / f"{name}.{form}")
    with pyinterp.Interpreter() as plain, pyinterp.Interpreter() as overriding:
        overriding.exec(OVERRIDES)
        for index in range(2):
            inputs, expected = sample(folder / f"{name}.{index}.npz")
            assert [port.name for port in program.outputs] == list(expected)
            runs = [tenant.submit(program, **inputs) for tenant in (plain, overriding)]
            for run in runs:
                check(run.result(), expected)
            check(
                runs[1].result(),
                dict(enumerate(np.asarray(y) for _, y in leaves(runs[0].result()))),
                1e-5,
            )
        assert overriding.eval("sum(r.calls for r in pyinterp.registrations())") > 0


# A little under what each reaches, since the views around the products vary with transformers.
@pytest.mark.parametrize(
    ("file", "at_least"),
    [
        ("minilm.pt2", 60),
        ("minilm.core.pt2", 220),
        ("distilgpt2.pt2", 105),
        ("distilgpt2.core.pt2", 210),
        ("resnet50.pt2", 170),
        ("resnet50.core.pt2", 170),
    ],
)
def test_the_patterns_match_what_export_really_writes(file, at_least):
    folder = exported(NEW, MODELS_SCRIPT, *PRETRAINED)
    program, before = pyinterp.load_program(folder / file), _C.fused_nodes()
    program(**sample(folder / f"{file.partition('.')[0]}.0.npz")[0])
    assert _C.fused_nodes() - before >= at_least


def test_tied_embeddings_are_read_once():
    folder = exported(NEW, MODELS_SCRIPT, *PRETRAINED)
    weights = pyinterp.load_program(folder / "distilgpt2.pt2").weights
    assert weights["lm_head.weight"].data_ptr() == weights["transformer.wte.weight"].data_ptr()


@pytest.fixture(params=[NEW, OLD])
def cases(request):
    return exported(request.param, CASES_SCRIPT)


FLOWS = ["branch", "loop", "scan", "map"]
FEATURES = """
tied wrappers in_place mutates_input sizes data_dependent custom attention counter writes rotation
training
""".split()


def bump(x, others, by):
    for each in (x, *others):
        each.add_(by)
    return x * 2


@both_forms
@pytest.mark.parametrize("name", FEATURES + FLOWS)
def test_a_feature_of_the_format(cases, name, form):
    inputs, expected = sample(cases / f"{name}.npz")
    with pyinterp.library.Library("demo", "DEF") as library:
        library.define("scale(Tensor x, float by=2.0, *, SymInt shift=0) -> Tensor")
        library.impl("scale", lambda x, by=2.0, *, shift=0: x * by + shift, "CPU")
        library.define("bump(Tensor(a!) x, Tensor(b!)[] others, float by) -> Tensor")
        library.impl("bump", bump, "CPU")
        instance = pyinterp.load_program(cases / f"{name}.{form}").instantiate()
        for _ in range(3):
            given = [x.copy() for x in inputs.values()]
            result = instance(*given)
    check(result, expected)
    np.testing.assert_array_equal(given[0], inputs["0"] * (2 if name == "mutates_input" else 1))


@both_forms
@pytest.mark.parametrize("name", FLOWS)
def test_an_override_finds_its_module_inside_control_flow(cases, name, form):
    inputs, expected = sample(cases / f"{name}.npz")
    program = pyinterp.load_program(cases / f"{name}.{form}")
    with pyinterp.Interpreter() as tenant:
        tenant.exec(
            "import pyinterp\n"
            "hook = pyinterp.override('aten::addmm', lambda base, *a: base(*a), where='layer')\n"
        )
        check(tenant.call(program, *inputs.values()), expected)
        assert tenant.eval("hook.calls") == {"branch": 1, "loop": 3, "scan": 7, "map": 4}[name]


@both_forms
def test_a_layer_inside_control_flow_has_all_of_its_nodes(cases, form):
    inputs, expected = sample(cases / "layers.npz")
    program = pyinterp.load_program(cases / f"layers.{form}")
    layers = [module for module in program.modules if module.path]
    assert [(each.path, each.type, len(each.inputs), len(each.outputs)) for each in layers] == [
        ("layer", "Linear", 1, 1),
        ("norm", "LayerNorm", 1, 1),
        ("conv", "Conv1d", 1, 1),
        ("up", "ConvTranspose1d", 1, 1),
        ("strided", "Linear", 1, 1),
    ]
    with pyinterp.Interpreter() as tenant:
        tenant.exec(
            "import pyinterp\n"
            "shapes = []\n"
            "pyinterp.override_module('?*', lambda base, x: shapes.append(x.shape) or base(x))\n"
        )
        check(tenant.call(program, *inputs.values()), expected)
        assert tenant.eval("shapes") == [(4, 2, 3)] * 4 + [(2, 4, 3)]


@pytest.mark.parametrize("file", ["guarded.pt2", "named.pt2"])
def test_every_condition_of_the_export_is_checked(cases, file):
    program = pyinterp.load_program(cases / file)

    def run(field=6, second=6, extra=6, k=9, past=0):
        one, b, d, past, extra = (np.ones(n, np.float32) for n in (1, field, second, past, extra))
        return program({"a": one, "b": b}, (one, d), k, past, extra=extra)

    assert [port.name for port in program.outputs] == ["first", "second"]
    assert [tensor.tolist() for tensor in run()] == [36, [9]]
    for wrong in ({"field": 5}, {"second": 5}, {"extra": 5}, {"k": 30}, {"k": 4}):
        with pytest.raises(ValueError, match=r"the program needs|input 'k' must be at"):
            run(**wrong)


def test_an_attention_override_may_return_other_strides(cases):
    inputs, expected = sample(cases / "attention.npz")
    program = pyinterp.load_program(cases / "attention.pt2")
    assert "aten::contiguous" not in program.operators
    with pyinterp.Interpreter() as tenant:
        tenant.exec(OVERRIDES)
        check(tenant.call(program, *inputs.values()), expected)


@both_forms
def test_nested_inputs_and_outputs(cases, form):
    program = pyinterp.load_program(cases / f"structured.{form}")
    a, b, c, d = np.random.default_rng(0).standard_normal((4, 7, 2), dtype=np.float32)
    result = program([a, b], named={"b": d, "a": c}, mode="fast")
    total = a + b * d - c
    check([result["total"], result["parts"][0]], {"total": total, "best": total.max(0)})
    assert (result["parts"][1], result["mode"]) == (None, "fast")
    with pytest.raises(ValueError, match="'mode' was fixed to 'fast'"):
        program([a, b], named={"b": d, "a": c}, mode="slow")
    with pytest.raises(ValueError, match=r"input 'named\['a'\]' must be the same as"):
        program([a, b], named={"b": d, "a": c[:3]})
    with pytest.raises(TypeError, match="'named' lacks the key a"):
        program([a, b], named={"b": d, "c": c})


@pytest.mark.parametrize(
    ("file", "error", "message"),
    [
        ("state_dict.pt", ValueError, r"a pickle from torch\.save"),
        ("torchscript.pt", ValueError, "a TorchScript file"),
    ],
)
def test_what_cannot_run_is_refused_at_load(cases, file, error, message):
    with pytest.raises(error, match=message):
        pyinterp.load_program(cases / file)


def test_the_forward_operators_of_core_aten_are_defined():
    core = ask(
        "names = [n[6:].partition('.') for n in torch._C._dispatch_get_all_op_names()"
        " if n.startswith('aten::')]\n"
        "found = [getattr(getattr(aten, a), b or 'default') for a, _, b in names]\n"
        "[op.name() for op in found if torch.Tag.core in op.tags]"
    )
    missing = {name for name in core if "_backward" not in name} - set(_C.operator_names())
    assert missing == {"aten::resize_"}  # A tensor's shape never changes.
