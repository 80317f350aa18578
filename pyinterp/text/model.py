"""The parts of a folder that turn text into tokens. A model's tenants share one of these."""

from __future__ import annotations

import math
import os
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pyinterp._program import Program
from pyinterp._program.folder import EMBEDDING, GENERATION, Manifest

from . import cache_budget
from .errors import SetupError
from .files import File, read_files
from .tokenizer import Tokenizer, missing_extra

if TYPE_CHECKING:
    from .chat import ChatTemplate

# Text is measured before it is tokenised, and no real text has this many characters to a token.
MAX_CHARACTERS_PER_TOKEN = 64


class TextModel:
    """A snapshot of the files. It parses each on first use, so `Tenant.run` needs no tokenizers."""

    def __init__(
        self,
        program: Program,
        manifest: Manifest,
        folder: Path,
        files: dict[str, File] | None = None,
    ) -> None:
        self.folder, self.manifest = folder, manifest
        self.max_length = manifest.max_length or 0
        self.max_characters = self.max_length * MAX_CHARACTERS_PER_TOKEN
        self._program = program
        self._files = read_files(folder) if files is None else files

    def with_adapter(self, folder: str | os.PathLike[str] | None) -> TextModel:
        """A tenant's view, in which the files that were saved with its adapter come first."""
        own = read_files(Path(folder)) if folder is not None else {}
        if not own:
            return self
        return TextModel(self._program, self.manifest, self.folder, self._files | own)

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
        file = self._files.get("tokenizer.json")
        if file is None:
            raise SetupError(f"{self.folder} has no tokenizer.json")
        cut = (truncate_at, self.truncation_side if truncate_at else "right")
        return file.content.parsed(cut, lambda: Tokenizer(file, *cut))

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
        if file := self._files.get("chat_template.jinja"):
            return file.text()
        source = self._settings("tokenizer_config.json").get("chat_template")
        return source if isinstance(source, str) else None

    def _settings(self, name: str) -> dict[str, Any]:
        return self._files[name].fields if name in self._files else {}
