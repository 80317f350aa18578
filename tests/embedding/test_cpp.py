"""Runs the cases of deploy/tests, each in its own process."""

import re
import sysconfig
import venv
from pathlib import Path

import numpy as np
import pytest
from programs.archives import Graph

from . import tenant_folders
from .built import ROOT, host

SOURCES = "".join(path.read_text() for path in sorted(ROOT.glob("deploy/tests/*.cpp")))

MODEL = """
import installed, pyinterp, settings

def load():
    import numpy as np
    return {"w": np.array(3, np.float32)}

def forward(weights, x, write=False):
    if write:
        weights["w"].zero_()
    return x * weights["w"] + settings.shift, installed.origin
"""


@pytest.mark.parametrize("case", re.findall(r"^TEST\((\w+)\)", SOURCES, re.MULTILINE))
def test_case(case):
    assert host("deploy_tests", case).stderr == ""


@pytest.mark.parametrize("case", re.findall(r"^SCENARIO\((exit_\w+)\)", SOURCES, re.MULTILINE))
def test_exit_is_quiet_and_loses_no_output(case):
    done = host("deploy_tests", case)
    assert (done.stdout, done.stderr) == ("é!", "")


def test_python_leaves_the_hosts_signals_and_locale_alone():
    host("deploy_tests", "python_leaves_the_hosts_signals_and_locale_alone")


def test_paths_and_environments(tmp_path):
    root = tmp_path / "a földer"
    venv.create(root / "venv", symlinks=True)
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": root / "venv"}))
    files = {
        root / "first/shadowed.py": "\ufefforigin = 'first'\r\n",
        root / "second/shadowed.py": "origin = 'second'",
        root / "elsewhere/linked.py": "origin = 'pth'",
        root / "model.py": MODEL,
        packages / "shadowed.py": "origin = 'venv'",
        packages / "installed.py": "origin = 'venv'",
        packages / "editable.pth": str(root / "elsewhere"),
    }
    for path, text in files.items():
        path.parent.mkdir(exist_ok=True)
        path.write_text(text, encoding="utf-8")
    assert host("deploy_tests", "paths_and_environments", root.name, cwd=tmp_path).stderr == ""


def test_instances(tmp_path):
    graph = Graph()
    total = graph.weight("total", np.zeros((), np.float32))
    graph.specs[0] = {
        "buffer": {"arg": {"name": total}, "buffer_name": "total", "persistent": True}
    }
    added = graph.call("add_.Tensor", total, graph.call("relu", graph.input("x")))
    path = graph.save(tmp_path, graph.call("clone", added))
    case = "instances_keep_their_own_state_and_meet_their_sessions_overrides"
    assert host("deploy_tests", case, path).stderr == ""


def test_tenants(tmp_path):
    case = "tenants_answer_as_they_do_in_python"
    assert host("deploy_tests", case, tenant_folders.write(tmp_path)).stderr == ""
