"""PyTorch's own tensors are taken without a copy."""

import os
import subprocess
from pathlib import Path

import pytest

import pyinterp

ORACLE = os.environ.get("PYINTERP_OLD_ORACLE_PYTHON")


@pytest.mark.skipif(not ORACLE, reason="PYINTERP_OLD_ORACLE_PYTHON names no Python with PyTorch")
def test_pytorchs_tensors_are_shared():
    folders = os.pathsep.join(str(Path(each).parent) for each in pyinterp.__path__)
    command = [ORACLE, "-P", Path(__file__).with_name("lent_tensors.py")]
    subprocess.run(command, env=os.environ | {"PYTHONPATH": folders}, check=True)
