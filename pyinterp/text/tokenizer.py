"""A folder's tokenizer.json, through either generation of the tokenizers package."""

from collections.abc import Sequence
from typing import Any

from .errors import ArgumentError, SetupError
from .files import File


class Tokenizer:
    def __init__(self, file: File, truncate_at: int | None = None, side: str = "right") -> None:
        """It cuts a long text on `side`. The file's own padding and truncation are ignored."""
        try:
            import tokenizers
        except ImportError as error:
            raise missing_extra(error) from None
        text = file.text()
        try:
            tokenizer: Any = tokenizers.Tokenizer.from_str(text)
        except Exception as error:  # The package raises plain Exception.
            raise SetupError(f"{file.path} is not a tokenizer: {error}") from None
        if hasattr(tokenizer, "compile"):
            tokenizer.padding = None
            tokenizer.truncation = truncate_at and tokenizers.Truncation(
                truncate_at, direction=side
            )
            tokenizer = tokenizer.compile()
        else:  # Before tokenizers 1.0, which is what transformers installs.
            tokenizer.no_padding()
            tokenizer.no_truncation()
            if truncate_at:
                tokenizer.enable_truncation(truncate_at, direction=side)
        self._tokenizer = tokenizer
        self.size: int = tokenizer.get_vocab_size()

    def encode(self, text: str, parameter: str, *, add_special_tokens: bool = True) -> list[int]:
        try:
            text.encode()
        except UnicodeEncodeError as error:
            raise ArgumentError(f"{parameter} is not valid Unicode: {error}", parameter) from None
        # Unlike `encode`, this releases the GIL in every version.
        (encoding,) = self._tokenizer.encode_batch([text], add_special_tokens=add_special_tokens)
        return list(encoding.ids)

    def decode(self, tokens: Sequence[int]) -> str:
        text: str = self._tokenizer.decode(tokens, skip_special_tokens=True)
        return text

    def special_tokens_in(self, text: str, parameter: str) -> dict[int, str]:
        """Those that `decode` leaves out, with their spellings."""
        silent = [
            token
            for token in set(self.encode(text, parameter, add_special_tokens=False))
            if not self.decode([token])
        ]
        spellings = {
            token: self._tokenizer.decode([token], skip_special_tokens=False) for token in silent
        }
        return {token: spelling for token, spelling in spellings.items() if spelling}


def missing_extra(error: ImportError) -> SetupError:
    return SetupError(f"text needs {error.name}: pip install 'pyinterp-dispatch[text]'")
