"""A LoRA adapter's adapter_config.json. Each option is honoured, or refused by name."""

import math
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pyinterp._program.folder import read_json

CONFIG, WEIGHTS = "adapter_config.json", "adapter_model.safetensors"

# Any other option that is switched on is refused, so that a new variant of LoRA is never taken for
# the plain one.
_APPLIED = """
    peft_type r lora_alpha rank_pattern alpha_pattern use_rslora use_dora lora_bias fan_in_fan_out
    target_modules exclude_modules layers_to_transform layers_pattern trainable_token_indices
    init_lora_weights ensure_weight_tying
""".split()
_SHOWN_BY_THE_TENSORS = "bias modules_to_save task_type".split()
_DESCRIPTIVE = "peft_version auto_mapping base_model_name_or_path revision".split()
# The settings of an initialisation stay in the file when PEFT converts the adapter to a plain one.
_FOR_TRAINING = """
    inference_mode lora_dropout runtime_config velora_config megatron_core qalora_group_size
    eva_config corda_config astra_config lora_ga_config loftq_config
""".split()
_KNOWN = {*_APPLIED, *_SHOWN_BY_THE_TENSORS, *_DESCRIPTIVE, *_FOR_TRAINING}
# The other ways to initialise, such as PiSSA, also change the model's own weights.
_PLAIN_INITS = (True, False, "gaussian", "eva", "orthogonal", "mica", "nora")


class Config:
    """Raises ValueError for a folder that is no adapter's, or an option that we cannot honour."""

    def __init__(self, folder: Path) -> None:
        _check_files(folder)
        self.path = folder / CONFIG
        self._options = {k: v for k, v in read_json(self.path).items() if v is not None}
        try:
            self._check_options()
            self._ranks = self._numbers("r", "rank_pattern")
            self._alphas = self._numbers("lora_alpha", "alpha_pattern")
            self._targets, self._excluded = map(self._modules, ("target", "exclude"))
            self._layer_numbers = _as_list("layers_to_transform", self._options, int)
            lists = _as_list("layers_pattern", self._options, str) or [r"[^.]*\.[^.]*"]
            self._numbered = [
                _compiled("layers_pattern", rf"(?:.*?\.)??(?:{name})\.(?P<number>\d+)\.")
                for name in lists
            ]
        except ValueError as error:
            raise ValueError(f"{self.path}: {error}") from None

    def is_on(self, option: str) -> bool:
        return bool(self._options.get(option))

    def rank(self, layer: str) -> Any:
        return _for_layer(layer, *self._ranks)

    def scale(self, layer: str) -> float:
        rank = self.rank(layer)
        alpha: float = _for_layer(layer, *self._alphas)
        return alpha / (math.sqrt(rank) if self.is_on("use_rslora") else float(rank))

    def option_that_leaves_out(self, layer: str) -> str | None:
        """The option because of which PEFT would not adapt this layer, if there is one."""
        targets = self._options.get("target_modules")
        if self._excluded and self._excluded.fullmatch(layer):
            return "exclude_modules"
        if self._targets and targets != "all-linear" and not self._targets.fullmatch(layer):
            return "target_modules"
        if self._layer_numbers and isinstance(targets, list) and layer not in targets:
            match = next(filter(None, (each.match(layer) for each in self._numbered)), None)
            if not match or int(match["number"]) not in self._layer_numbers:
                return "layers_to_transform"
        return None

    def token_indices(self, layer: str) -> list[int]:
        """The rows of this layer's weight that were trained."""
        indices = self._options.get("trainable_token_indices")
        if isinstance(indices, dict):
            indices = next((each for name, each in indices.items() if layer.endswith(name)), None)
        valid = isinstance(indices, list) and all(type(i) is int and i >= 0 for i in indices)
        if not valid or not indices:
            raise ValueError("has trained tokens, which trainable_token_indices does not list")
        return list(indices)

    def _check_options(self) -> None:
        if (kind := self._options.get("peft_type")) != "LORA":
            raise ValueError(f"peft_type {kind!r} is not supported; LORA is")
        for option, value in self._options.items():
            if option not in _KNOWN and value is not False and value not in ([], {}):
                raise ValueError(f"{option} is not supported, and it is set to {value!r:.80}")
        init = self._options.get("init_lora_weights", True)
        if (init.lower() if isinstance(init, str) else init) not in _PLAIN_INITS:
            raise ValueError(
                f"init_lora_weights={init!r} is not supported, because it changes the model's own "
                "weights. PEFT's save_pretrained can convert such an adapter to a plain one, with "
                "path_initial_model_for_weight_conversion"
            )

    def _numbers(self, single: str, table: str) -> tuple[dict[re.Pattern[str], Any], Any]:
        """A number for each pattern of layers, and one for the rest."""
        default, patterns = self._options.get(single, 8), self._options.get(table) or {}
        if not isinstance(patterns, dict):
            raise ValueError(f"{table} must be an object; got {patterns!r:.80}")
        for number in (default, *patterns.values()):
            if type(number) not in (int, float) or not abs(number) < 1e300:
                raise ValueError(f"{single} and {table} take numbers; got {number!r:.80}")
        return {_compiled(table, key): number for key, number in patterns.items()}, default

    def _modules(self, kind: str) -> re.Pattern[str] | None:
        """The option is one regular expression for whole paths, or a list of their endings."""
        option = f"{kind}_modules"
        if not (names := _as_list(option, self._options, str)):
            return None
        if isinstance(self._options[option], str):
            return _compiled(option, names[0])
        return re.compile(rf"(.*\.)?({'|'.join(map(re.escape, names))})")


def _check_files(folder: Path) -> None:
    if folder.is_file():
        raise ValueError(f"{folder}: it is a file; give the adapter's folder, which has {CONFIG}")
    names = os.listdir(folder)
    if CONFIG not in names:
        raise ValueError(f"{folder}: it has no {CONFIG}, so it is not a PEFT adapter's folder")
    if WEIGHTS not in names:
        pickled = "adapter_model.bin" in names
        hint = "; save adapter_model.bin again with safe_serialization=True" if pickled else ""
        raise ValueError(f"{folder}: it has no {WEIGHTS}{hint}")


def _as_list[T](option: str, options: Mapping[str, Any], kind: type[T]) -> list[T]:
    value = options.get(option, [])
    items = value if isinstance(value, list) else [] if value == "" else [value]
    if any(type(item) is not kind for item in items):
        raise ValueError(f"{option} takes one {kind.__name__} or a list; got {value!r:.80}")
    return items


def _compiled(option: str, pattern: str) -> re.Pattern[str]:
    try:
        return re.compile(pattern)
    except re.PatternError as error:
        raise ValueError(f"{option} has a bad pattern {pattern!r}: {error}") from None


def _for_layer(path: str, patterns: Mapping[re.Pattern[str], Any], default: Any) -> Any:
    """The value of the first pattern that matches the path, or an end of it that follows a dot."""
    for pattern, value in patterns.items():
        starts = [0, *(dot.end() for dot in re.finditer(r"\.", path))]
        if any(pattern.fullmatch(path, start) for start in starts):
            return value
    return default
