import gc
import subprocess
import sys
import textwrap

import pytest

import pyinterp

PRELUDE = """
import pyinterp
from pyinterp import ops
from pyinterp.library import Library
x = pyinterp.tensor([-1.0, 2.0])
"""


def _interpreter(name):
    with pyinterp.Interpreter(name) as interpreter:
        interpreter.exec(PRELUDE)
        yield interpreter


@pytest.fixture
def blue():
    yield from _interpreter("blue")


@pytest.fixture
def green():
    yield from _interpreter("green")


@pytest.fixture
def x():
    return pyinterp.tensor([-1.0, 2.0])


@pytest.fixture
def library():
    """Makes libraries that end with the test."""
    made = []

    def make(*args, **kwargs):
        made.append(pyinterp.library.Library(*args, **kwargs))
        return made[-1]

    yield make
    for each in made:
        each._destroy()


@pytest.fixture(autouse=True)
def _no_trampoline_is_left():
    before = sorted(pyinterp._C.trampolines())
    yield
    if sorted(pyinterp._C.trampolines()) != before:
        gc.collect()
    assert set(pyinterp._C.trampolines()) <= set(before)


@pytest.fixture
def script(tmp_path):
    """Runs source code in a new process."""

    def run(source, env=None):
        path = tmp_path / "script.py"
        path.write_text(textwrap.dedent(source))
        return subprocess.run(
            [sys.executable, path], capture_output=True, text=True, timeout=120, env=env
        )

    return run
