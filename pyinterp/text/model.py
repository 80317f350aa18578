"""How a model treats text, by the files that were saved with it or with a tenant's adapter."""

import os
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pyinterp._program import Program
from pyinterp._program.folder import EMBEDDING, GENERATION, Manifest

from .control_tokens import ControlTokens
from .encoder_settings import EncoderSettings
from .errors import ArgumentError, SetupError
from .files import Files, read_files
from .generation_settings import GenerationSettings
from .tokenizer import Tokenizer, missing_extra
from .tokenizer_settings import TokenizerSettings

if TYPE_CHECKING:
    from .chat import ChatTemplate

# Text is measured before it is tokenised, and no real text has this many characters to a token.
MAX_CHARACTERS_PER_TOKEN = 64
CLASSIFIER_INPUTS = {"input_ids", "attention_mask", "token_type_ids"}


class TextModel:
    """A snapshot of the files. It parses each on first use, so `Tenant.run` needs no tokenizers."""

    def __init__(
        self,
        program: Program,
        manifest: Manifest,
        folder: Path,
        files: Files | None = None,
        vocab_size: int | None = None,
    ) -> None:
        self.folder, self.manifest = folder, manifest
        self.max_length = manifest.max_length or 0
        self.max_characters = self.max_length * MAX_CHARACTERS_PER_TOKEN
        self.input_names = {port.name for port in program.inputs}
        self._program, self._vocab_size = program, vocab_size
        self._files = files or Files(read_files(folder))
        self._control_tokens: dict[bool, ControlTokens] = {}

    def with_adapter(
        self, folder: str | os.PathLike[str] | None, vocab_size: int | None = None
    ) -> TextModel:
        """A tenant's view, in which the files that were saved with its adapter come first.

        `vocab_size` is how many token ids the adapter's embedding takes, if it was resized.
        """
        own = read_files(Path(folder)) if folder is not None else {}
        if not own and vocab_size is None:
            return self
        files = Files(self._files.base, own)
        return TextModel(self._program, self.manifest, self.folder, files, vocab_size)

    @cached_property
    def abilities(self) -> frozenset[str]:
        if self.manifest.task == GENERATION:
            return frozenset(["generate", "chat"] if self.settings.templates else ["generate"])
        if self.manifest.task == EMBEDDING:
            return frozenset(["embed"])
        ranks = {port.name: len(port.shape) for port in self._program.outputs}
        is_classifier = ranks.get("logits") == 2 and self.input_names <= CLASSIFIER_INPUTS
        has_tokenizer = self._files.get("tokenizer.json")
        return frozenset(["classify", "rerank"] if is_classifier and has_tokenizer else [])

    @cached_property
    def settings(self) -> TokenizerSettings:
        return TokenizerSettings(self._files)

    @cached_property
    def generation(self) -> GenerationSettings:
        return GenerationSettings(self._files, self.vocabulary_size)

    @cached_property
    def encoder(self) -> EncoderSettings:
        return EncoderSettings(self._files, self.manifest, self._program)

    def tokenizer(self) -> Tokenizer:
        return self._tokenizer

    @cached_property
    def _tokenizer(self) -> Tokenizer:
        file = self._files.get("tokenizer.json")
        if file is None:
            raise SetupError(f"{self.folder} has no tokenizer.json")
        split = self.settings.splits_special_tokens
        tokenizer = file.content.parsed(split, lambda: Tokenizer(file, split))
        self.settings.check(tokenizer)
        return tokenizer

    def control_tokens(self, *, of_template: bool = True) -> ControlTokens:
        """The special tokens, and with `of_template` the other added ones that a template uses."""
        if of_template not in self._control_tokens:
            spellings = self.settings.control_spellings(self._tokenizer, of_template)
            self._control_tokens[of_template] = ControlTokens(self._tokenizer, spellings)
        return self._control_tokens[of_template]

    def template(self, *, with_tools: bool = False) -> ChatTemplate:
        sources = self.settings.templates
        source = (with_tools and sources.get("tool_use")) or sources.get("default")
        if not source:
            raise ArgumentError("the model has no chat template; give it text", "prompt")
        try:
            from .chat import ChatTemplate
        except ImportError as error:
            raise missing_extra(error) from None
        return ChatTemplate(source, self.settings.special_tokens, self.settings.template_origin)

    @cached_property
    def end_tokens(self) -> frozenset[int]:
        """A model that was tuned for chat often names its end of turn in the tokenizer alone."""
        spelling = self.settings.special_tokens.get("eos_token")
        token = self._tokenizer.id_of(spelling) if spelling else None
        return self.generation.end_tokens | frozenset([] if token is None else [token])

    @cached_property
    def logit_count(self) -> int:
        return int(self._program.outputs[0].shape[-1])

    @cached_property
    def vocabulary_size(self) -> int:
        """How many token ids the model takes."""
        if self._vocab_size is not None:
            return self._vocab_size
        return self.logit_count if self.manifest.task == GENERATION else self._tokenizer.size

    @cached_property
    def grammar_tokenizer(self) -> Any:
        """llguidance's own. One past the vocabulary ends a grammar if no token does."""
        try:
            from llguidance import LLTokenizer
        except ImportError as error:
            raise missing_extra(error) from None
        size = max(self.vocabulary_size, self._tokenizer.size) + 1
        ends = sorted(token for token in self.end_tokens if token < size) or [size - 1]
        file = self._files.get("tokenizer.json")
        assert file is not None

        def parse() -> Any:
            try:
                return LLTokenizer(file.text(), n_vocab=size, eos_token=ends)
            except ValueError:  # It reads byte-level and SentencePiece tokenizers only.
                return None

        return file.content.parsed((size, *ends), parse)

    def token_bytes(self, token: int) -> bytes:
        """What a token spells, which may be a part of a character."""
        if self.grammar_tokenizer and token < self._tokenizer.size:
            return bytes(self.grammar_tokenizer.decode_bytes([token]))
        return self._tokenizer.decode([token], skip_special_tokens=False).encode()

    def prepare(self) -> None:
        """Parse now what requests would parse on first use. It raises the first SetupError."""
        self.tokenizer()
        if "generate" in self.abilities:
            self.generation.check(samples=False)
            if "default" in self.settings.templates:
                self.template()
            _ = self.grammar_tokenizer
        else:
            _ = self.encoder
