"""Writes the folder of `pyinterp export`: all of it, checked against PyTorch, or none of it."""

import gc
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES
from transformers.utils import cached_file, has_file

from pyinterp._program import load_program
from pyinterp._program.folder import PROGRAM

from . import causal, others, saving, settings
from .checkpoint import Checkpoint
from .checkpoint_names import checkpoint_names
from .plan import Plan, Tensors

# How far an output may be from PyTorch's, as a share of its largest value.
TOLERANCES = {"float32": 1e-3, "float16": 2e-2, "bfloat16": 1e-1}
PREPROCESSOR = "preprocessor_config.json"


def export_folder(
    source: str, folder: Path, dtype: str, max_length: int | None, report: Callable[[str], None]
) -> float:
    """`report` hears of each step as it starts. It gives the largest difference from PyTorch."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(".partial", f".{folder.name}.", folder.parent) as scratch:
        staged = Path(scratch, "folder")  # Unlike `scratch`, it gets the usual permissions.
        staged.mkdir()
        with torch.no_grad():
            trials = _write(source, staged, dtype, max_length, report)
        gc.collect()  # PyTorch's copy of the model goes before ours comes.
        report("Checking it against PyTorch")
        difference = _check(staged, trials, dtype)
        staged.rename(folder)
    return difference


def _write(
    source: str, folder: Path, dtype: str, max_length: int | None, report: Callable[[str], None]
) -> list[tuple[Tensors, Tensors]]:
    report(f"Loading {source}")
    torch.manual_seed(0)
    with Checkpoint() as checkpoint:
        plan = _planner(source)(source, getattr(torch, dtype), max_length)
    _refuse_subclasses(plan.model)
    report(f"Exporting {type(plan.model).__name__}")
    exported = plan.export()

    report("Writing the folder")
    saving.save(exported, folder, checkpoint, plan.state, checkpoint_names(plan.model))
    plan.manifest.write(folder)
    settings.write(plan, folder)
    plan.model.config.save_pretrained(folder)
    if plan.model.can_generate():
        # Its save_pretrained refuses settings that many published models have.
        plan.model.generation_config.to_json_file(folder / "generation_config.json")
    if plan.processor is not None:
        plan.processor.save_pretrained(folder)
    elif has_file(source, PREPROCESSOR):
        shutil.copyfile(cached_file(source, PREPROCESSOR), folder / PREPROCESSOR)
    return plan.trials


def _planner(source: str) -> Callable[[str, Any, int | None], Plan]:
    config = transformers.AutoConfig.from_pretrained(source)
    architecture = next(iter(config.architectures or []), "")
    if has_file(source, "modules.json"):
        from . import sentences  # Only these models need sentence-transformers.

        return sentences.plan
    if architecture in MODEL_FOR_CAUSAL_LM_MAPPING_NAMES.values() and not config.is_encoder_decoder:
        return causal.plan
    return others.plan


def _refuse_subclasses(model: Any) -> None:
    for name, weight in model.named_parameters():
        if type(weight) is not torch.nn.Parameter:
            raise ValueError(
                f"its weight {name!r} is a {type(weight).__name__}, as in a quantised checkpoint; "
                "export the original model, and give a tenant the precision int8"
            )


def _check(folder: Path, trials: list[tuple[Tensors, Tensors]], dtype: str) -> float:
    instance = load_program(folder / PROGRAM).instantiate()
    differences: dict[str, list[float]] = {}
    for inputs, expected in trials:
        result = instance(**{name: tensor.numpy() for name, tensor in inputs.items()})
        outputs = result if isinstance(result, dict) else dict.fromkeys(expected, result)
        for name, tensor in expected.items():
            difference = _difference(np.asarray(outputs[name]), tensor.double().numpy())
            differences.setdefault(name, []).append(difference)

    for name, values in differences.items():
        # In 16 bits, rounding alone throws the odd input far off: on some, PyTorch's own bfloat16
        # logits for SmolLM2 are a third away from its float32 ones. So the median counts there.
        judged = np.max(values)
        if dtype != "float32" and np.isfinite(judged):
            judged = np.median(values)
        if not judged <= TOLERANCES[dtype]:
            raise ValueError(
                f"output {name!r} differs from PyTorch's by {judged:.2g} of its largest value, "
                f"and the limit is {TOLERANCES[dtype]}"
            )
    return max(map(max, differences.values()))


def _difference(ours: Any, theirs: Any) -> float:
    """It is NaN or infinite unless the two agree in shape and in where they are infinite."""
    if ours.shape != theirs.shape:
        return float("inf")
    scale = np.abs(theirs[np.isfinite(theirs)]).max(initial=1e-30)
    differing = ours != theirs
    return float(np.abs(ours[differing] - theirs[differing]).max(initial=0) / scale)
