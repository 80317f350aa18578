import os
import subprocess
from pathlib import Path

import pytest

import pyinterp

ORACLE = os.environ.get("PYINTERP_OLD_ORACLE_PYTHON")


@pytest.mark.skipif(not ORACLE, reason="PYINTERP_OLD_ORACLE_PYTHON names no Python with PyTorch")
def test_host_torch():
    folders = [str(Path(each).parent) for each in pyinterp.__path__]
    result = subprocess.run(
        [ORACLE, "-P", Path(__file__).with_name("hosted_cases.py")],
        env=os.environ | {"PYTHONPATH": os.pathsep.join(folders)},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout + result.stderr
