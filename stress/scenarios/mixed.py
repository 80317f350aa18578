"""The first five scenarios in one process, which share the interpreters out."""

from scenarios import crossing, hosted, lifetimes, tables, threads
from scenarios.driver import Run


def start(run: Run, interpreters: int) -> None:
    few, churned = max(interpreters // 16, 2), max(interpreters // 4, 1)
    for scenario in (threads, crossing, hosted):
        scenario.start(run, few)
    lifetimes.start(run, churned)
    tables.start(run, max(interpreters - 3 * few - churned, 2))
