"""The example, on the real weights from the Hugging Face hub."""

import importlib
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest

import pyinterp
from pyinterp.cli import main

EXAMPLE = Path(__file__).parents[2] / "examples" / "minilm"


@pytest.fixture
def similarity(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLE)
    return importlib.import_module("similarity")


def test_a_tenant_is_bit_identical_beside_others_that_share_its_weights(similarity):
    model, inputs = pyinterp.load_model(EXAMPLE / "model.py"), similarity.tokenise(similarity.TEXTS)
    with pyinterp.Tenant(model) as only:
        alone = np.from_dlpack(only.run(**inputs)["embeddings"])

    with ExitStack() as stack:
        files = similarity.TENANTS.values()
        tenants = [stack.enter_context(pyinterp.Tenant(model, file=file)) for file in files]
        for _ in range(3):
            futures = [tenant.submit(**inputs) for tenant in tenants]
            plain, tanh, int8 = (np.from_dlpack(each.result()["embeddings"]) for each in futures)
            assert plain.tobytes() == alone.tobytes()
            assert 0 < np.abs(tanh - plain).max() < np.abs(int8 - plain).max() < 0.05

        name = "encoder.layer.0.intermediate.dense.weight"
        address = f"__import__('pyinterp').current_tenant().model.weights[{name!r}].data_ptr()"
        for tenant in tenants:
            assert tenant.interpreter.eval(address) == model.weights[name].data_ptr()


def test_every_tenant_ranks_the_related_sentence_first(similarity, monkeypatch, capsys):
    texts = ["A cat sleeps.", "Stocks fell on Monday.", "The kitten is taking a nap."]
    monkeypatch.setattr("sys.argv", ["similarity.py", *texts])
    similarity.main()
    unrelated, related = (row.split()[:3] for row in capsys.readouterr().out.splitlines()[-2:])
    assert max(map(float, unrelated)) < 0.2 < 0.5 < min(map(float, related))


def test_run_counts_the_calls_of_each_override(monkeypatch, capsys):
    monkeypatch.chdir(EXAMPLE)
    tenants = ["--tenant=tanh=tanh_gelu.py", "--tenant=int8=int8_addmm.py"]
    assert main(["run", "model.py", *tenants, "--input=input.json"]) == 0
    out, err = capsys.readouterr()
    assert "aten::gelu (6)" in out and "aten::addmm (36)" in out and not err
