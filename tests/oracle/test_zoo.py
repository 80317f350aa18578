"""Every architecture of the zoo that PyTorch can export gives PyTorch's outputs.

A seeded sample runs by default. PYINTERP_ZOO may be another seed, or `all`, as under `make zoo`.
"""

import fcntl
import json
import os
import random
import subprocess
from pathlib import Path

import numpy as np
import pytest

import pyinterp
from pyinterp._program.description import leaves

from .folders import run_with_torch
from .zoo.architectures import CANNOT_GENERATE, DECODERS, FORMS, RECIPES

FOLDER = Path(__file__).parents[2] / "build" / "models" / "zoo"
CHOICE = os.environ.get("PYINTERP_ZOO", "0")
FROM_EACH_FAMILY = 2
TOLERANCE = 1e-4


def chosen_models():
    if CHOICE == "all":
        return list(RECIPES)
    families = {}
    for recipe in RECIPES.values():
        families.setdefault(recipe.family, []).append(recipe.model)
    sample = random.Random(int(CHOICE)).sample
    return [model for models in families.values() for model in sample(models, FROM_EACH_FAMILY)]


MODELS = chosen_models()
# One for each way in which a decoder's cache is exported, or refused.
FEW_DECODERS = [
    f"{name}ForCausalLM"
    for name in ("OPT", "DeepseekV3", "Mpt", "GPTNeo", "XGLM", "Git", "Gemma3", "Mamba")
]
GENERATING = DECODERS if CHOICE == "all" else FEW_DECODERS


@pytest.fixture(scope="module")
def zoo():
    python = os.environ.get("PYINTERP_ORACLE_PYTHON")
    if not python:
        pytest.skip("PYINTERP_ORACLE_PYTHON does not name a Python that has PyTorch")
    FOLDER.mkdir(parents=True, exist_ok=True)
    with open(FOLDER / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # pytest-xdist's workers share the folder.
        command = [python, "-E", "-m", "zoo.export", FOLDER, "--only", *MODELS]
        subprocess.run(command, cwd=Path(__file__).parent, check=True)
    return FOLDER


def assert_matches(ours, theirs):
    assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
    if theirs.dtype.kind != "f":
        np.testing.assert_array_equal(ours, theirs)
        return
    # Random weights can give outputs so small that an absolute 1e-4 would pass anything.
    scale = min(1, np.abs(theirs).max(initial=0))
    np.testing.assert_allclose(ours, theirs, TOLERANCE, TOLERANCE * scale, equal_nan=False)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("model", MODELS)
def test_matches_pytorch(zoo, model, form):
    refusal = zoo / model / f"{form}.refused"
    if refusal.exists():
        pytest.skip(f"PyTorch cannot export {model} so: {refusal.read_text().splitlines()[0]:.100}")
    with np.load(zoo / model / f"{form}.npz") as arrays:
        inputs = {key[6:]: arrays[key] for key in arrays if key.startswith("input.")}
        expected = [arrays[key] for key in arrays if key.startswith("output.")]
    program = pyinterp.load_program(zoo / model / f"{form}.pt2")
    result = program.instantiate()(**inputs)
    outputs = [leaf.numpy() for _, leaf in leaves(result) if isinstance(leaf, pyinterp.Tensor)]
    assert outputs
    for ours, theirs in zip(outputs, expected, strict=True):
        assert_matches(ours, theirs)


@pytest.mark.parametrize("form", FORMS)
def test_pytorch_exports_most_of_them(zoo, form):
    """Or a change in PyTorch or transformers could turn the whole zoo into skips."""
    exported = [model for model in MODELS if (zoo / model / f"{form}.pt2").exists()]
    assert len(exported) >= (150 if CHOICE == "all" else 0.75 * len(MODELS))


def test_decoders_export_and_generate_as_transformers_does(tmp_path):
    run_with_torch("-m", "zoo.generate", tmp_path, *GENERATING, path=[Path(__file__).parent])
    wrong = {}
    for model in GENERATING:
        outcome = json.loads((tmp_path / f"{model}.json").read_text())
        if model in CANNOT_GENERATE:
            is_right = CANNOT_GENERATE[model] in outcome.get("refusal", "")
        else:
            is_right = outcome.get("is_narrowed") and outcome["is_invariant"]
            is_right = is_right and outcome["tokens"] == outcome["expected"]
        if not is_right:
            wrong[model] = outcome
    assert wrong == {}
