"""`pyinterp compare` against transformers, and the testing guide's kernel on PyTorch."""

import json
import re
from pathlib import Path

import pytest

from pyinterp.cli import main

from .folders import SOURCES, exported_folder, run_with_torch

ROOT = Path(__file__).parents[2]
CONTEXT = 160
TEXT = " ".join(
    f"On day {day} the ferry left at {day % 12 + 1} o'clock, with {day * 7} people on board."
    for day in range(1, 12)
)
PERPLEXITY = """
import sys, pathlib, torch, transformers
source, text, context, out = sys.argv[1:]
model = transformers.AutoModelForCausalLM.from_pretrained(source, dtype=torch.float32)
ids = transformers.AutoTokenizer.from_pretrained(source)(text, return_tensors="pt").input_ids
windows = ids.split(int(context), 1)
assert len(windows) == 2
with torch.no_grad():
    loss = sum(model(each, labels=each).loss * (each.shape[1] - 1) for each in windows)
pathlib.Path(out).write_text(str((loss / (ids.shape[1] - len(windows))).exp().item()))
"""


def test_perplexity_is_that_of_transformers(tmp_path, capsys):
    run_with_torch("-c", PERPLEXITY, SOURCES["smollm2"], TEXT, str(CONTEXT), tmp_path / "expected")
    (tmp_path / "text").write_text(TEXT)
    options = f"--tenant small --precision int8 --context {CONTEXT} --json --text".split()
    assert main(["compare", str(exported_folder("smollm2")), *options, f"{tmp_path}/text"]) == 0
    document = json.loads(capsys.readouterr().out)
    expected = float((tmp_path / "expected").read_text())
    assert document["base"]["perplexity"] == pytest.approx(expected, abs=1e-3)
    assert 0 < document["tenants"]["small"]["mean_kl"] < 0.05


def test_the_testing_guides_kernel_gives_the_same_on_both(tmp_path):
    guide = (ROOT / "docs" / "guides" / "testing.md").read_text()
    kernel, _, example = re.findall(r"^```py(?:thon)?\n(.*?)^```", guide, re.DOTALL | re.MULTILINE)
    (tmp_path / "quick_gelu.py").write_text(kernel)
    on_both = f"""{example}
import pyinterp
x = pyinterp.linspace(-5, 5, 101)
exact = torch.tensor(pyinterp.nn.functional.gelu(x).tolist())
quick_gelu.setup()
torch.testing.assert_close(y, torch.tensor(pyinterp.nn.functional.gelu(x).tolist()))
assert (y - exact).abs().max() > 0.01
"""
    run_with_torch("-c", on_both, path=[tmp_path])
