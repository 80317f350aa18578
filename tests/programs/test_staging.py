"""A folder that appears whole or not at all."""

import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from pyinterp._program.staging import staged

KILLED = """
import os, pathlib, signal, sys
from pyinterp._program.staging import staged
with staged(pathlib.Path(sys.argv[1])) as hidden:
    (hidden / "half").write_text("")
    os.kill(os.getpid(), signal.SIGKILL)
"""


def names(folder):
    return sorted(path.name for path in folder.iterdir())


def test_a_retry_clears_what_a_killed_process_left(tmp_path):
    subprocess.run([sys.executable, "-c", KILLED, tmp_path / "model"])
    assert names(tmp_path / ".model.partial") == ["half"]
    with staged(tmp_path / "model") as hidden:
        (hidden / "whole").write_text("")
    assert (names(tmp_path), names(tmp_path / "model")) == (["model"], ["whole"])


def test_of_several_at_once_one_wins_and_no_files_mix(tmp_path):
    ready = threading.Barrier(4)

    def write(number):
        ready.wait()
        with staged(tmp_path / "model") as hidden:
            for part in range(20):
                (hidden / f"{number}.{part}").write_text("")

    with ThreadPoolExecutor(4) as pool:
        errors = [run.exception() for run in [pool.submit(write, number) for number in range(4)]]
    assert sum(isinstance(error, OSError) for error in errors) == 3
    assert names(tmp_path) == ["model"]
    assert names(tmp_path / "model") == sorted(f"{errors.index(None)}.{part}" for part in range(20))


def test_a_failure_leaves_nothing(tmp_path):
    with pytest.raises(KeyboardInterrupt), staged(tmp_path / "model") as hidden:
        (hidden / "half").write_text("")
        raise KeyboardInterrupt
    assert names(tmp_path) == []
