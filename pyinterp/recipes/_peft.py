"""Reading a LoRA adapter as PEFT saves it, and finding its layers in a model."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pyinterp
from pyinterp import Program, Tensor
from pyinterp._errors import UsageError
from pyinterp._program.description import leaves, weight_reference
from pyinterp._program.folder import read_json
from pyinterp._program.ties import replaced_weights, tied_names, ties, untied
from pyinterp._tenants.own_weights import fitted, named_weights
from pyinterp._tenants.renaming import model_names

if TYPE_CHECKING:
    from pyinterp.recipes._adapter import Adapter, Layer

CONFIG, WEIGHTS = "adapter_config.json", "adapter_model.safetensors"

# Any other option that is switched on is refused, so that a new variant of LoRA is never taken for
# the plain one. These are applied here, or they only describe, train, or choose the layers, which
# the saved tensors already show.
_KNOWN_OPTIONS = """
    r lora_alpha rank_pattern alpha_pattern use_rslora lora_bias bias modules_to_save fan_in_fan_out
    peft_type peft_version task_type auto_mapping base_model_name_or_path revision inference_mode
    target_modules exclude_modules layers_to_transform layers_pattern
    init_lora_weights lora_dropout eva_config velora_config megatron_core qalora_group_size
""".split()
# The other ways to initialise, such as PiSSA, also change the model's own weights.
_PLAIN_INITS = (True, False, "gaussian", "eva", "orthogonal", "mica", "nora")
_FACTOR = re.compile(r"(.+)\.(lora_A\.weight|lora_B\.weight|lora_B\.bias)")

_PRODUCTS = {"aten::addmm", "aten::mm", "aten::bmm", "aten::matmul"}
# What a layer or a decomposition puts around the product. None of it scales the result.
_AROUND_PRODUCTS = {
    *"view _unsafe_view reshape permute t expand clone squeeze unsqueeze alias".split(),
    *"numpy_T mT transpose contiguous".split(),
    *"add add_ sym_size _assert_scalar _assert_tensor_metadata".split(),
}


def read_adapter(
    folder: str | os.PathLike[str],
    program: Program | None,
    weights: Any,
    untied_programs: dict[frozenset[str], Program] | None = None,
) -> Adapter:
    """`weights` are the model's, and `program` is None for a model written in Python.

    Requests share passes only if they run one graph. So the graphs that had to be made for this
    model's adapters are kept in `untied_programs`, by the weights that they untie.
    """
    folder = Path(folder)
    try:
        config = _read_config(folder)
        tensors = pyinterp.load_weights(folder / WEIGHTS)
    except ValueError as error:
        raise UsageError(str(error)) from None
    what = str(folder / WEIGHTS)
    factors, saved = _sorted_out(tensors, what)
    known = named_weights(weights, what)
    names = model_names([*(f"{path}.weight" for path in factors), *saved], known, what, program)
    graph = _Graph(program) if program else None

    adapter: Adapter = {"layers": [], "weights": {}, "program": None}
    for path, parts in factors.items():
        name = names[f"{path}.weight"]
        # An export keeps the weights of a part that it never runs, such as BERT's pooler.
        if graph is None or graph.uses(name):
            try:
                adapter["layers"].append(_layer(path, parts, config, name, known[name], graph))
            except UsageError as error:
                raise UsageError(f"{what}: layer {path!r} {error}") from None
    for theirs, tensor in saved.items():
        name = names[theirs]
        adapter["weights"][name] = fitted(tensor, known[name], f"{what}: {theirs!r}")
    # Unlike a module that PEFT copied, an adapted layer still has the model's own parameter.
    for path in factors:
        if f"base_model.model.{path}.base_layer.weight" in tensors:
            name = names[f"{path}.weight"]
            for other in _tied_to(name, known):
                adapter["weights"].setdefault(other, adapter["weights"][name])
    if program and saved:
        kept = {} if untied_programs is None else untied_programs
        try:
            adapter["program"] = _with_saved_weights(program, adapter["weights"], kept)
        except ValueError as error:
            raise UsageError(f"{what}: its saved weights cannot be applied: {error}") from None
    return adapter


def _tied_to(name: str, weights: Mapping[str, Tensor]) -> list[str]:
    return next((group for group in tied_names(weights) if name in group), [])


def _with_saved_weights(
    program: Program, saved: dict[str, Tensor], untied_programs: dict[frozenset[str], Program]
) -> Program:
    """PEFT saves a copy for the one module, which must leave the weights tied to it alone."""
    wanted = program.weights | saved
    apart = frozenset(
        name
        for group in ties(program)
        if any(name in saved for name in group)
        and not all(wanted[group[0]].equal(wanted[other]) for other in group[1:])
        for name in group
        if name in saved
    )
    if not apart:
        return program.with_weights(saved)
    if apart not in untied_programs:
        untied_programs[apart] = untied(program, apart)
    return untied_programs[apart].with_weights(replaced_weights(program)).with_weights(saved)


def _read_config(folder: Path) -> dict[str, Any]:
    if folder.is_file():
        raise ValueError(f"{folder}: it is a file; give the adapter's folder, which has {CONFIG}")
    names = os.listdir(folder)
    if CONFIG not in names:
        raise ValueError(f"{folder}: it has no {CONFIG}, so it is not a PEFT adapter's folder")
    if WEIGHTS not in names:
        hint = (
            "; save it again with safe_serialization=True" if "adapter_model.bin" in names else ""
        )
        raise ValueError(f"{folder}: it has no {WEIGHTS}{hint}")
    path = folder / CONFIG
    config = read_json(path)
    if config.get("peft_type") != "LORA":
        raise ValueError(f"{path}: peft_type {config.get('peft_type')!r} is not supported; LORA is")
    for option, value in config.items():
        if option not in _KNOWN_OPTIONS and value not in (None, False, [], {}):
            raise ValueError(f"{path}: {option} is not supported, and it is set to {value!r:.80}")
    init = config.get("init_lora_weights", True)
    if (init.lower() if isinstance(init, str) else init) not in _PLAIN_INITS:
        raise ValueError(
            f"{path}: init_lora_weights={init!r} is not supported, because it changes the model's "
            "own weights. PEFT's save_pretrained can convert such an adapter to a plain one, with "
            "path_initial_model_for_weight_conversion"
        )
    for single, table in (("r", "rank_pattern"), ("lora_alpha", "alpha_pattern")):
        config[table] = config.get(table) or {}
        if not isinstance(config[table], dict):
            raise ValueError(f"{path}: {table} must be an object; got {config[table]!r:.80}")
        for number in (config.setdefault(single, 8), *config[table].values()):
            if type(number) not in (int, float) or not math.isfinite(number):
                raise ValueError(f"{path}: {single} and {table} take numbers; got {number!r:.80}")
        for pattern in config[table]:
            try:
                re.compile(pattern)
            except re.PatternError as error:
                raise ValueError(
                    f"{path}: {table} has a bad pattern {pattern!r}: {error}"
                ) from None
    return config


def _sorted_out(
    tensors: Mapping[str, Tensor], what: str
) -> tuple[dict[str, dict[str, Tensor]], dict[str, Tensor]]:
    """Each layer's factors, and the weights that are saved whole, by the names in PEFT's model."""
    factors: dict[str, dict[str, Tensor]] = {}
    saved = {}
    for key, tensor in tensors.items():
        name = key.removeprefix("base_model.model.")
        if match := _FACTOR.fullmatch(name):
            factors.setdefault(match[1], {})[match[2]] = tensor
        elif kind := re.search(r"\.(lora_\w+)", name):
            raise UsageError(
                f"{what}: {kind[1]} is not supported, only the factors of Linear and Conv1D "
                f"layers; it has {key!r}"
            )
        elif ".original_module." not in name:  # That is the module before PEFT copied it.
            saved[re.sub(r"\.(base_layer|modules_to_save)\.", ".", name)] = tensor
    if not factors and not saved:
        raise UsageError(f"{what}: it has no tensors")
    return factors, saved


def _layer(
    path: str,
    parts: Mapping[str, Tensor],
    config: Mapping[str, Any],
    name: str,
    weight: Tensor,
    graph: _Graph | None,
) -> Layer:
    for part in ("lora_A.weight", "lora_B.weight"):
        if part not in parts:
            raise UsageError(f"has no {part}")
    down, up, bias = parts["lora_A.weight"], parts["lora_B.weight"], parts.get("lora_B.bias")
    if weight.dim() != 2 or down.dim() != 2 or up.dim() != 2:
        raise UsageError("is not supported: it is neither a Linear nor GPT-2's Conv1D")
    module = _module_of(name)
    transposed = graph.is_conv1d(module) if graph else bool(config.get("fan_in_fan_out"))
    outputs, inputs = reversed(weight.shape) if transposed else weight.shape
    rank = _for_layer(path, config["rank_pattern"], config["r"])
    shapes = [list(part.shape) for part in (down, up, bias) if part is not None]
    expected = [[rank, inputs], [outputs, rank], [outputs]][: len(shapes)]
    if shapes != expected or rank < 1:
        raise UsageError(f"has factors of shapes {shapes}; the model and its rank need {expected}")
    alpha = _for_layer(path, config["alpha_pattern"], config["lora_alpha"])
    scale = alpha / (math.sqrt(rank) if config.get("use_rslora") else rank)
    if graph:
        operator = graph.product_of(module)
    else:
        operator = "aten::addmm" if transposed else "aten::linear"
    # PEFT computes the update in float32, whatever the model's and the file's dtypes.
    dtype = pyinterp.float64 if weight.dtype == pyinterp.float64 else pyinterp.float32
    down, up = down.to(dtype).freeze(), up.to(dtype).freeze()
    return module, operator, down, up, None if bias is None else bias.to(dtype).freeze(), scale


def _for_layer(path: str, patterns: Mapping[str, Any], default: Any) -> Any:
    """The value of the first pattern that matches the path, or an end of it that follows a dot."""
    words = path.split(".")
    starts = [len(path) - len(".".join(words[i:])) for i in range(len(words))]
    for pattern, value in patterns.items():
        if any(re.compile(pattern).fullmatch(path, start) for start in starts):
            return value
    return default


def _module_of(weight_name: str) -> str:
    return weight_name.rpartition(".")[0]


class _Graph:
    """What each module of a program calls."""

    def __init__(self, program: Program) -> None:
        calls = program._part("modules")
        self._types = {call["path"]: call["type"].rpartition(".")[2] for call in calls}
        self._operators: dict[str, set[str]] = {}
        self._read: set[bytes] = set()
        pending = [(node, None) for node in program._part("nodes")]
        while pending:
            node, outer = pending.pop()
            index = outer if node.get("module") is None else node["module"]
            if index is not None and "::" in node["target"]:
                self._operators.setdefault(calls[index]["path"], set()).add(node["target"])
            operands = leaves([node["args"], node["kwargs"]])
            self._read.update(value for _, value in operands if isinstance(value, bytes))
            pending += [
                (inner, index) for body in node.get("bodies", ()) for inner in body["nodes"]
            ]

    def uses(self, weight_name: str) -> bool:
        # A tied weight may be read under its other name.
        return weight_reference(weight_name) in self._read or _module_of(weight_name) in self._types

    def is_conv1d(self, module: str) -> bool:
        return self._types.get(module) == "Conv1D"

    def product_of(self, module: str) -> str:
        """The operator to whose result a layer's update is added."""
        if module not in self._operators:
            raise UsageError("is not supported: the model reads its weight but never calls it")
        operators = self._operators[module]
        if "aten::linear" in operators:
            return "aten::linear"
        products = operators & _PRODUCTS
        stems = {name.partition("::")[2].partition(".")[0] for name in operators - products}
        if len(products) != 1 or not stems <= _AROUND_PRODUCTS:
            raise UsageError(
                f"is not supported: it is not one matrix product, but a {self._types[module]} that "
                f"calls {', '.join(sorted(operators))}"
            )
        return products.pop()
