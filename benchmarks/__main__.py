"""Run the benchmarks and print each result beside its target."""

import argparse
import dataclasses
import importlib
import json
import os
import pkgutil
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.harness import CannotRunError, Result

HERE = Path(__file__).parent
# Every library gets one thread, ours too, unless a benchmark asks for more.
SETTINGS = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
SETTINGS["PYTHONDONTWRITEBYTECODE"] = ""  # Tenants load bytecode, as from an installed package.
ROW = "{:<66} {:>22} {:>8} {:<6} {:>8}  {}"


def modules() -> list[str]:
    names = (module.name for module in pkgutil.iter_modules([str(HERE)]))
    return [name for name in names if name != "harness" and not name.startswith("_")]


def show(result: Result) -> None:
    bounds = (("<=", result.at_most), (">=", result.at_least))
    row = ROW.format(
        result.case,
        f"{result.value:.3g} {result.unit}",
        " ".join(f"{sign} {bound:g}" for sign, bound in bounds if bound is not None),
        {True: "met", False: "MISSED", None: ""}[result.met],
        "" if result.pytorch is None else f"{result.pytorch:.3g}",
        result.note,
    )
    print(row.rstrip(), flush=True)


def run_here(name: str, output: Path) -> None:
    rows = []
    try:
        for result in importlib.import_module(f"benchmarks.{name}").run():
            show(result)
            rows.append({"module": name, **dataclasses.asdict(result), "met": result.met})
    except CannotRunError as reason:
        print(f"Skipped: {reason}.")
    output.write_text(json.dumps(rows))


def run_in_child(name: str) -> list[dict[str, object]] | None:
    """The module's rows, or None if it failed."""
    with tempfile.TemporaryDirectory() as directory:
        output = Path(directory, "rows.json")
        command = [sys.executable, "-m", "benchmarks", name, "--child", str(output)]
        child = subprocess.run(command, cwd=HERE.parent, env=os.environ | SETTINGS, check=False)
        return None if child.returncode else json.loads(output.read_text())


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("modules", nargs="*", choices=modules(), help="default: all of them")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the rows to FILE")
    parser.add_argument("--child", type=Path, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.child:
        run_here(args.modules[0], args.child)
        return 0

    print(ROW.format("Case", "Result", "Target", "", "PyTorch", "").rstrip())
    rows, failed = [], []
    for name in args.modules or modules():
        print(f"\n[{name}]", flush=True)
        if (found := run_in_child(name)) is None:
            failed.append(name)
        else:
            rows += found
    if args.json:
        args.json.write_text(json.dumps(rows, indent=1) + "\n")
    verdicts = [row["met"] for row in rows if row["met"] is not None]
    print(f"\n{verdicts.count(True)} of {len(verdicts)} targets met")
    if failed:
        print(f"Failed to run: {', '.join(failed)}", file=sys.stderr)
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
