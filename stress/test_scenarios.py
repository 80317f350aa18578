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
def test_host(survive, host, scenario):
    survive(host, scenario)
