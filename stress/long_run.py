"""`make stress-long`. Its name keeps it out of `make stress`."""

import sys

import pytest

from test_scenarios import RUN


@pytest.mark.parametrize("scenario", ["everything"])
def test_long_run(survive, scenario):
    survive(sys.executable, RUN, scenario)
