"""Processes whose memory is taken away and given back while tenants start and serve."""

import random
import subprocess
import sys
from pathlib import Path

from scenarios.driver import Run
from scenarios.signing import Checker

PROGRAM = str(Path(__file__).parents[1] / "squeezed.py")
# Below the suite's own default, so that the hang is reported with its seed.
PATIENCE = 90


def squeeze_a_process(rng: random.Random, check: Checker) -> None:
    command = [sys.executable, "-X", "faulthandler", PROGRAM, str(rng.getrandbits(24))]
    done = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE, check=False)
    # CPython prints "Exception ignored" for what fails in a finaliser, but a thread may not die.
    if done.returncode or "Exception in thread" in done.stderr:
        check.add((1, 1, [f"{command} gave {done.returncode}: {done.stderr[-2000:]}"]))
    else:
        check.add((int(done.stdout.split()[0]), 0, []))


def start(run: Run, interpreters: int) -> None:
    run.spawn(squeeze_a_process, least=2)
