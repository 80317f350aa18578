import sys
from pathlib import Path

import pytest

from run import SCENARIOS

RUN = str(Path(__file__).with_name("run.py"))


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_python(survive, scenario):
    # A user's own files may print what they like.
    survive(sys.executable, RUN, scenario, quiet=scenario != "tenant")


@pytest.mark.parametrize("scenario", ["cpp_dispatch", "cpp_embedding"])
def test_host(survive, scenario, pytestconfig):
    if not (host := pytestconfig.option.host):
        pytest.skip("needs --host; `make stress` builds the program and passes it")
    if (note := Path(host).with_name("no-libpython.txt")).exists():
        pytest.skip(note.read_text())
    survive(host, scenario)
