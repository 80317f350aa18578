"""The parts of a folder that turn text into tokens. A model's tenants share one of these."""

from __future__ import annotations

import math
import threading
import weakref
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pyinterp._program.folder import EMBEDDING, GENERATION, read_json, read_manifest
from pyinterp._tenants.model import Model

from . import cache_budget
from .errors import SetupError
from .tokenizer import Tokenizer, missing_extra

if TYPE_CHECKING:
    from .chat import ChatTemplate

# Text is measured before it is tokenised, and no real text has this many characters to a token.
MAX_CHARACTERS_PER_TOKEN = 64


class TextModel:
    """It reads each file on first use, so a folder runs with `Tenant.run` without tokenizers."""

    def __init__(self, model: Model, folder: Path) -> None:
        assert model.program is not None
        self.folder = folder
        self.manifest = read_manifest(folder)
        self.max_length = self.manifest.max_length or 0
        self.max_characters = self.max_length * MAX_CHARACTERS_PER_TOKEN
        self._program = model.program
        self._loading = threading.Lock()  # Many first requests at once still read a file once.
        self._tokenizers: dict[int | None, Tokenizer] = {}

    @cached_property
    def abilities(self) -> frozenset[str]:
        if self.manifest.task == GENERATION:
            return frozenset(["generate", "chat"] if self._template_source else ["generate"])
        return frozenset(["embed"] if self.manifest.task == EMBEDDING else [])

    @cached_property
    def truncation_side(self) -> str:
        side = self._settings("tokenizer_config.json").get("truncation_side")
        return "left" if side == "left" else "right"

    def tokenizer(self, truncate_at: int | None = None) -> Tokenizer:
        with self._loading:
            if truncate_at not in self._tokenizers:
                path = self.folder / "tokenizer.json"
                if not path.exists():
                    raise SetupError(f"{self.folder} has no tokenizer.json")
                side = self.truncation_side if truncate_at else "right"
                self._tokenizers[truncate_at] = Tokenizer(path, truncate_at, side)
            return self._tokenizers[truncate_at]

    @cached_property
    def template(self) -> ChatTemplate | None:
        if not self._template_source:
            return None
        try:
            from .chat import ChatTemplate
        except ImportError as error:
            raise missing_extra(error) from None
        special_tokens = {}
        for name, token in self._settings("tokenizer_config.json").items():
            text = token.get("content") if isinstance(token, dict) else token
            if name.endswith("_token") and isinstance(text, str):
                special_tokens[name] = text
        return ChatTemplate(self._template_source, special_tokens, f"{self.folder}'s chat template")

    @cached_property
    def end_tokens(self) -> frozenset[int]:
        for name in ("generation_config.json", "config.json"):
            found = self._settings(name).get("eos_token_id")
            if found is None:
                continue
            tokens = found if isinstance(found, list) else [found]
            if not all(type(token) is int for token in tokens):
                raise SetupError(f"{self.folder / name}: eos_token_id must be integers: {found!r}")
            return frozenset(tokens)
        return frozenset()

    @cached_property
    def logit_count(self) -> int:
        return int(self._program.outputs[0].shape[-1])

    @cached_property
    def cache_bytes_per_token(self) -> int:
        weights = self._program.weights
        state = [weights[name] for name in self._program.state_names]
        total = sum(math.prod(tensor.shape) * tensor.dtype.itemsize for tensor in state)
        return max(1, total // self.max_length)

    def affordable_tokens(self) -> int:
        """How many tokens one request's share of the memory for caches holds."""
        budget = cache_budget.process_budget()
        tokens = budget.largest_request // self.cache_bytes_per_token
        if tokens < 2:  # one of a prompt, and a new one
            raise SetupError(
                f"the memory for caches ({cache_budget.VARIABLE}) is {budget.total} bytes, too "
                f"little for any request to {self.folder}, at {self.cache_bytes_per_token} a token"
            )
        return tokens

    def prepare(self) -> None:
        """Read now all that requests would read on first use. This raises the first SetupError."""
        self.tokenizer()
        if "generate" in self.abilities:
            self.affordable_tokens()
            _ = self.end_tokens, self.template

    @cached_property
    def _template_source(self) -> str | None:
        path = self.folder / "chat_template.jinja"
        if path.exists():
            try:
                return path.read_text(encoding="utf-8-sig")
            except UnicodeDecodeError as error:
                raise SetupError(f"{path} is not UTF-8: {error}") from None
        source = self._settings("tokenizer_config.json").get("chat_template")
        return source if isinstance(source, str) else None

    def _settings(self, name: str) -> dict[str, Any]:
        path = self.folder / name
        try:
            return read_json(path) if path.exists() else {}
        except ValueError as error:
            raise SetupError(str(error)) from None


_text_models: weakref.WeakKeyDictionary[Model, TextModel] = weakref.WeakKeyDictionary()


def text_model_of(model: Model | None) -> TextModel | None:
    if model is None or model.folder is None:
        return None
    known = _text_models.get(model)
    return known or _text_models.setdefault(model, TextModel(model, Path(model.folder)))
