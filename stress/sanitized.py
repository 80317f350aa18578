"""`make sanitize`, where the host is built with a sanitizer. It never imports pyinterp itself."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from test_scenarios import RUN

CPU_FLAGS = Path("/proc/cpuinfo").read_text().split()
INSTRUCTION_SETS = {"baseline": True, "avx2": "avx2" in CPU_FLAGS, "avx512": "avx512f" in CPU_FLAGS}


@pytest.fixture
def python(host, monkeypatch):
    """The command of a Python that has the sanitizer, and imports the sanitized build."""
    build = Path(host).absolute().parents[1]
    monkeypatch.setenv("PYTHONPATH", str(build))
    check = "import pyinterp._C as module; print(module.__file__)"
    command = [os.path.abspath(host), "python", sys.executable]
    assert subprocess.check_output([*command, "-c", check], text=True).startswith(f"{build}/")
    return command


def test_deploy_tests(host):
    done = subprocess.run(
        [Path(host).with_name("deploy_tests")], capture_output=True, text=True, timeout=600
    )
    assert (done.returncode, done.stderr) == (0, ""), done.stdout + done.stderr


def test_cpp_tenants(host, python, tmp_path):
    tests = Path(__file__).parents[1] / "tests"
    subprocess.run([*python, "-m", "embedding.tenant_folders", tmp_path], cwd=tests, check=True)
    command = [
        Path(host).with_name("deploy_tests"),
        "tenants_answer_as_they_do_in_python",
        tmp_path,
    ]
    done = subprocess.run(command, capture_output=True, text=True, timeout=600)
    assert (done.returncode, done.stderr) == (0, ""), done.stdout + done.stderr


@pytest.mark.parametrize("scenario", ["cpp_dispatch", "cpp_embedding"])
def test_cpp(survive, host, scenario):
    survive(host, scenario)


@pytest.mark.parametrize("loops", [name for name, runs in INSTRUCTION_SETS.items() if runs])
def test_kernels(survive, python, loops, monkeypatch):
    monkeypatch.setenv("PYINTERP_CPU_CAPABILITY", loops)
    survive(*python, RUN, "kernels")


@pytest.mark.parametrize("scenario", ["engine", "module_scopes", "interrupts"])
def test_python(survive, python, scenario):
    survive(*python, RUN, scenario)
