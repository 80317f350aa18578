"""Writes the folder of `pyinterp export`."""

import shutil
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
import transformers
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES
from transformers.utils import cached_file, has_file

from . import causal, others, saving, settings
from .checkpoint import Checkpoint
from .checkpoint_names import checkpoint_names
from .plan import Plan, References, Tensors

PREPROCESSOR = "preprocessor_config.json"


@torch.no_grad()  # type: ignore[untyped-decorator]
def write_folder(
    source: str, folder: Path, dtype: str, max_length: int | None, report: Callable[[str], None]
) -> References:
    """`report` hears of each step as it starts."""
    report(f"Loading {source}")
    torch.manual_seed(0)
    with Checkpoint() as checkpoint:
        plan = _planner(source)(source, getattr(torch, dtype), max_length)
    _refuse_subclasses(plan.model)
    report(f"Exporting {type(plan.model).__name__}")
    plan, exported = _exported(plan)
    _refuse_missing(exported, checkpoint.missing)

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
    return References(plan.manifest.task, plan.trials, plan.answers)


def _exported(plan: Plan) -> tuple[Plan, Any]:
    """If the fallback fails too, the first error says more."""
    try:
        exported = plan.export()
    except Exception:
        if plan.fallback is not None:
            with suppress(Exception):
                return _exported(plan.fallback())
        raise
    if plan.fallback is None or plan.accepts(exported):
        return plan, exported
    return _exported(plan.fallback())


def _planner(source: str) -> Callable[[str, Any, int | None], Plan]:
    _refuse_own_code(source)
    config = transformers.AutoConfig.from_pretrained(source)
    architecture = next(iter(config.architectures or []), "")
    if has_file(source, "modules.json"):
        from . import sentences  # Only these models need sentence-transformers.

        return sentences.plan
    if architecture in MODEL_FOR_CAUSAL_LM_MAPPING_NAMES.values() and not config.is_encoder_decoder:
        return causal.plan
    return others.plan


def _refuse_own_code(source: str) -> None:
    """transformers would offer to run it, or else put a class of its own in its place."""
    config, _ = transformers.PreTrainedConfig.get_config_dict(source)
    classes = config.get("architectures") or []
    is_known = config.get("model_type") in transformers.CONFIG_MAPPING
    if "auto_map" in config and not (is_known and all(hasattr(transformers, c) for c in classes)):
        raise ValueError(
            f"{', '.join(classes) or 'its class'} is defined by code in the model's repository, "
            "which export does not run; export it with torch.export.export, and load the .pt2 file"
        )


def _refuse_subclasses(model: Any) -> None:
    for name, weight in model.named_parameters():
        if type(weight) is not torch.nn.Parameter:
            raise ValueError(
                f"its weight {name!r} is a {type(weight).__name__}, as in a quantised checkpoint; "
                "export the original model, and give a tenant the precision int8"
            )


def _refuse_missing(exported: Any, missing: Tensors) -> None:
    """A weight that reaches no output, such as an embedding model's pooler, may be missing."""
    pending = [
        node for node in exported.graph.nodes if node.op != "placeholder" and node.is_impure()
    ]
    needed = set()
    while pending:
        node = pending.pop()
        if node.name not in needed:
            needed.add(node.name)
            pending += node.all_input_nodes
    specs = exported.graph_signature.input_specs
    used = [exported.state_dict.get(spec.target) for spec in specs if spec.arg.name in needed]
    addresses = {weight.data_ptr() for weight in used if weight is not None}
    names = sorted(name for name, weight in missing.items() if weight.data_ptr() in addresses)
    if names:
        more = f" and {len(names) - 3} more" if len(names) > 3 else ""
        raise ValueError(
            f"the checkpoint lacks {', '.join(names[:3])}{more}, which would be random. It may be "
            "for another class, or have a prefix such as '_orig_mod.' before its names"
        )
