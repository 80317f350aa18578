"""Run one scenario in this process, with no watchdog: to replay a failure, or under a debugger."""

import argparse
import faulthandler
import importlib
import sys

from settings import Settings, add_options

SCENARIOS = [
    "tables",
    "threads",
    "lifetimes",
    "crossing",
    "hosted",
    "bad_tenants",
    "exits",
    "interrupts",
    "kernels",
    "module_scopes",
    "engine",
    "serve",
    "shortage",
    "mixed",
    "limit",
]


def main() -> int:
    from scenarios.driver import Run

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenario", choices=[*SCENARIOS, "everything"])
    add_options(parser.add_argument)
    options = parser.parse_args()
    # A crash prints its native stack. Reading other threads' Python stacks could crash again.
    faulthandler.enable(all_threads=False, c_stack=True)
    run = Run(Settings.parsed(options))
    importlib.import_module(f"scenarios.{options.scenario}").start(run, options.interpreters)
    return 0 if run.execute() else 1


if __name__ == "__main__":
    sys.exit(main())
