"""Writes an exported program as a small .pt2 file that PyTorch can still load."""

import json
import shutil
import tempfile
import zipfile
from pathlib import Path
from typing import Any

import torch

CHUNK_BYTES = 1 << 20


def save(exported: Any, path: Path) -> None:
    # Stack traces are most of the graph's text, and hold the paths of the exporting machine.
    for module in exported.graph_module.modules():
        for node in module.graph.nodes:
            node.meta.pop("stack_trace", None)
    with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
        # By its name: PyTorch's writer aborts if a signal's handler raises in a file's `write`.
        plain = Path(scratch, "archive.pt2")
        torch.export.save(exported, plain)
        with zipfile.ZipFile(plain) as source, zipfile.ZipFile(path, "w") as target:
            zeros = _entries_of_zeros(exported, source)
            for entry in source.infolist():
                copy = zipfile.ZipInfo(entry.filename)
                copy.file_size = entry.file_size
                if entry.filename in zeros or entry.filename.endswith(".json"):
                    copy.compress_type = zipfile.ZIP_DEFLATED
                with source.open(entry) as old, target.open(copy, "w") as new:
                    shutil.copyfileobj(old, new, CHUNK_BYTES)


def _entries_of_zeros(exported: Any, archive: zipfile.ZipFile) -> set[str]:
    """An empty cache deflates to a thousandth. Weights would only take longer to load."""
    buffers = dict(exported.named_buffers())
    entries = set()
    for config in archive.namelist():
        if not config.endswith("_config.json"):
            continue
        for name, record in json.loads(archive.read(config))["config"].items():
            if name in buffers and not buffers[name].any():
                entries.add(f"{config.rpartition('/')[0]}/{record['path_name']}")
    return entries
