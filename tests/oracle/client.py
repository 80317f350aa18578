"""The oracle's process, started on first need, and a cache of its answers under build/."""

import atexit
import functools
import hashlib
import os
import pickle
import sqlite3
import subprocess
from pathlib import Path

import pytest

SCRIPT = Path(__file__).with_name("evaluate.py")
CACHE = Path(__file__).parents[2] / "build" / "oracle-answers.sqlite"
PROTOCOL = 5


class Oracle:
    def __init__(self, python):
        self.python = python
        self.process = None
        query = "import importlib.metadata as m; print(m.version('torch'))"
        version = subprocess.check_output([python, "-I", "-c", query])
        self.identity = hashlib.sha256(os.fsencode(python) + version + SCRIPT.read_bytes())
        CACHE.parent.mkdir(exist_ok=True)
        self.cache = sqlite3.connect(CACHE, timeout=60, autocommit=True)
        self.cache.execute("pragma synchronous = off")
        self.cache.execute("create table if not exists answers (key blob primary key, answer blob)")
        atexit.register(self.close)

    def close(self):
        self.cache.close()
        if self.process:
            self.process.communicate()

    def answer(self, source, calls):
        digest = self.identity.copy()
        digest.update(repr((source, calls)).encode())
        key = digest.digest()
        if hit := self.cache.execute("select answer from answers where key = ?", (key,)).fetchone():
            return pickle.loads(hit[0])
        answer = self.compute(source, calls)
        self.cache.execute("replace into answers values (?, ?)", (key, pickle.dumps(answer)))
        return answer

    def compute(self, source, calls):
        if self.process is None:
            command = [self.python, "-I", SCRIPT]
            self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        pickle.dump((source, calls), self.process.stdin, PROTOCOL)
        self.process.stdin.flush()
        try:
            return pickle.load(self.process.stdout)
        except EOFError:
            dead, self.process = self.process, None
            dead.communicate()
            pytest.fail(f"PyTorch exited with status {dead.returncode} on: {source}")


@functools.cache
def oracle():
    python = os.environ.get("PYINTERP_ORACLE_PYTHON")
    if not python:
        pytest.skip("PYINTERP_ORACLE_PYTHON does not name a Python that has PyTorch")
    return Oracle(python)


def ask(source):
    """What a row gives in real PyTorch. Tuples arrive as lists."""
    answer = oracle().answer(source, False)
    assert "error" not in answer, f"PyTorch raised {answer['error']}: {answer['message']}"
    return answer["result"]
