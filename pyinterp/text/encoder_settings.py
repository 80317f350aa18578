"""What sentence-transformers and transformers' pipelines do around an encoder's program."""

from typing import Any

from pyinterp._program import Program
from pyinterp._program.folder import TEXT_SETTINGS, Manifest

from .errors import ArgumentError, SetupError
from .files import File, Files

SENTENCES = "config_sentence_transformers.json"
DOCUMENT_PROMPTS = ("document", "passage", "corpus")
# The names that Pooling's modes had as switches, in the order in which it joins their results.
OLD_POOLING = {
    "pooling_mode_cls_token": "cls",
    "pooling_mode_max_tokens": "max",
    "pooling_mode_mean_tokens": "mean",
    "pooling_mode_mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "pooling_mode_weightedmean_tokens": "weightedmean",
    "pooling_mode_lasttoken": "lasttoken",
}


class EncoderSettings:
    """`pyinterp export` resolves the base's into text.json. Folders of format 1 have none."""

    def __init__(self, files: Files, manifest: Manifest, program: Program) -> None:
        resolved = _fields(files.base.get(TEXT_SETTINGS))
        config = _fields(files.base.get("config.json"))
        own = _fields(files.adapter.get(SENTENCES))
        self._config = config | _fields(files.adapter.get("config.json"))
        self._prompts: dict[str, str] | None = own.get("prompts", resolved.get("prompts"))
        self._default_prompt = manifest.prefix
        if "default_prompt_name" in own:
            self._default_prompt = (self._prompts or {}).get(own["default_prompt_name"]) or ""
        # None, unless texts go through the chat template.
        self.messages: dict[str, Any] | None = resolved.get("messages")
        self.width: int | None = own.get("truncate_dim")
        self.normalizes = any(module.type.endswith("Normalize") for module in program.modules)
        # A causal classifier finds a text's last token by looking for the padding.
        padding = config.get("pad_token_id")
        self.padding = padding if type(padding) is int and padding >= 0 else 0
        self._activation = (
            own.get("activation_fn")
            or resolved.get("activation_fn")
            or (config.get("sentence_transformers") or {}).get("activation_fn")
            or config.get("sbert_ce_default_activation_function")
        )
        self.max_length = _max_length(files.adapter, manifest.max_length or 0)
        if "modules.json" in files.adapter:
            _check_modules(files.adapter, resolved, program)

    def prompt(self, name: str | None) -> str:
        if name is None:
            return self._default_prompt
        if self._prompts is None:
            raise ArgumentError(
                "the model's folder has no named prompts; export it again to use prompt_name",
                "prompt_name",
            )
        for each in DOCUMENT_PROMPTS if name == "document" else [name]:
            if isinstance(each, str) and each in self._prompts:
                return self._prompts[each] or ""
        if name in ("query", "document"):
            return self._default_prompt
        raise ArgumentError(
            f"prompt_name must be one of {sorted({'query', 'document', *self._prompts})}, "
            f"not {name!r:.40}",
            "prompt_name",
        )

    @property
    def score_activation(self) -> str:
        """The class name of what CrossEncoder applies to a logit."""
        return str(self._activation or "Sigmoid").rpartition(".")[2]

    def class_activation(self, count: int) -> str:
        """What transformers' text-classification pipeline applies to `count` logits."""
        problem = self._config.get("problem_type")
        if problem == "regression":
            return "Identity"
        return "Sigmoid" if problem == "multi_label_classification" or count == 1 else "Softmax"

    def labels(self, count: int) -> list[str]:
        names = self._config.get("id2label") or {}
        names = names if len(names) == count else {}  # An adapter's head may have other labels.
        return [names.get(str(index), f"LABEL_{index}") for index in range(count)]


def _fields(file: File | None) -> dict[str, Any]:
    return file.fields if file else {}


def _max_length(adapter: dict[str, File], limit: int) -> int:
    """An adapter may cut texts sooner than its base."""
    own = _fields(adapter.get("sentence_bert_config.json")).get("max_seq_length")
    own = own or _fields(adapter.get("tokenizer_config.json")).get("model_max_length")
    return min(own, limit) if type(own) is int and own > 0 else limit


def _check_modules(adapter: dict[str, File], resolved: dict[str, Any], program: Program) -> None:
    """What follows the transformer is part of the base's program, which no adapter changes."""
    listing = adapter["modules.json"]
    try:
        later = [(each["type"].rpartition(".")[2], each["path"]) for each in listing.value[1:]]
    except TypeError, KeyError, AttributeError:
        raise SetupError(f"{listing.path} must list modules, each with a type and a path") from None
    base = [
        module.type.rpartition(".")[2]
        for module in program.modules
        if module.path.rpartition(".")[0] == "sentence_head"
    ]
    merge = "merge the adapter into its base, and export that"
    if (kinds := [kind for kind, _ in later]) != base:
        raise SetupError(f"{listing.path} has the modules {kinds}, and its base {base}; {merge}")
    for kind, path in later:
        if kind == "Pooling":
            own = _pooling(_fields(adapter.get(f"{path}/config.json")))
            if "pooling" not in resolved:
                raise SetupError(f"{listing.path} has a Pooling; export the base again to check it")
            if own != (theirs := _pooling(resolved["pooling"])):
                raise SetupError(f"{listing.path} pools by {own}, its base by {theirs}; {merge}")
        elif kind not in ("Normalize", "LogitScore"):
            raise SetupError(f"{listing.path}: its {kind} has weights of its own; {merge}")
    own = _fields(adapter.get("sentence_bert_config.json"))
    if own and ("message" in own.get("modality_config", {})) != ("messages" in resolved):
        raise SetupError(
            f"{listing.path.parent}: by its modality_config, only one of the adapter and its base "
            f"puts texts in a chat template; {merge}"
        )
    for name in ("query_length", "document_length", "query_expansion", "processing_kwargs"):
        if (own.get(name) or None) != (resolved.get(name) or None):
            raise SetupError(f"{listing.path.parent}: its {name} is not its base's; {merge}")


def _pooling(config: dict[str, Any]) -> dict[str, Any]:
    modes = config.get("pooling_mode") or [m for old, m in OLD_POOLING.items() if config.get(old)]
    return {
        "pooling_mode": [modes] if isinstance(modes, str) else list(modes),
        "include_prompt": config.get("include_prompt", True),
    }
