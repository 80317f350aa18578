import contextlib
import itertools

import pytest

import pyinterp

from .folders import causal_folder


@pytest.fixture(scope="session")
def letters(tmp_path_factory):
    return pyinterp.load_model(causal_folder(tmp_path_factory.mktemp("letters")))


@pytest.fixture(scope="module")
def plain(letters):
    with pyinterp.Tenant(letters) as tenant:
        yield tenant


@pytest.fixture
def start(tmp_path):
    """Makes tenants of a model or a folder, with a file that holds `source`, and closes them."""
    numbers = itertools.count()
    with contextlib.ExitStack() as stack:

        def start(model, source=None, **options):
            if not isinstance(model, pyinterp.Model):
                model = pyinterp.load_model(model)
            if source:
                options["file"] = tmp_path / f"tenant{next(numbers)}.py"
                options["file"].write_text("import pyinterp\n" + source)
            return stack.enter_context(pyinterp.Tenant(model, **options))

        yield start
