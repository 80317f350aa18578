"""Exported models with nested inputs and outputs, under Tenant, `run` and `serve`."""

import collections
import json

import numpy as np
import pytest
from serve.server import serving

import pyinterp
from pyinterp.cli import main

from .made import made_by
from .over_http import infer

MODELS = ["lstm", "clip", "list", "int", "namedtuple"]


@pytest.fixture(scope="module")
def made():
    return made_by("make_nested_models.py")


def inputs_of(made, name):
    return dict(np.load(made / f"{name}.inputs.npz"))


def assert_is_pytorchs(outputs, made, name):
    with np.load(made / f"{name}.expected.npz") as expected:
        assert list(outputs) == list(expected)
        for key, got in outputs.items():
            assert np.shape(got) == expected[key].shape
            np.testing.assert_allclose(got, expected[key], rtol=0, atol=1e-4, err_msg=key)


@pytest.mark.parametrize("name", MODELS)
def test_a_tenant_takes_and_gives_the_names_of_the_metadata(made, name):
    model, inputs = pyinterp.load_model(made / f"{name}.pt2"), inputs_of(made, name)
    with pyinterp.Tenant(model) as tenant:
        outputs = tenant.run(**inputs)
    assert (list(model.inputs), list(model.outputs)) == (list(inputs), list(outputs))
    assert_is_pytorchs(outputs, made, name)


@pytest.mark.parametrize(
    ("name", "nest"),
    [
        ("lstm", lambda x, h, c: {"input": x, "hx": (h, c)}),
        ("list", lambda x, a, b: {"x": x, "past": [a, {"k": b}], "scale": 2}),
        ("int", lambda x, n: {"x": x, "n": int(n)}),
        (
            "namedtuple",
            lambda x, *both: {"x": x, "limits": collections.namedtuple("P", "low high")(*both)},
        ),
    ],
)
def test_a_tenant_also_takes_the_arguments_that_pytorch_takes(made, name, nest):
    with pyinterp.Tenant(pyinterp.load_model(made / f"{name}.pt2")) as tenant:
        assert_is_pytorchs(tenant.run(**nest(*inputs_of(made, name).values())), made, name)


def test_a_constant_of_the_export_cannot_be_changed(made):
    with pyinterp.Tenant(pyinterp.load_model(made / "list.pt2")) as tenant:
        with pytest.raises(ValueError, match="'scale' was fixed at 2"):
            tenant.run(**inputs_of(made, "list"), scale=3)


@pytest.mark.parametrize("form", ["npz", "json"])
@pytest.mark.parametrize("name", MODELS)
def test_run(made, name, form, tmp_path):
    path = made / f"{name}.inputs.npz"
    if form == "json":
        path = tmp_path / "inputs.json"
        path.write_text(json.dumps({k: v.tolist() for k, v in inputs_of(made, name).items()}))
    options = ["--tenant=a", f"--input={path}", f"--output={tmp_path}"]
    assert main(["run", str(made / f"{name}.pt2"), *options]) == 0
    assert_is_pytorchs(dict(np.load(tmp_path / "a.npz")), made, name)


def test_serve(made, tmp_path):
    tables = [f"[tenants.{n}]\nmodel = {json.dumps(str(made / f'{n}.pt2'))}\n" for n in MODELS]
    (tmp_path / "serve.toml").write_text("".join(tables))
    with serving("--config", tmp_path / "serve.toml") as server:
        for name in MODELS:
            inputs, metadata = inputs_of(made, name), server.get(f"/v2/models/{name}").json
            outputs = infer(server, name, inputs)
            assert [each["name"] for each in metadata["inputs"]] == list(inputs)
            assert [each["name"] for each in metadata["outputs"]] == list(outputs)
            assert_is_pytorchs(outputs, made, name)
