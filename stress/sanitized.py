"""`make sanitize`, where the host is built with a sanitizer. It never imports pyinterp itself."""

import os
import subprocess
from pathlib import Path

import pytest

from test_scenarios import RUN

CPU_FLAGS = Path("/proc/cpuinfo").read_text().split()
INSTRUCTION_SETS = {"baseline": True, "avx2": "avx2" in CPU_FLAGS, "avx512": "avx512f" in CPU_FLAGS}


def test_deploy_tests(host):
    done = subprocess.run(
        [Path(host).with_name("deploy_tests")], capture_output=True, text=True, timeout=600
    )
    assert (done.returncode, done.stderr) == (0, ""), done.stdout + done.stderr


@pytest.mark.parametrize("scenario", ["cpp_dispatch", "cpp_embedding"])
def test_cpp(survive, host, scenario):
    survive(host, scenario)


@pytest.mark.parametrize("loops", [name for name, runs in INSTRUCTION_SETS.items() if runs])
def test_kernels(survive, host, loops, monkeypatch):
    monkeypatch.setitem(os.environ, "PYINTERP_CPU_CAPABILITY", loops)
    survive(host, "python", RUN, "kernels")


@pytest.mark.parametrize("scenario", ["sharing", "interrupts"])
def test_python(survive, host, scenario):
    survive(host, "python", RUN, scenario)
