"""examples/steering, on SmolLM2."""

import runpy
from pathlib import Path

from .folders import exported_folder

EXAMPLE = Path(__file__).parents[2] / "examples" / "steering" / "compare.py"
SEA = ("sea", "ocean", "beach", "shore", "wave")


def test_only_the_steered_request_talks_of_the_sea(capfd):
    runpy.run_path(str(EXAMPLE))["main"]([str(exported_folder("smollm2"))])
    out, err = capfd.readouterr()
    plain, steered = out.splitlines()
    assert any(word in steered for word in SEA) and not any(word in plain for word in SEA), out
    assert err == ""
