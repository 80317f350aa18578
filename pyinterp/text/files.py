"""A snapshot of the files in a model's or an adapter's folder that say how to treat text."""

import hashlib
import json
import weakref
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from threading import Lock
from typing import Any

from pyinterp._program.folder import TEXT_SETTINGS

from .errors import SetupError

NAMED_TEMPLATES = "additional_chat_templates"
PATTERNS = (
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "chat_template.jinja",
    f"{NAMED_TEMPLATES}/*.jinja",
    "config.json",
    "generation_config.json",
    "config_sentence_transformers.json",
    "sentence_bert_config.json",
    "modules.json",
    "*_Pooling/config.json",
    TEXT_SETTINGS,
)


class Content:
    """A file's bytes, and what was parsed from them. Equal files share one.

    Most adapters come with a copy of their base's tokenizer, which takes tens of megabytes.
    """

    def __init__(self, data: bytes) -> None:
        self.data = data
        self._parsed: dict[object, Any] = {}
        self._parsing = Lock()  # Many first requests at once still parse a file once.

    def parsed[T](self, key: object, parse: Callable[[], T]) -> T:
        with self._parsing:
            if key not in self._parsed:
                self._parsed[key] = parse()
            result: T = self._parsed[key]
            return result


_contents: weakref.WeakValueDictionary[bytes, Content] = weakref.WeakValueDictionary()


class File:
    def __init__(self, path: Path) -> None:
        self.path = path
        data = path.read_bytes()
        self.content = _contents.setdefault(hashlib.sha256(data).digest(), Content(data))

    def text(self) -> str:
        try:
            return self.content.data.decode("utf-8-sig").replace("\r\n", "\n")
        except UnicodeDecodeError as error:
            raise SetupError(f"{self.path} is not UTF-8: {error}") from None

    @cached_property
    def value(self) -> Any:
        try:
            return json.loads(self.content.data)
        except (ValueError, RecursionError) as error:
            raise SetupError(f"{self.path} is not valid JSON: {error}") from None

    @property
    def fields(self) -> dict[str, Any]:
        if not isinstance(self.value, dict):
            raise SetupError(f"{self.path} must hold a JSON object")
        return self.value


@dataclass
class Files:
    base: dict[str, File]
    adapter: dict[str, File] = field(default_factory=dict)

    def get(self, name: str) -> File | None:
        return self.adapter.get(name) or self.base.get(name)


def read_files(folder: Path) -> dict[str, File]:
    """By their names within the folder."""
    return {
        path.relative_to(folder).as_posix(): File(path)
        for pattern in PATTERNS
        for path in folder.glob(pattern)
    }
