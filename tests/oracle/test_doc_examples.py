"""Runs the docs' examples that need PyTorch or a real model, which are the blocks marked `py`."""

import re
import shlex
from pathlib import Path
from string import Template

import pytest

from .folders import exported_folder, run_with_torch

ROOT = Path(__file__).parents[2]

# What each page leaves to its reader, and what must hold after its examples.
PAGES = {
    "state": ("", "assert first.state['level'].tolist() == [1.5] * 3"),
    "programs": (
        "model, x, tenant = torch.nn.Linear(3, 2), torch.randn(4, 3), pyinterp.Interpreter()\n"
        "exported = torch.export.export(model, (x,))",
        "torch.testing.assert_close(y, model(x))",
    ),
    "generation": ("", "assert piece.token >= 0"),
}


@pytest.fixture
def beside_models(tmp_path, monkeypatch):
    (tmp_path / "smollm2").symlink_to(exported_folder("smollm2"))
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("page", PAGES)
def test_examples_run(page, beside_models):
    text = (ROOT / "docs" / "guides" / f"{page}.md").read_text()
    blocks = re.findall(r"^```py\n(.*?)^```", text, re.DOTALL | re.MULTILINE)
    before, after = PAGES[page]
    run_with_torch("-c", "\n".join(["import torch, pyinterp", before, *blocks, after]))


def test_the_readme_generates_side_by_side_from_a_name(tmp_path, monkeypatch, capfd):
    readme = (ROOT / "README.md").read_text()
    variables = dict(re.findall(r'^([A-Z]+)="?(.*?)"?$', readme, re.MULTILINE))
    (line,) = re.findall(r"^pyinterp generate .*", readme, re.MULTILINE)
    monkeypatch.setenv("PYINTERP_MODELS_DIR", str(tmp_path))
    monkeypatch.chdir(ROOT)
    run_with_torch("-m", *shlex.split(Template(line).substitute(variables)))
    output = capfd.readouterr().out
    assert re.search(r"own +.*small", output) and "River" in output
