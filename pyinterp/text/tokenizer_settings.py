"""What transformers reads beside tokenizer.json: special tokens, chat templates and switches."""

from pathlib import PurePosixPath
from typing import Any

from .errors import SetupError
from .files import NAMED_TEMPLATES, File, Files
from .tokenizer import Tokenizer

CONFIG = "tokenizer_config.json"


class TokenizerSettings:
    def __init__(self, files: Files) -> None:
        # One tokenizer's files belong together, so none of the base's fills a gap in an adapter's.
        self._saved = files.adapter if CONFIG in files.adapter else files.base
        self._config = config = self._fields(CONFIG)
        self.splits_special_tokens = bool(config.get("split_special_tokens"))
        self.truncation_side = "left" if config.get("truncation_side") == "left" else "right"
        self.response_template = config.get("response_template")

        old_style = (
            {} if "added_tokens_decoder" in config else self._fields("special_tokens_map.json")
        )
        extra = config.get("extra_special_tokens")
        named = config | (extra if isinstance(extra, dict) else {}) | old_style
        self.special_tokens = {
            name: text
            for name, token in named.items()
            if name.endswith("_token") and (text := _spelling(token))
        }
        self.templates, file = _templates(files.adapter) or _templates(files.base) or ({}, None)
        self.template_origin = f"{file.path.parent}'s chat template" if file else ""

    def cleans_up_spaces(self, tokenizer: Tokenizer) -> bool:
        forced = "clean_up_tokenization_spaces_for_bpe_even_though_it_will_corrupt_output"
        wanted = self._config.get("clean_up_tokenization_spaces")
        return bool(wanted and (not tokenizer.is_bpe or self._config.get(forced)))

    def control_spellings(self, tokenizer: Tokenizer, of_template: bool) -> list[str]:
        listed = self._config.get("chat_control_tokens")
        used = "\0".join(self.templates.values()) if listed is None else listed
        named = set(self.special_tokens.values())
        return [
            name
            for name, token in tokenizer.added.items()
            if token.special or name in named or (of_template and len(name) > 1 and name in used)
        ]

    def check(self, tokenizer: Tokenizer) -> None:
        """transformers adds these tokens as it loads, which only it can do."""
        table = self._config.get("added_tokens_decoder")
        if isinstance(table, dict):
            name, tokens = CONFIG, [_spelling(token) for token in table.values()]
        else:
            name, tokens = "added_tokens.json", list(self._fields("added_tokens.json"))
        for token in tokens:
            if token and tokenizer.id_of(token) is None:
                raise SetupError(
                    f"{self._saved[name].path} adds the token {token!r}, which tokenizer.json "
                    "lacks; load the tokenizer with transformers, and save it there again"
                )

    def _fields(self, name: str) -> dict[str, Any]:
        return self._saved[name].fields if name in self._saved else {}


def _spelling(token: object) -> str | None:
    text = token.get("content") if isinstance(token, dict) else token
    return text if isinstance(text, str) else None


def _templates(files: dict[str, File]) -> tuple[dict[str, str], File] | None:
    """By name, with a file that they came from. Files of their own come before the config's."""
    own = {PurePosixPath(n).stem: f for n, f in files.items() if n.startswith(NAMED_TEMPLATES)}
    if "chat_template.jinja" in files:
        own["default"] = files["chat_template.jinja"]
    if own:
        origin = own.get("default") or next(iter(own.values()))
        return {name: file.text() for name, file in own.items()}, origin
    match files[CONFIG].fields.get("chat_template") if CONFIG in files else None:
        case None | "":
            return None
        case str(source):
            return {"default": source}, files[CONFIG]
        case list(entries) if all(isinstance(entry, dict) for entry in entries):
            sources = {entry.get("name"): entry.get("template") for entry in entries}
        case other:
            sources = other
    if not isinstance(sources, dict) or not all(isinstance(s, str) for s in sources.values()):
        raise SetupError(f"{files[CONFIG].path}: chat_template must be text, or named templates")
    return sources, files[CONFIG]
