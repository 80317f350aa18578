"""Real models as `pyinterp export` writes them. Each is exported once, under build/models."""

import fcntl
import os
import subprocess
from pathlib import Path

import pytest

import pyinterp

MODELS = Path(__file__).parents[2] / "build" / "models"
SOURCES = {
    "smollm2": "HuggingFaceTB/SmolLM2-135M-Instruct",
    "distilgpt2": "distilbert/distilgpt2",
    "minilm": "sentence-transformers/all-MiniLM-L6-v2",
}


def run_with_torch(*arguments, path=()):
    """Runs the Python that has PyTorch 2.10, with this pyinterp on its path."""
    python = os.environ.get("PYINTERP_OLD_ORACLE_PYTHON")
    if not python:
        pytest.skip("PYINTERP_OLD_ORACLE_PYTHON does not name a Python 3.14 that has PyTorch")
    path = os.pathsep.join(map(str, [*(Path(each).parent for each in pyinterp.__path__), *path]))
    subprocess.run([python, "-P", *arguments], env=os.environ | {"PYTHONPATH": path}, check=True)


def exported_folder(name):
    folder = MODELS / name
    MODELS.mkdir(parents=True, exist_ok=True)
    with open(MODELS / f"{name}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # Tests in other processes want it too.
        if not folder.exists():
            run_with_torch("-m", "pyinterp", "export", SOURCES[name], folder)
    return folder
