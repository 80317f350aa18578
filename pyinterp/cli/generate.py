"""Generate text in several tenants at once, and show it side by side with their speeds.

The exit code is 1 if a tenant fails.
"""

import argparse
import random
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import pyinterp
from pyinterp._errors import UsageError
from pyinterp._tenants.explaining import explain
from pyinterp._tenants.model import load_model
from pyinterp.cli._columns import print_columns
from pyinterp.cli._idle import warn_of_idle_overrides
from pyinterp.cli._shared import (
    add_host_torch_option,
    add_tenant_option,
    host_torch,
    tenant_keywords,
)
from pyinterp.text.files import File

OPTIONS = "max_new_tokens temperature top_p top_k min_p repetition_penalty seed stop regex"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="MODEL", help="a language model's folder, or its name on Hugging Face")
    add_tenant_option(parser)
    add("--prompt", required=True, metavar="TEXT", help="the text to continue")
    add("--chat", action="store_true", help="send the prompt as a user's message instead")
    add("--max-new-tokens", type=int, default=64, metavar="N", help="(default: 64)")
    add("--temperature", type=float, default=0, metavar="T", help="(default: 0, which is greedy)")
    add("--top-p", type=float, metavar="P", help="sample from the likeliest tokens that sum to P")
    add("--top-k", type=int, metavar="K", help="sample from the K likeliest tokens")
    add("--min-p", type=float, metavar="P", help="drop tokens under P times the best one's chance")
    add("--repetition-penalty", type=float, metavar="R", help="(default: the model's own)")
    add("--regex", metavar="PATTERN", help="make the text match this")
    add("--json-schema", type=Path, metavar="FILE", help="make the text JSON that fits this schema")
    add("--seed", type=int, metavar="N", help="(default: a random one, the same for all tenants)")
    add("--stop", action="append", metavar="TEXT", help="end before this text; may be repeated")
    add_host_torch_option(parser)


def main(args: argparse.Namespace) -> int:
    args.tenant = args.tenant or ["plain"]
    keywords = tenant_keywords(args)
    for each in keywords.values():
        if "file" in each:
            each["file"].stat()
    if args.host_torch:
        host_torch()
    model = load_model(args.model)
    prompt = [{"role": "user", "content": args.prompt}] if args.chat else args.prompt
    options = {name: getattr(args, name) for name in OPTIONS.split()}
    if args.json_schema:
        options["json_schema"] = File(args.json_schema).fields
    if args.seed is None:  # So that the texts differ only where the tenants do.
        options["seed"] = random.getrandbits(32)

    columns = [Column(name) for name in keywords]
    # On Ctrl-C the tenants close first, which ends the threads that the pool then waits for.
    with ThreadPoolExecutor(len(columns)) as pool, ExitStack() as stack:
        tenants = {}
        for column in columns:
            try:
                tenant = pyinterp.Tenant(model, column.name, **keywords[column.name])
                tenants[column] = stack.enter_context(tenant)
            except UsageError:
                raise
            except Exception as error:
                column.error = error
        runs = [pool.submit(column.run, t, prompt, options) for column, t in tenants.items()]
        for run in runs:
            run.result()
        registrations = {c.name: t.registrations() for c, t in tenants.items() if not c.error}

    print_columns([[column.name, column.text, column.summary()] for column in columns])
    operators = model.program.operators if model.program else {}
    warn_of_idle_overrides(registrations, lambda: {name: [] for name in operators})
    for column in columns:
        if column.error:
            print(f"\n{column.name} failed:\n{explain(column.error)}", file=sys.stderr)
    return int(any(column.error for column in columns))


class Column:
    """One tenant's text, and when each of its tokens came."""

    def __init__(self, name: str) -> None:
        self.name, self.text = name, ""
        self.error: Exception | None = None
        self._seconds: list[float] = []
        self._finish_reason: str | None = None

    def run(self, tenant: pyinterp.Tenant, prompt: Any, options: dict[str, Any]) -> None:
        generation = tenant.generate(prompt, **options)  # A mistake here ends the command.
        started = time.perf_counter()
        try:
            for piece in generation:
                self.text += piece.text
                self._seconds.append(time.perf_counter() - started)
        except Exception as error:
            self.error = error
        self._finish_reason = generation.finish_reason

    def summary(self) -> str:
        seconds = self._seconds
        ending = "failed" if self.error else self._finish_reason
        lines = [f"{len(seconds)} token{'' if len(seconds) == 1 else 's'} ({ending})"]
        if seconds:
            lines.append(f"first after {seconds[0] * 1000:.0f} ms")
        if len(seconds) > 1:
            lines.append(f"then {(len(seconds) - 1) / (seconds[-1] - seconds[0]):.1f} tokens/s")
        return "\n".join(lines)
