"""Adapters that PEFT made and saved, against what PEFT computes with them."""

import json
import shutil
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest
from serve.server import serving

import pyinterp

from .folders import exported_folder, run_with_torch
from .made import made_by
from .over_http import infer

TINY = {
    "llama": """
        patterns head embedding tied_embedding on_head on_embedding on_tied_embedding dora
        all_linear tokens tokens_apart
    """.split(),
    "gemma": ["on_embedding", "dora"],
    "gpt2": ["conv1d", "dora"],
    "bert": ["classifier", "biased", "dora"],
}
RESIZED = """
    llama-added llama-added_and_saved llama-added_and_adapted llama-added_and_trained llama-fewer
    gemma-added_and_trained bert-more_labels bert-fewer_labels
""".split()
REAL = ["plain", "qv", "all"]


def assert_matches(got, expected, adapter):
    """Within 1e-4 of the largest output, where the adapter itself moves it much further."""
    tolerance = 1e-4 * np.abs(expected[adapter]).max()
    np.testing.assert_allclose(got, expected[adapter], rtol=0, atol=tolerance, err_msg=adapter)
    if adapter != "plain":
        assert np.abs(expected[adapter] - expected["plain"]).max() > 20 * tolerance


def run_together(model, adapters, inputs):
    with ExitStack() as stack:
        tenants = {
            name: stack.enter_context(pyinterp.Tenant(model, name, adapter=folder))
            for name, folder in adapters.items()
        }
        futures = {name: tenant.submit(**inputs) for name, tenant in tenants.items()}
        return {name: np.from_dlpack(*each.result().values()) for name, each in futures.items()}


@pytest.mark.parametrize("form", ["exported", "decomposed"])
@pytest.mark.parametrize("name", TINY)
def test_each_option_means_what_it_does_in_peft(name, form):
    made = made_by("make_tiny_adapters.py")
    model = pyinterp.load_model(made / f"{name}.{form}.pt2")
    adapters = {"plain": None} | {adapter: made / f"{name}-{adapter}" for adapter in TINY[name]}
    results = run_together(model, adapters, pyinterp.load_weights(made / "inputs.npz"))
    with np.load(made / f"{name}.expected.npz") as expected:
        for adapter, got in results.items():
            assert_matches(got, expected, adapter)


@pytest.mark.parametrize("folder", RESIZED)
def test_own_tokens_and_labels_match_peft(folder):
    made, (name, adapter) = made_by("make_tiny_adapters.py"), folder.split("-")
    model = pyinterp.load_model(made / f"{name}.exported.pt2")
    inputs = made / ("added_inputs.npz" if "added" in adapter else "inputs.npz")
    got = run_together(model, {adapter: made / folder}, pyinterp.load_weights(inputs))[adapter]
    with np.load(made / f"{name}.expected.npz") as expected:
        assert got.shape == expected[adapter].shape != expected["plain"].shape
        tolerance = 1e-4 * np.abs(expected[adapter]).max()
        np.testing.assert_allclose(got, expected[adapter], rtol=0, atol=tolerance)


@pytest.mark.parametrize(
    "adapter", ["on_embedding", "dora", "tokens", "added", "added_and_adapted", "added_and_trained"]
)
def test_an_adapter_that_trains_no_whole_weight_shares_them_all(adapter):
    made = made_by("make_tiny_adapters.py")
    model = pyinterp.load_model(made / "llama.exported.pt2")
    with pyinterp.Tenant(model, adapter=made / f"llama-{adapter}") as tenant:
        own = tenant.interpreter.eval("__import__('pyinterp').current_tenant().model.weights")
    assert all(own[name].data_ptr() == weight.data_ptr() for name, weight in model.weights.items())


def test_a_server_describes_a_tenants_own_labels():
    made = made_by("make_tiny_adapters.py")
    tenants = "--tenant=plain", f"--tenant=tuned={made / 'bert-more_labels'}"
    with serving(made / "bert.exported.pt2", *tenants) as server:
        for name, shape in (("plain", [2, 3]), ("tuned", [2, 7])):
            assert server.get(f"/v2/models/{name}").json["outputs"][0]["shape"] == shape


def test_each_kind_generates_as_peft_does(tmp_path):
    run_with_torch(Path(__file__).with_name("adapter_cases.py"), tmp_path)


def test_a_graph_that_holds_the_size_of_the_vocabulary_cannot_get_more_tokens():
    made = made_by("make_tiny_adapters.py")
    model = pyinterp.load_model(made / "llama.decomposed.pt2")
    with pytest.raises(ValueError, match="lm_head' cannot have another number of outputs"):
        pyinterp.Tenant(model, adapter=made / "llama-added")


@pytest.mark.parametrize("adapter", ["layer_replication", "pissa", "IA3"])
def test_what_is_not_supported_is_refused_by_name(adapter, tmp_path):
    made = made_by("make_tiny_adapters.py")
    folder = shutil.copytree(made / f"llama-{adapter}", tmp_path / "adapter")
    with pytest.raises(ValueError, match=rf"adapter_\w+\.\w+: .*{adapter}.* is not supported"):
        pyinterp.Tenant(pyinterp.load_model(made / "llama.exported.pt2"), adapter=folder)


def test_an_adapter_of_another_model_is_refused():
    made = made_by("make_tiny_adapters.py")
    with pytest.raises(ValueError, match=r"c_attn\.weight' matches no weight of the model"):
        pyinterp.Tenant(
            pyinterp.load_model(made / "llama.exported.pt2"), adapter=made / "gpt2-conv1d"
        )


def real_adapters(name):
    made = made_by("make_real_adapters.py")
    adapters = {each: None if each == "plain" else made / f"{name}-{each}" for each in REAL}
    inputs, expected = (
        dict(np.load(made / f"{name}.{part}.npz")) for part in ("inputs", "expected")
    )
    return adapters, inputs, expected


@pytest.mark.parametrize("name", ["smollm2", "minilm"])
def test_real_models_match_peft_in_tenants_that_run_together(name):
    adapters, inputs, expected = real_adapters(name)
    results = run_together(pyinterp.load_model(exported_folder(name)), adapters, inputs)
    for adapter, got in results.items():
        assert_matches(got, expected, adapter)


@pytest.mark.parametrize("name", ["smollm2", "minilm"])
def test_real_models_match_peft_over_http_from_the_config_alone(name, tmp_path):
    adapters, inputs, expected = real_adapters(name)
    lines = []
    for adapter, folder in adapters.items():
        lines += [f"[tenants.{adapter}]", f"model = {json.dumps(str(exported_folder(name)))}"]
        lines += [f"adapter = {json.dumps(str(folder))}"] if folder else []
    (tmp_path / "serve.toml").write_text("\n".join(lines))
    with serving("--config", tmp_path / "serve.toml") as server:
        for adapter in adapters:
            assert_matches(*infer(server, adapter, inputs).values(), expected, adapter)
