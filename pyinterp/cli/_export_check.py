"""Holds a new folder to what PyTorch gave: its program's outputs, and a tenant's final answers."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

import pyinterp
from pyinterp._errors import SetupError
from pyinterp._program.folder import GENERATION
from pyinterp.text.prompts import prompt_tokens

if TYPE_CHECKING:
    from pyinterp._from_torch.plan import Answer, References

# How far an output may be from PyTorch's, as a share of its largest value.
TOLERANCES = {"float32": 1e-3, "float16": 2e-2, "bfloat16": 1e-1}


def check(folder: Path, references: References, dtype: str) -> float:
    """The largest difference from PyTorch. Raises ValueError if the folder is too far off."""
    model = pyinterp.load_model(folder)
    differences = _program_differences(model, references)
    if references.answers:
        with pyinterp.Tenant(model) as tenant:
            for answer in references.answers:
                if answer.method == "generate":
                    _check_generation(tenant, answer, exact=dtype == "float32")
                else:
                    ours = getattr(tenant, answer.method)(*answer.arguments)
                    if answer.method == "classify":
                        ours = [[row[label] for label in sorted(row)] for row in ours]
                    found = differences.setdefault(f"the answer of {answer.method}", [])
                    found.append((_difference(ours, answer.expected), "real text"))

    for name, found in differences.items():
        # In 16 bits, rounding alone throws the odd input far off: on some, PyTorch's own bfloat16
        # logits for SmolLM2 are a third away from its float32 ones. So the median counts there.
        values = [value for value, _ in found]
        judged = np.max(values)
        if dtype != "float32" and np.isfinite(judged):
            judged = np.median(values)
        if not judged <= TOLERANCES[dtype]:
            raise ValueError(
                f"on {found[np.argmax(values)][1]}, {name} differs from PyTorch's by {judged:.2g} "
                f"of its largest value, and the limit is {TOLERANCES[dtype]}"
            )
    return max(value for found in differences.values() for value, _ in found)


def check_quantised(folder: Path, references: References) -> float:
    """The largest difference from PyTorch. Its limit is the user's to judge, if it is finite."""
    differences = _program_differences(pyinterp.load_model(folder), references)
    largest = float(np.max([value for found in differences.values() for value, _ in found]))
    if not np.isfinite(largest):
        raise ValueError("its outputs are not finite where PyTorch's are")
    return largest


def _program_differences(
    model: pyinterp.Model, references: References
) -> dict[str, list[tuple[float, str]]]:
    """For each output, its difference in each trial, with the input in words."""
    assert model.program is not None
    instance = model.program.instantiate()
    differences: dict[str, list[tuple[float, str]]] = {}
    for inputs, expected in references.trials:
        result = instance(**{name: tensor.numpy() for name, tensor in inputs.items()})
        outputs = result if isinstance(result, dict) else dict.fromkeys(expected, result)
        if references.task == GENERATION:
            given = f"{inputs['cache_position'][-1] + 1} tokens"
        else:
            given = f"an input of shape {list(next(iter(inputs.values())).shape)}"
        for name, tensor in expected.items():
            found = differences.setdefault(f"output {name!r}", [])
            found.append((_difference(outputs[name], tensor), given))
    return differences


def _check_generation(tenant: Any, answer: Answer, *, exact: bool) -> None:
    """Only in float32 is the rounding too small to change which token is likeliest."""
    (prompt,) = answer.arguments
    read = list(prompt_tokens(tenant.model._text, prompt))
    if read != answer.prompt_tokens:
        raise ValueError(
            f"{prompt!r:.60} becomes the tokens {read}, and in transformers {answer.prompt_tokens}"
        )
    try:
        tenant._text.generation.check(samples=False)
    except SetupError:  # `generate` will name the setting, and the remedy needs the folder.
        return
    generation = tenant.generate(prompt, max_new_tokens=len(answer.expected), temperature=0)
    tokens = [piece.token for piece in generation]
    if exact and tokens != answer.expected:
        raise ValueError(
            f"{prompt!r:.60} goes on with the tokens {tokens}, and in transformers with "
            f"{answer.expected}"
        )


def _difference(tensor: Any, expected: Any) -> float:
    """It is NaN or infinite unless the two agree in shape and in where they are infinite."""
    ours, theirs = np.asarray(tensor), expected.double().numpy()
    if ours.shape != theirs.shape:
        return float("inf")
    scale = np.abs(theirs[np.isfinite(theirs)]).max(initial=1e-30)
    differing = ours != theirs
    return float(np.abs(ours[differing] - theirs[differing]).max(initial=0) / scale)
