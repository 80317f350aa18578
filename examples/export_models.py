"""Export Hugging Face models to .pt2 files. Run it where PyTorch and transformers are installed.

    python examples/export_models.py build/models minilm distilgpt2 resnet50

For each model it writes NAME.pt2 (as exported), NAME.core.pt2 (after run_decompositions) and
NAME.0.npz, NAME.1.npz, which hold inputs of other shapes and PyTorch's outputs for them.
"""

import argparse
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers as hf
from torch.export import Dim

SMALL = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4}


@dataclass
class Recipe:
    build: Callable[[str], Any]  # from the name of an attention implementation
    inputs: Callable[[int, int], dict[str, torch.Tensor]]  # from a batch size and a length
    dynamic: dict[str, tuple[int, ...]]
    attention: tuple[str, str] = ("sdpa", "sdpa")  # as exported, and before decomposition


def tokens(batch: int, length: int) -> dict[str, torch.Tensor]:
    mask = torch.ones(batch, length, dtype=torch.int64)
    mask[1:, length // 2 + 1 :] = 0
    return {"input_ids": torch.randint(1, 100, (batch, length)), "attention_mask": mask}


def images(side: int) -> Callable[[int, int], dict[str, torch.Tensor]]:
    return lambda batch, _: {"pixel_values": torch.randn(batch, 3, side, side)}


def pretrained(kind: Any, name: str, **options: Any) -> Callable[[str], Any]:
    return lambda attention: kind.from_pretrained(name, attn_implementation=attention, **options)


def untrained(kind: Any, **options: Any) -> Callable[[str], Any]:
    return lambda attention: kind(kind.config_class(attn_implementation=attention, **options))


TEXT = {"input_ids": (0, 1), "attention_mask": (0, 1)}
RECIPES: dict[str, Callable[[], Recipe]] = {
    "minilm": lambda: Recipe(
        pretrained(hf.AutoModel, "sentence-transformers/all-MiniLM-L6-v2"), tokens, TEXT
    ),
    "distilgpt2": lambda: Recipe(
        pretrained(hf.AutoModelForCausalLM, "distilbert/distilgpt2", use_cache=False),
        tokens,
        TEXT,
        ("sdpa", "eager"),
    ),
    "resnet50": lambda: Recipe(
        pretrained(hf.AutoModelForImageClassification, "microsoft/resnet-50"),
        images(224),
        {"pixel_values": (0,)},
        ("eager", "eager"),
    ),
    # Other architectures, small and with random weights: they show that the operators are there.
    "vit": lambda: Recipe(
        untrained(hf.ViTForImageClassification, image_size=32, patch_size=8, **SMALL),
        images(32),
        {"pixel_values": (0,)},
    ),
    "llama": lambda: Recipe(
        untrained(
            hf.LlamaForCausalLM,
            vocab_size=100,
            intermediate_size=64,
            num_key_value_heads=2,
            use_cache=False,
            **SMALL,
        ),
        tokens,
        TEXT,
        ("sdpa", "eager"),
    ),
    "t5": lambda: Recipe(
        untrained(
            hf.T5ForConditionalGeneration, vocab_size=100, d_kv=8, d_ff=64, use_cache=False, **SMALL
        ),
        lambda batch, length: (
            tokens(batch, length) | {"decoder_input_ids": torch.randint(1, 100, (batch, length))}
        ),
        TEXT | {"decoder_input_ids": (0, 1)},
        ("eager", "eager"),
    ),
    "whisper": lambda: Recipe(
        untrained(
            hf.WhisperModel,
            decoder_layers=2,
            decoder_attention_heads=4,
            max_source_positions=20,
            use_cache=False,
            **SMALL,
        ),
        lambda batch, length: {
            "input_features": torch.randn(batch, 80, 40),
            "decoder_input_ids": torch.randint(1, 100, (batch, length)),
        },
        {"input_features": (0,), "decoder_input_ids": (0, 1)},
        ("sdpa", "eager"),
    ),
    "wav2vec2": lambda: Recipe(
        untrained(hf.Wav2Vec2ForCTC, conv_dim=(16,) * 7, intermediate_size=64, **SMALL),
        lambda batch, length: {"input_values": torch.randn(batch, 1000 + 200 * length)},
        {"input_values": (0, 1)},
    ),
}


def build(recipe: Recipe, attention: str) -> Any:
    torch.manual_seed(0)
    return recipe.build(attention).eval()


def export(recipe: Recipe, model: Any) -> torch.export.ExportedProgram:
    shapes = {name: dict.fromkeys(dims, Dim.DYNAMIC) for name, dims in recipe.dynamic.items()}
    return torch.export.export(model, (), recipe.inputs(2, 8), dynamic_shapes=shapes)


def write(name: str, folder: Path) -> None:
    recipe = RECIPES[name]()
    model = build(recipe, recipe.attention[0])
    for index, size in enumerate([(1, 16), (3, 5)]):
        inputs = recipe.inputs(*size)
        with torch.no_grad():
            outputs = model(**inputs)
        arrays = {f"input.{key}": value.numpy() for key, value in inputs.items()}
        arrays |= {f"output.{key}": value.numpy() for key, value in outputs.items()}
        np.savez(folder / f"{name}.{index}.npz", **arrays)
    program = export(recipe, model)
    torch.export.save(program, folder / f"{name}.pt2")
    if recipe.attention[1] != recipe.attention[0]:
        program = export(recipe, build(recipe, recipe.attention[1]))
    torch.export.save(program.run_decompositions(), folder / f"{name}.core.pt2")


def main() -> None:
    parser = argparse.ArgumentParser(description="Export Hugging Face models to .pt2 files.")
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="+", choices=RECIPES)
    args = parser.parse_args()
    args.folder.mkdir(parents=True, exist_ok=True)
    for name in args.names:
        write(name, args.folder)


if __name__ == "__main__":
    main()
