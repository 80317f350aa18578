"""Runs a child process, and turns a crash or a hang into an outcome with native stacks."""

import json
import math
import os
import queue
import shlex
import shutil
import signal
import subprocess
import tempfile
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import IO

REPORT_PREFIX = "@stress "

# glibc then fills freed memory at once, so that a use after free shows without a sanitizer.
# It also gives back the free end of each thread's arena, which would otherwise look like growth,
# and which one small block in a fast bin would hold on to.
TUNABLES = "perturb=165", "tcache_count=0", "trim_threshold=131072", "mxfast=0"
POISON = {"GLIBC_TUNABLES": ":".join(f"glibc.malloc.{each}" for each in TUNABLES)}

# Resident memory moves by a few MB with nothing leaked. One leaked interpreter keeps about 3 MB.
NOISE_MB = 8
MB_PER_CYCLE = 0.02


@dataclass
class Outcome:
    command: str
    status: int = 0
    hung: bool = False
    stderr: str = ""
    stacks: str = ""
    # The child's last report.
    stage: str = ""
    checked: int = 0
    wrong: int = 0
    examples: list[str] = field(default_factory=list)
    cycles: int = 0
    growth_mb: float = 0.0
    measured_cycles: int = 0
    finished: bool = False

    @property
    def crashed(self) -> bool:
        return not self.hung and not (self.finished and self.status == bool(self.wrong))

    def grew(self, mb_per_cycle: float = MB_PER_CYCLE) -> bool:
        """Whether memory grew by more than the cycles and the noise allow."""
        if mb_per_cycle == math.inf:
            return False
        return self.growth_mb > max(mb_per_cycle * self.measured_cycles, NOISE_MB)

    @property
    def ending(self) -> str:
        return signal.Signals(-self.status).name if self.status < 0 else f"status {self.status}"

    def explain(self) -> str:
        headline = (
            "hung" if self.hung else f"{self.wrong} wrong results, and ended with {self.ending}"
        )
        growth = f"Memory grew by {self.growth_mb:.1f} MB in {self.measured_cycles} cycles."
        parts = [
            headline,
            growth,
            *self.examples,
            self.stderr,
            self.stacks,
            f"Replay: {self.command}",
        ]
        return "\n".join(part for part in parts if part)


def native_stacks(pid: int) -> str:
    if not shutil.which("gdb"):
        return "Install gdb to see the stack of every thread."
    command = ["gdb", "-nx", "-batch", "-p", str(pid), "-ex", "thread apply all backtrace 30"]
    lines = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    stacks = [line for line in lines.stdout.splitlines() if line.startswith(("#", "Thread"))]
    return "\n".join(stacks) or f"gdb could not attach:\n{lines.stderr}"


def _read_lines(stream: IO[str], lines: queue.SimpleQueue[str | None]) -> None:
    with stream:
        for line in stream:
            if line.startswith(REPORT_PREFIX):
                lines.put(line.removeprefix(REPORT_PREFIX))
    lines.put(None)


def supervise(
    command: Sequence[str],
    patience: float,
    on_report: Callable[[subprocess.Popen[str], Outcome], object] = lambda *_: None,
) -> Outcome:
    """The child has hung if it goes `patience` seconds without a report, or without ending."""
    outcome = Outcome(shlex.join([*(f"{k}={v}" for k, v in POISON.items()), *command]))
    lines: queue.SimpleQueue[str | None] = queue.SimpleQueue()
    with tempfile.TemporaryFile("w+", errors="replace") as stderr:
        child = subprocess.Popen(
            command,
            env=os.environ | POISON,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=stderr,
            text=True,
            errors="replace",
        )
        try:
            threading.Thread(target=_read_lines, args=[child.stdout, lines], daemon=True).start()
            while (line := lines.get(timeout=patience)) is not None:
                vars(outcome).update(json.loads(line))
                on_report(child, outcome)
            child.wait(patience)
        except queue.Empty, subprocess.TimeoutExpired:
            outcome.hung, outcome.stacks = True, native_stacks(child.pid)
        finally:
            child.kill()
            outcome.status = child.wait()
        stderr.seek(0)
        outcome.stderr = stderr.read()
    return outcome
