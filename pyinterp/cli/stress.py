"""Check that tenants give the same answers under load as alone, and neither leak nor hang.

With no model, it tests the demo's tenants. The exit code is 1 if it finds a fault.
"""

import argparse
import faulthandler
import json
import math
import random
import shlex
import sys
import sysconfig
import time
from pathlib import Path
from typing import Any

from pyinterp._errors import UsageError
from pyinterp._stress import watchdog
from pyinterp._stress.cases import make_cases
from pyinterp._stress.subject import Subject
from pyinterp._stress.tenants import TenantsRun
from pyinterp._tenants.model import load_model
from pyinterp.cli._inputs import read_inputs, read_lines
from pyinterp.cli._shared import (
    add_host_torch_option,
    add_optional_model,
    add_tenant_option,
    host_torch,
)
from pyinterp.cli._tenant_configs import tenant_configs
from pyinterp.serve._config import TenantConfig

SILENCE_SECONDS = 120  # beyond what the tenants' own limits allow, before the process has hung
PROGRESS_SECONDS = 5
# Under load, memory moves by this much with nothing leaked. Free-threaded CPython itself keeps
# megabytes of every closed interpreter.
GROWTH_MB = math.inf if sysconfig.get_config_var("Py_GIL_DISABLED") else 128


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add_optional_model(parser)
    add_tenant_option(parser)
    add("--config", type=Path, metavar="FILE", help="a serve.toml, with models and tenants")
    add("--prompts", type=Path, metavar="FILE", help="a text on each line (default: our own)")
    again: dict[str, Any] = {"action": "append", "default": []}
    add("--input", type=Path, metavar="FILE", help="npz, safetensors or JSON; repeatable", **again)
    add("--params", type=_object, metavar="JSON", help="request params to try; repeatable", **again)
    for name, default, text in [
        ("--duration", 30, "how long the tenants run together"),
        ("--patience", 20, "a step that takes this long has hung"),
    ]:
        add(name, type=_seconds, default=default, metavar="S", help=f"{text} (default: {default})")
    add("--seed", type=int, metavar="N", help="fixes the requests and choices (default: random)")
    add("--no-watchdog", action="store_true", help="run in this process, as for a debugger")
    add_host_torch_option(parser)


def _seconds(text: str) -> float:
    if not 0 < (seconds := float(text)) <= 1e6:
        raise argparse.ArgumentTypeError(f"expected seconds, above 0 and up to 1e6, not {text}")
    return seconds


def _object(text: str) -> dict[str, Any]:
    try:
        value = json.loads(text)
    except ValueError:
        value = None
    if not isinstance(value, dict):
        raise argparse.ArgumentTypeError(f"expected a JSON object, not {text}")
    return value


def main(args: argparse.Namespace) -> int:
    tenants = tenant_configs(args)
    options = args.argv[1:]
    if args.seed is None:
        args.seed = random.getrandbits(24)
        options = [f"--seed={args.seed}", *options]
    if args.no_watchdog:
        return _run(args, tenants)

    command = [sys.executable, "-P", "-m", "pyinterp", "stress", "--no-watchdog", *options]
    patience = SILENCE_SECONDS + args.patience + args.duration / 10
    patience += max(each.load_timeout for each in tenants)
    outcome = watchdog.supervise(command, patience, _Progress())
    print(outcome.stderr, end="", file=sys.stderr)
    if outcome.status == 2 and not outcome.wrong:
        return 2
    if fault := _fault(outcome):
        print(f"\nFAILED: {fault}\n\nReplay: {shlex.join(['pyinterp', 'stress', *options])}")
        return 1
    print(
        f"\nPassed, with seed {args.seed}: {outcome.checked:,} answers had the right bits, through "
        f"{outcome.cycles} reloads. Memory changed by {round(outcome.growth_mb):+} MB."
    )
    return 0


def _fault(outcome: watchdog.Outcome) -> str | None:
    if outcome.wrong:
        return outcome.examples[0]
    if outcome.hung:
        return f"the process hung at this stage: {outcome.stage}\n{outcome.stacks}"
    if outcome.crashed:
        return f"the process ended with {outcome.ending} at this stage: {outcome.stage}"
    if outcome.growth_mb > GROWTH_MB:
        return f"memory grew by {outcome.growth_mb:.0f} MB while the tenants ran together"
    return None


class _Progress:
    def __init__(self) -> None:
        self._stage, self._shown = "", 0.0

    def __call__(self, _: object, outcome: watchdog.Outcome) -> None:
        now = time.monotonic()
        if outcome.stage != self._stage:
            print(outcome.stage, flush=True)
        elif outcome.checked and now - self._shown > PROGRESS_SECONDS:
            print(f"  {outcome.checked:,} answers checked, {outcome.cycles} reloads", flush=True)
        else:
            return
        self._stage, self._shown = outcome.stage, now


def _run(args: argparse.Namespace, tenants: list[TenantConfig]) -> int:
    # A crash prints its native stack. Reading other threads' Python stacks could crash again.
    faulthandler.enable(all_threads=False, c_stack=True)
    run = TenantsRun(args.seed, args.duration)
    texts = read_lines(args.prompts) if args.prompts else []
    if args.host_torch:
        host_torch()
    models = {}
    for path in dict.fromkeys(each.model for each in tenants):
        run.stage = f"Loading {path}"
        with run.reporting():  # An export has no time limit.
            model = load_model(path)
        inputs = [read_inputs(file, model) for file in args.input]
        models[path] = model, make_cases(model, texts, inputs, args.seed)

    with run.cleanup:
        declared = []
        for each in tenants:
            model, cases = models[each.model]
            # A full queue is no fault of the tenant's.
            keywords = each.keywords() | {"queue_size": None}
            run.add(
                subject := Subject(each.name, model, keywords, args.patience), cases, args.params
            )
            if run.check.wrong:
                return 1
            declared.append(subject.request_params)
        for params in args.params:
            if not any(params.keys() <= each.keys() for each in declared):
                raise UsageError(f"--params {json.dumps(params)}: no tenant declares all of these")
        return 0 if run.run_together() else 1
