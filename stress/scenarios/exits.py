"""Processes that end, or get Ctrl-C, with interpreters in every state."""

import itertools
import random
import re
import signal
import subprocess
import sys
from pathlib import Path

from pyinterp._stress.watchdog import supervise
from scenarios.driver import Run, Step
from scenarios.signing import Checker

PROGRAM = str(Path(__file__).parents[1] / "exiting.py")
STATES = ["idle", "busy", "threads", "hosted", "pool", "churning", "asleep", "stubborn", "stdlib"]
STUCK = {"asleep", "stubborn"}
STATUSES = {"return": 0, "exit": 3, "ctrl-c": -signal.SIGINT}
# On a loaded machine even a tenant that is stopping may miss the exit's deadline. The second is
# CPython's warning about its own interpreters.
EXPECTED = re.compile("was set aside|remaining subinterpreters")
# Below the suite's own default, so that the stacks shown are those of the process that hung.
PATIENCE = 90


def end_a_process(state: str, ending: str, interpreters: int, check: Checker) -> None:
    def press_ctrl_c(child: subprocess.Popen[str], _: object) -> None:
        if ending == "ctrl-c":
            child.send_signal(signal.SIGINT)

    command = [sys.executable, PROGRAM, state, ending, str(interpreters)]
    outcome = supervise(command, PATIENCE, press_ctrl_c)
    check.add((outcome.checked, outcome.wrong, outcome.examples))
    noise = [line for line in outcome.stderr.splitlines() if not EXPECTED.search(line)]
    right = (
        not outcome.hung
        and outcome.status == STATUSES[ending]
        and (ending == "ctrl-c" or not noise)
        and (ending != "ctrl-c" or noise[-1:] == ["KeyboardInterrupt"])
        and (state not in STUCK or "was set aside" in outcome.stderr)
    )
    check.add((1, 0, []) if right else (1, 1, [outcome.explain()]))


def start(run: Run, interpreters: int) -> None:
    def ending_with(ending: str) -> Step:
        def step(rng: random.Random, check: Checker) -> None:
            end_a_process(next(states), ending, interpreters, check)

        states = itertools.cycle(STATES)
        return step

    for ending in STATUSES:
        run.spawn(ending_with(ending), least=len(STATES))
