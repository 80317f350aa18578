"""The peak memory of `pyinterp export`, with its check against PyTorch, on SmolLM2-1.7B."""

import resource
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks import _exported
from benchmarks.harness import CannotRunError, Result, elapsed

MODEL = "HuggingFaceTB/SmolLM2-1.7B-Instruct"


def run() -> Iterator[Result]:
    if not _exported.can_export():
        raise CannotRunError("exporting needs torch and transformers")
    from huggingface_hub import hf_hub_download

    checkpoint = Path(hf_hub_download(MODEL, "model.safetensors")).stat().st_size
    _exported.FOLDER.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=_exported.FOLDER) as folder:
        command = [sys.executable, "-m", "pyinterp", "export", MODEL, f"{folder}/model"]
        seconds = elapsed(lambda: subprocess.run(command, check=True, stdout=subprocess.DEVNULL))
    # The resident set counts the pages of the mapped checkpoint too.
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024
    yield Result(
        "Export SmolLM2-1.7B: peak memory",
        peak / checkpoint,
        "x the checkpoint",
        at_most=1.4,
        note=f"{peak / 1e9:.2f} GB, in {seconds:.0f} s",
    )
