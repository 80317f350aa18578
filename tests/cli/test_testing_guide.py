"""The guide to testing an override: its tests pass, and a debugger works in a handler."""

import re
import subprocess
import sys
from pathlib import Path

GUIDE = Path(__file__).parents[2] / "docs" / "guides" / "testing.md"


def test_its_tests_pass_with_a_breakpoint_in_the_handler(tmp_path):
    for block, name in re.findall(
        r"^```python\n(# (\S+)\n.*?)^```", GUIDE.read_text(), re.S | re.M
    ):
        # In the tenant alone, since the first interpreter to read a pipe would take all of it.
        stop = "    if x.dim() == 3: breakpoint()\n"
        stopping = block.replace("    return x * ", f"{stop}    return x * ")
        (tmp_path / name).write_text(stopping)
    result = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "-s"],
        cwd=tmp_path,
        input="p x.dim() * 111\ncontinue\n" * 2,
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert "2 passed" in result.stdout, result.stdout + result.stderr
    assert re.findall(r"\(Pdb\) (\d{3})", result.stdout) == ["333", "333"]
