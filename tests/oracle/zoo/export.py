"""Run by PyTorch's Python: exports the zoo. It can be stopped at any point and run again.

    python -m zoo.export FOLDER [--forms FORM...] [--only MODEL...]

FOLDER/MODEL/FORM.pt2 is a program, and FORM.npz has inputs with the flat outputs of the model
itself. FORM.refused stands in their place where PyTorch cannot export, and holds its error.
"""

import argparse
import contextlib
import functools
import gc
import hashlib
import io
import json
import logging
import math
import shutil
import time
import warnings
from pathlib import Path

import numpy as np
import torch
import transformers
from torch.utils._pytree import tree_leaves

from .architectures import FORMS, RECIPES, SMALL

TRACED = (2, 8)  # A batch size and a length.
OTHER_SIZES = [(3, 12), (3, 8), (2, 12)]
LARGEST_MODEL = 3_000_000  # More parameters than this mean that `SMALL` missed a size.


def small_config(kind, chosen):
    """A config of class `kind`, with `SMALL` and then `chosen` in place of its defaults."""
    default = kind()
    options = {
        name: value
        for name, value in SMALL.items()
        if isinstance(vars(default).get(name), int) or isinstance(getattr(kind, name, None), int)
    }
    for name in kind.sub_configs:
        part = getattr(default, name, None)
        if part is not None and name not in chosen:
            options[name] = small_config(type(part), {})
    for name, value in chosen.items():
        if isinstance(value, dict) and "model_type" in value:
            settings = dict(value)
            value = small_config(transformers.CONFIG_MAPPING[settings.pop("model_type")], settings)
        options[name] = value
    return kind(**options)


def disturb(model):
    """Add noise everywhere, since biases of zero and scales of one would hide mistakes."""
    for weight in model.parameters():
        if weight.is_floating_point() and weight.numel():
            spread = 0.1 if weight.dim() < 2 else 0.5 / math.sqrt(weight[0].numel())
            weight.add_(torch.randn_like(weight) * spread)
    for name, buffer in model.named_buffers():
        if name.endswith(("running_mean", "running_var", "bias", "codebook.embed")):
            if buffer.is_floating_point():
                buffer.add_(torch.rand_like(buffer) * 0.2)


def shapes_of(tree):
    return [getattr(leaf, "shape", None) for leaf in tree_leaves(tree)]


class Specimen:
    """One architecture, and its folder."""

    def __init__(self, recipe, root):
        self.recipe = recipe
        self.kind = getattr(transformers, recipe.model)
        self.config = small_config(self.kind.config_class, recipe.config)
        self.folder = root / recipe.model
        self.drop_stale_files()

    def drop_stale_files(self):
        shapes = {name: list(value.shape) for name, value in self.inputs(TRACED).items()}
        facts = [torch.__version__, self.config.to_json_string(), shapes]
        key = hashlib.sha256(json.dumps(facts).encode()).hexdigest()
        stamp = self.folder / "key"
        if not stamp.exists() or stamp.read_text() != key:
            shutil.rmtree(self.folder, ignore_errors=True)
            self.folder.mkdir(parents=True)
            stamp.write_text(key)

    def inputs(self, size):
        np.random.seed(1)
        return {name: torch.from_numpy(x) for name, x in self.recipe.inputs(*size).items()}

    @functools.cached_property
    def model(self):
        with torch.device("meta"):
            count = sum(weight.numel() for weight in self.kind(self.config).parameters())
        if count > LARGEST_MODEL:
            raise ValueError(f"{self.recipe.model} has {count} parameters")
        torch.manual_seed(0)
        model = self.kind(self.config).eval()
        with torch.no_grad():
            disturb(model)
        return model

    def sample(self, size):
        inputs = self.inputs(size)
        with torch.no_grad():
            outputs = tree_leaves(self.model(**inputs))
        arrays = {f"input.{name}": value.numpy() for name, value in inputs.items()}
        tensors = [value for value in outputs if isinstance(value, torch.Tensor)]
        return arrays | {f"output.{i}": value.detach().numpy() for i, value in enumerate(tensors)}

    @functools.cached_property
    def static(self):
        return torch.export.export(self.model, (), self.inputs(TRACED))

    def exported(self):
        return self.static, TRACED

    def decomposed(self):
        program = self.static.run_decompositions()
        inputs = self.inputs(TRACED)
        with torch.no_grad():
            if shapes_of(program.module()(**inputs)) != shapes_of(self.model(**inputs)):
                raise RuntimeError("run_decompositions() mixed up the outputs")
        return program, TRACED

    def dynamic(self):
        """PyTorch may fix some of the sizes. The sample has the first other ones that it allows."""
        traced, other = self.inputs(TRACED), self.inputs(OTHER_SIZES[0])
        shapes = {
            name: {
                dim: torch.export.Dim.AUTO
                for dim, size in enumerate(value.shape)
                if size != other[name].shape[dim]
            }
            for name, value in traced.items()
        }
        program = torch.export.export(self.model, (), traced, dynamic_shapes=shapes)
        module = program.module()
        for size in OTHER_SIZES:
            if shapes_of(self.inputs(size)) == shapes_of(traced):
                continue
            try:
                module(**self.inputs(size))
            except (AssertionError, RuntimeError) as error:
                refusal = error
            else:
                return program, size
        raise refusal

    def has(self, form):
        return any((self.folder / f"{form}.{end}").exists() for end in ("pt2", "refused"))

    def write(self, form):
        self.sample(TRACED)  # A mistake in the recipe must not pass for PyTorch's refusal.
        archive = io.BytesIO()
        try:
            with contextlib.redirect_stderr(io.StringIO()):  # A refusal prints the whole graph.
                program, size = getattr(self, form)()
            torch.export.save(program, archive)
        except Exception as error:
            (self.folder / f"{form}.refused").write_text(f"{type(error).__name__}: {error}")
            return
        np.savez(self.folder / f"{form}.npz", **self.sample(size))
        partial = self.folder / "partial"
        partial.write_bytes(archive.getvalue())
        partial.rename(self.folder / f"{form}.pt2")


def main():
    parser = argparse.ArgumentParser(description="Export the zoo.")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--forms", nargs="+", choices=FORMS, default=FORMS)
    parser.add_argument("--only", nargs="+", choices=RECIPES, default=list(RECIPES))
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    logging.disable(logging.ERROR)
    torch.fx.config.do_not_emit_stack_traces = True

    specimens, broken = {}, set()
    for form in args.forms:
        for name in args.only:
            if name in broken:
                continue
            start = time.process_time()
            try:
                if name not in specimens:
                    specimens[name] = Specimen(RECIPES[name], args.folder)
                if specimens[name].has(form):
                    continue
                specimens[name].write(form)
            except Exception as error:
                broken.add(name)
                print(f"BROKEN {name}: {error!r:.300}", flush=True)
                continue
            gc.freeze()  # Or each collection would walk all the graphs so far.
            print(f"{name} {form}: {time.process_time() - start:.1f} s", flush=True)
    if broken:
        raise SystemExit(f"These recipes do not build a working model: {sorted(broken)}")


if __name__ == "__main__":
    main()
