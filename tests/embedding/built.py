"""The programs and libraries that deploy/CMakeLists.txt builds for these tests."""

import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from pyinterp import _C

ROOT = Path(__file__).parents[2]
BIN = Path(_C.__file__).parent.parent / "bin"
PRELUDE = f"""
import pyinterp
from pyinterp import ops
from pytest import raises
BIN = {str(BIN)!r}
"""


def run(*command, code=0, **options):
    done = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=120, **options)
    assert done.returncode == code, done.stdout + done.stderr
    return done


def require_libpython():
    if (note := BIN / "no-libpython.txt").exists():
        pytest.skip(note.read_text().strip())


def host(program, *args, **options):
    """A host runs with no environment variables."""
    require_libpython()
    return run(BIN / program, *args, env={}, **options)


def fresh_python(source):
    """Runs a script in a new process, since a library stays loaded. It must print no error."""
    assert run(sys.executable, "-c", PRELUDE + textwrap.dedent(source)).stderr == ""
