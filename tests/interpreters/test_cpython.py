"""CPython's internals are in one file, which refuses a Python that it does not know."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def test_one_file_names_cpythons_internals():
    private = re.compile(
        r"\b_Py[A-Z_]\w+|PyUnstable_\w+|Py_BUILD_CORE|pycore_|->(?:async_exc|_status)\b"
        r'|"_(?:shutdown|run_exitfuncs|find_and_load)"'
    )
    sources = [*ROOT.glob("csrc/**/*.cpp"), *ROOT.glob("csrc/**/*.h"), *ROOT.glob("deploy/src/*")]
    assert [path.name for path in sources if private.search(path.read_text())] == ["cpython.cpp"]


# The table begins with a cookie, the version, whether it is free-threaded, and three offsets.
@pytest.mark.parametrize(
    ("word", "part"),
    [(0, "table of offsets"), (1, "table of offsets"), (2, "threading model"), (5, "list of")],
)
def test_python_with_another_layout_is_refused(word, part):
    program = f"""
import ctypes
table = (ctypes.c_uint64 * 6).in_dll(ctypes.pythonapi, "_PyRuntime")
table[{word}] += 16
import pyinterp
pyinterp.ones(1)
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.returncode == 1
    assert f"ImportError: pyinterp relies on CPython's internals, and the {part}" in done.stderr
