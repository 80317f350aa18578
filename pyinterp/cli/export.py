"""Write a Hugging Face model as a folder that runs without PyTorch.

A causal language model gets a KV cache, for `generate`, and a sentence-transformers model its
pooling, for `embed`. The folder appears only once its results have matched PyTorch's.
"""

import argparse
import gc
import signal
import sys
import time
from pathlib import Path

from pyinterp._errors import UsageError
from pyinterp._program.quantising import quantise_folder
from pyinterp._program.staging import staged
from pyinterp._program.stored import QUANTISED

MIN_LENGTH, MAX_LENGTH = 16, 1 << 24
MAX_ERROR_LINES = 12


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "model", metavar="MODEL", help="a name on Hugging Face, or a folder from save_pretrained"
    )
    parser.add_argument("folder", type=Path, metavar="FOLDER", help="a new or empty folder")
    parser.add_argument(
        "--dtype",
        choices=["float32", "bfloat16", "float16"],
        default="float32",
        help="to compute in (default: float32). No weight is stored wider than in the checkpoint",
    )
    parser.add_argument(
        "--precision",
        choices=QUANTISED,
        help="store the weights of its matmuls so, once it has matched PyTorch without",
    )
    parser.add_argument(
        "--max-length",
        type=int,
        metavar="N",
        help="the most tokens that it takes (default: the model's own limit)",
    )


def main(args: argparse.Namespace) -> int:
    folder = args.folder.expanduser().resolve()
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise UsageError(f"{args.folder} already exists; remove it, or name a new folder")
    if args.max_length is not None and not MIN_LENGTH <= args.max_length <= MAX_LENGTH:
        raise UsageError(f"--max-length must be from {MIN_LENGTH} to {MAX_LENGTH}")
    if args.precision and args.dtype != "float32":
        raise UsageError("--precision computes in float32, so leave out --dtype")
    source = Path(args.model).expanduser()
    if args.model.startswith((".", "/", "~")) or source.exists():
        (source / "config.json").stat()

    progress = Progress()
    # So that `kill` or a closed terminal removes the unfinished folder, as Ctrl-C does.
    previous = {
        number: signal.signal(number, lambda number, _: sys.exit(128 + number))
        for number in (signal.SIGTERM, signal.SIGHUP)
        if signal.getsignal(number) != signal.SIG_IGN  # as under nohup
    }
    try:
        progress.report("Importing PyTorch")
        from pyinterp._from_torch.folders import write_folder
        from pyinterp.cli._export_check import check, check_quantised

        name = str(source) if source.exists() else args.model
        with staged(folder) as hidden:
            references = write_folder(name, hidden, args.dtype, args.max_length, progress.report)
            gc.collect()  # PyTorch's copy of the model goes before ours comes.
            progress.report("Checking it against PyTorch")
            difference = check(hidden, references, args.dtype)
            if args.precision:
                gc.collect()
                progress.report(f"Storing its weights in {args.precision}")
                quantise_folder(hidden, args.precision)
                progress.report(f"Running it in {args.precision}")
                quantised = check_quantised(hidden, references)
    except ModuleNotFoundError as error:
        raise UsageError(
            f"exporting needs {error.name or error}: pip install 'pyinterp-dispatch[torch]'"
        ) from None
    except Exception as error:  # A model's own code runs here, and may raise anything.
        reason = "\n".join(str(error).strip().splitlines()[:MAX_ERROR_LINES])
        raise UsageError(
            f"{progress.step} failed, and nothing was written. {type(error).__name__}: {reason}"
        ) from None
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)

    size = sum(path.stat().st_size for path in folder.rglob("*"))
    outputs = f"Before {args.precision}, its outputs were" if args.precision else "Its outputs are"
    print(
        f"Wrote {args.folder} ({size / 1e6:.1f} MB). {outputs} within {difference:.1e} of "
        "PyTorch's, relative to the largest."
    )
    if args.precision:
        print(
            f"In {args.precision} they differ by up to {quantised:.1e}, and no limit applies. "
            f"`pyinterp compare --precision {args.precision}`, on the original model, shows what "
            "that costs on your text."
        )
    return 0


class Progress:
    def __init__(self) -> None:
        self.step = ""
        self._started = time.monotonic()

    def report(self, step: str) -> None:
        self.step = step
        print(f"[{time.monotonic() - self._started:4.0f} s] {step}", file=sys.stderr, flush=True)
