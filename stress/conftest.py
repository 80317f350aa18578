"""The suite's options, and the table that it ends with."""

import math
import sysconfig
from pathlib import Path

import pytest

from pyinterp._stress.watchdog import MB_PER_CYCLE, supervise
from settings import Settings, add_options

COLUMNS = [
    "calls checked",
    "cycles",
    "wrong results",
    "crashes",
    "hangs",
    "growth, MB",
    "over cycles",
]
# Free-threaded CPython itself keeps megabytes of every closed interpreter.
GROWTH = math.inf if sysconfig.get_config_var("Py_GIL_DISABLED") else MB_PER_CYCLE


def pytest_addoption(parser):
    add = parser.getgroup("stress").addoption
    add_options(add)
    add("--patience", type=float, default=120, metavar="S", help="seconds of silence in a hang")
    add("--growth", type=float, default=GROWTH, metavar="MB", help="allowed for each cycle")
    add("--host", metavar="PROGRAM", help="the C++ stress host, which `make stress` builds")


def pytest_configure(config):
    if hasattr(config, "workerinput"):
        config.option.seed = config.workerinput["seed"]


@pytest.hookimpl(optionalhook=True)
def pytest_configure_node(node):
    node.workerinput["seed"] = node.config.option.seed


@pytest.fixture
def survive(request):
    """Runs a command under the watchdog, and fails unless all went well."""

    def run(*command):
        options = request.config.option
        outcome = supervise([*command, *Settings.parsed(options).arguments()], options.patience)
        counts = [outcome.checked, outcome.cycles, outcome.wrong, outcome.crashed, outcome.hung]
        growth = [round(outcome.growth_mb, 1), outcome.measured_cycles]
        request.node.user_properties.append(("stress", counts + growth))
        failed = outcome.wrong or outcome.crashed or outcome.hung or outcome.grew(options.growth)
        if failed or outcome.stderr:
            pytest.fail(outcome.explain(), pytrace=False)
        assert outcome.checked > 0

    return run


@pytest.fixture
def host(pytestconfig):
    """The C++ stress host."""
    if not (program := pytestconfig.option.host):
        pytest.skip("needs --host; `make stress` builds the program and passes it")
    if (note := Path(program).with_name("no-libpython.txt")).exists():
        pytest.skip(note.read_text())
    return program


def pytest_terminal_summary(terminalreporter, config):
    rows = {
        report.nodeid.rpartition("[")[2].rstrip("]"): row
        for status in ("passed", "failed")
        for report in terminalreporter.stats.get(status, [])
        if (row := dict(report.user_properties).get("stress"))
    }
    if not rows:
        return
    rows = dict(sorted(rows.items()))
    rows["total"] = [round(sum(column), 1) for column in zip(*rows.values(), strict=True)]
    terminalreporter.section(f"stress, seed {config.option.seed}")
    terminalreporter.line("".join([f"{'scenario':<16}", *(f"  {name}" for name in COLUMNS)]))
    for scenario, row in rows.items():
        cells = (f"{value:>{len(name) + 2},}" for name, value in zip(COLUMNS, row, strict=True))
        terminalreporter.line("".join([f"{scenario:<16}", *cells]))
