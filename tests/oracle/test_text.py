"""Real models, exported with PyTorch 2.10, run here without it and give transformers' answers."""

import importlib.util
import json
from pathlib import Path

import numpy as np
import pytest

import pyinterp

from .folders import exported_folder, run_with_torch
from .test_programs import OLD, exported


@pytest.fixture(scope="module")
def made():
    assert importlib.util.find_spec("torch") is None, "these tests show that PyTorch is not needed"
    return exported(OLD, Path(__file__).with_name("text_references.py"))


@pytest.fixture(scope="module")
def references(made):
    return json.loads((made / "references.json").read_text())


def test_transformers_own_export_in_two_tenants_with_interleaved_instances(made, references):
    program = pyinterp.load_program(made / "smollm2.pt2")
    assert "model.model.layers.29.self_attn.q_proj" in {module.path for module in program.modules}
    model, cases = pyinterp.load_model(program), references["smollm2"][:2]
    with pyinterp.Tenant(model) as first, pyinterp.Tenant(model) as second:
        runs = [
            (tenant.interpreter, program.instantiate(), list(case["ids"]), case)
            for tenant in (first, second)
            for case in cases
        ]
        for position in range(min(len(case["ids"] + case["tokens"]) for case in cases) - 1):
            for interpreter, instance, tokens, _ in runs:
                ids, positions = np.array([[tokens[position]]]), np.array([position])
                logits = interpreter.call(instance, input_ids=ids, cache_position=positions)
                if position == len(tokens) - 1:
                    tokens.append(int(np.asarray(logits).argmax()))
    for _, _, tokens, case in runs:
        assert len(tokens) >= len(case["ids"]) + 10
        assert tokens == (case["ids"] + case["tokens"])[: len(tokens)]


@pytest.mark.parametrize("name", ["smollm2", "distilgpt2"])
def test_a_folder_generates_transformers_text(references, name):
    with pyinterp.Tenant(pyinterp.load_model(exported_folder(name))) as tenant:
        for case in references[name]:
            generation = tenant.generate(case["prompt"], max_new_tokens=case["count"])
            pieces = list(generation)
            assert generation.prompt_tokens == len(case["ids"])
            assert [piece.token for piece in pieces] == case["tokens"]
            assert "".join(piece.text for piece in pieces) == case["text"]


def test_a_folder_embeds_as_sentence_transformers_does(references):
    with pyinterp.Tenant(pyinterp.load_model(exported_folder("minilm"))) as tenant:
        embeddings = tenant.embed(references["minilm"]["texts"])
    np.testing.assert_allclose(embeddings, references["minilm"]["embeddings"], rtol=0, atol=1e-5)


def test_a_real_norm_has_one_input_and_one_output():
    program = pyinterp.load_program(exported_folder("smollm2") / "model.pt2")
    norms = [module for module in program.modules if module.type.endswith("LlamaRMSNorm")]
    assert [(len(each.inputs), len(each.outputs), each.obstacle) for each in norms] == [
        (1, 1, None)
    ] * 61


def test_saved_settings_give_the_libraries_answers(tmp_path):
    run_with_torch(Path(__file__).with_name("text_cases.py"), tmp_path)


def test_exporting_beside_pytorch(tmp_path):
    run_with_torch(Path(__file__).with_name("exporting_cases.py"), tmp_path)
