import dataclasses
import os

import pytest
from compatibility.format_1 import unpack
from text.conftest import start  # noqa: F401

import pyinterp
from pyinterp._engine import memory


@pytest.fixture(scope="session")
def folders(tmp_path_factory):
    return unpack(tmp_path_factory.mktemp("folders"))


@pytest.fixture(scope="session")
def llama(folders):
    return pyinterp.load_model(folders / "llama")


@pytest.fixture
def set_budget(monkeypatch):
    def set_budget(**shares):
        budget = dataclasses.replace(memory.budget(), **shares)
        monkeypatch.setattr(memory, "budget", lambda: budget)

    return set_budget


class Gate:
    """A handler that runs `code` waits there, until the test opens the gate."""

    def __init__(self):
        (self._arrivals, arrive), (wait, self._opener) = os.pipe(), os.pipe()
        self.descriptors = self._arrivals, arrive, wait, self._opener
        self.code = f"__import__('os').write({arrive}, b'.'), __import__('os').read({wait}, 1)"

    def await_arrival(self):
        os.read(self._arrivals, 1)

    def open(self, times=1):
        os.write(self._opener, b"." * times)


@pytest.fixture
def gate(start):  # noqa: F811
    """It opens for good before the tenants close."""
    gate = Gate()
    yield gate
    gate.open(4096)


@pytest.fixture
def other_gate(start):  # noqa: F811
    gate = Gate()
    yield gate
    gate.open(4096)
