import os
import subprocess
import sys
from pathlib import Path

import pytest

ORACLE = os.environ.get("PYINTERP_ORACLE_PYTHON")


@pytest.mark.skipif(not ORACLE, reason="PYINTERP_ORACLE_PYTHON names no Python with PyTorch")
def test_a_file_of_kernels_prints_the_same_on_both():
    def run(python, package):
        script = Path(__file__).with_name("ported_kernels.py")
        return subprocess.check_output([python, "-P", script, package], text=True).splitlines()

    assert run(sys.executable, "pyinterp") == run(ORACLE, "torch")
