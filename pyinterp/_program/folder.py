"""The folder that `pyinterp export` writes. docs/guides/exporting.md describes the format."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

FORMAT = 2
READABLE_FORMATS = (1, 2)  # Format 1 has its weights inside model.pt2.
MANIFEST = "pyinterp.json"
PROGRAM = "model.pt2"
TEXT_SETTINGS = "text.json"  # what export learnt from the libraries that loaded the model
WEIGHTS = "model.safetensors"
# An extra file of model.pt2. For each weight of the graph it has the name of its tensor in WEIGHTS,
# or null for zeros. Tied weights have the same one.
WEIGHT_INDEX = "pyinterp_weights.json"
# Another: the name in transformers' checkpoints of each weight that has a different one there.
CHECKPOINT_NAMES = "pyinterp_checkpoint_names.json"
GENERATION, EMBEDDING, OTHER = "generation", "embedding", "other"


@dataclass(frozen=True)
class Manifest:
    """What the standard files of a folder do not say."""

    task: str
    max_length: int | None  # the most tokens that the program takes, where it has a limit
    prefix: str = ""  # what an embedding model wants before each text

    def write(self, folder: Path) -> None:
        text = json.dumps({"format": FORMAT, **asdict(self)}, indent=2)
        (folder / MANIFEST).write_text(text + "\n", encoding="utf-8")


def read_manifest(folder: Path) -> Manifest:
    path = folder / MANIFEST
    if folder.is_dir() and not path.exists():
        raise ValueError(
            f"{folder} has no {MANIFEST}; make a model's folder with `pyinterp export MODEL FOLDER`"
        )
    fields = read_json(path)
    if fields.get("format") not in READABLE_FORMATS:
        raise ValueError(
            f"{path} has format {fields.get('format')!r}, and this pyinterp reads 1 to {FORMAT}"
        )
    task, max_length = fields.get("task"), fields.get("max_length")
    if task not in (GENERATION, EMBEDDING, OTHER):
        raise ValueError(
            f"{path}: task must be {GENERATION!r}, {EMBEDDING!r} or {OTHER!r}, not {task!r}"
        )
    unlimited = max_length is None and task == OTHER
    if not unlimited and (type(max_length) is not int or max_length < 1):
        raise ValueError(f"{path}: max_length must be a positive integer, not {max_length!r}")
    prefix = fields.get("prefix", "")
    if not isinstance(prefix, str):
        raise ValueError(f"{path}: prefix must be text, not {prefix!r}")
    return Manifest(task, max_length, prefix)


def read_json(path: Path) -> dict[str, Any]:
    try:
        fields = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{path} is not valid JSON: {error}") from None
    if not isinstance(fields, dict):
        raise ValueError(f"{path} must hold a JSON object")
    return fields
