"""The names under which `save_pretrained` writes a model's weights, which may be older ones."""

from typing import Any

import torch
from transformers.core_model_loading import revert_weight_conversion


def checkpoint_names(model: Any) -> dict[str, str]:
    """For each weight that is saved as it is but under another name, that name."""
    weights = {
        name: torch.empty(weight.shape, dtype=weight.dtype, device="meta")
        for name, weight in model.state_dict().items()
    }
    saved = {id(weight): name for name, weight in revert_weight_conversion(model, weights).items()}
    return {name: saved[id(w)] for name, w in weights.items() if saved.get(id(w), name) != name}
