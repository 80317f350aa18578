import sys
from pathlib import Path

import pytest

from run import SCENARIOS

RUN = str(Path(__file__).with_name("run.py"))


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_python(survive, scenario):
    survive(sys.executable, RUN, scenario)


@pytest.mark.parametrize("scenario", ["cpp_dispatch", "cpp_embedding"])
def test_host(survive, host, scenario):
    survive(host, scenario)
