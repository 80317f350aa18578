import os
from contextlib import ExitStack
from textwrap import dedent

import pytest

import pyinterp
from pyinterp._tenants.tenant import Tenant

NEGATE = """
def load(): return {}
def forward(weights, x): return x.neg()
"""


@pytest.fixture
def write(tmp_path):
    def write(name, text):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(dedent(text))
        return path

    return write


@pytest.fixture
def start(write):
    """Starts a tenant from the text of its model and of its file, and closes it afterwards."""
    with ExitStack() as stack:
        numbers = iter(range(1000))

        def start(model=NEGATE, file=None, **keywords):
            if isinstance(model, str):
                model = pyinterp.load_model(write(f"model{next(numbers)}.py", model))
            if isinstance(file, str):
                file = write(f"tenant{next(numbers)}.py", "import pyinterp\n" + dedent(file))
            return stack.enter_context(Tenant(model, file=file, **keywords))

        yield start


@pytest.fixture
def pipe(tmp_path):
    """Opening a named pipe blocks until its other end is open, so a test can meet a tenant."""

    def pipe(name):
        os.mkfifo(tmp_path / name)
        return tmp_path / name

    return pipe
