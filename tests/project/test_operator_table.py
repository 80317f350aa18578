"""docs/reference/operators.md is generated, and must follow the registry."""

from pathlib import Path

import pyinterp

SCRIPT = Path(__file__).parents[2] / "tools" / "operator_table.py"


def test_the_page_is_current():
    # A new interpreter has none of the definitions that other tests have made.
    with pyinterp.Interpreter() as clean:
        clean.exec(f"import runpy; tool = runpy.run_path({str(SCRIPT)!r})")
        page, current = clean.eval("tool['PAGE'].read_text(), tool['render']()")
    assert page.splitlines() == current.splitlines(), "run: python tools/operator_table.py"
