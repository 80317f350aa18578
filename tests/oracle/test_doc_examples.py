"""Runs the docs' examples that need PyTorch or a real model, which are the blocks marked `py`."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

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
    for name in ("smollm2", "minilm"):
        (tmp_path / name).symlink_to(exported_folder(name))
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("page", PAGES)
def test_examples_run(page, beside_models):
    text = (ROOT / "docs" / "guides" / f"{page}.md").read_text()
    blocks = re.findall(r"^```py\n(.*?)^```", text, re.DOTALL | re.MULTILINE)
    before, after = PAGES[page]
    run_with_torch("-c", "\n".join(["import torch, pyinterp", before, *blocks, after]))


def test_the_readme_generates_side_by_side(beside_models):
    (line,) = re.findall(r"^pyinterp generate .*", (ROOT / "README.md").read_text(), re.MULTILINE)
    output = subprocess.check_output([sys.executable, "-m", *shlex.split(line)], text=True)
    assert re.search(r"plain +.*small", output) and "River" in output
