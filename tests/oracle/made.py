"""Files that a script makes with real PyTorch, kept under build/ until the script changes."""

import fcntl
import hashlib
import os
import shutil
import subprocess
from pathlib import Path

import pytest

MODELS = Path(__file__).parents[2] / "build" / "models"


def torch_python():
    """A Python with PyTorch, transformers and PEFT, which can also import pyinterp."""
    python = os.environ.get("PYINTERP_OLD_ORACLE_PYTHON")
    if not python:
        pytest.skip("PYINTERP_OLD_ORACLE_PYTHON does not name a Python 3.14 that has PyTorch")
    return python


def made_by(script):
    """The folder that `python SCRIPT FOLDER` fills."""
    path = Path(__file__).with_name(script)
    folder = MODELS / f"{path.stem}-{hashlib.sha256(path.read_bytes()).hexdigest()[:8]}"
    MODELS.mkdir(parents=True, exist_ok=True)
    with open(MODELS / f"{path.stem}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # Tests in other processes want it too.
        if not folder.exists():
            partial = folder.with_suffix(".partial")
            shutil.rmtree(partial, ignore_errors=True)
            partial.mkdir()
            subprocess.run([torch_python(), "-I", path, partial], check=True)
            partial.rename(folder)
    return folder
