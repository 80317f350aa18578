"""Setting up an interpreter as a tenant, and explaining its failures."""

import re
import traceback
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pyinterp._interpreters.errors import RemoteTraceback
from pyinterp._tenants import tenant_side
from pyinterp._tenants.model import Model, Source, UsageError

# A name goes into URLs, file names, metrics and logs as it is.
_NAME = re.compile(r"\w[\w.-]{0,63}")
_FRAME = re.compile(r'^  File "(.*)", line .*\n(?:    .*\n)*', re.MULTILINE)


def check_name(name: str) -> str:
    if not _NAME.fullmatch(name):
        raise UsageError(
            f"{name!r:.80} is not a valid tenant name: use 1 to 64 letters, digits, '_', '.' and "
            "'-', starting with none of the last two; no slashes, quotes or spaces"
        )
    return name


def read_overrides(path: Path | None) -> Source | None:
    return Source.read("__tenant__", path) if path else None


def setup_calls(model: Model | None, overrides: Source | None) -> Iterator[tuple[Any, ...]]:
    """The arguments of each `Interpreter.call` that makes a new interpreter a tenant."""
    # The overrides come first, because they may define operators that the model looks up.
    for source in (overrides, model and model.source):
        if source:
            yield tenant_side.run_file, source.module, source.path, source.text
    if model:
        module = model.source and model.source.module
        yield tenant_side.set_model, module, model.loaded, list(model.outputs)


def explain(error: BaseException) -> str:
    """The traceback of a tenant's failure, with the remedy where there is a usual one."""
    if isinstance(error, UsageError):
        return str(error)
    if not isinstance(error.__cause__, RemoteTraceback):
        return "".join(traceback.format_exception(error)).rstrip()
    text = str(error.__cause__).partition("\n")[2]
    text = _FRAME.sub(lambda frame: "" if frame[1] == tenant_side.__file__ else frame[0], text)
    if isinstance(error, ImportError) and "subinterpreter" in text:
        # NumPy's own message runs to a page, and blames the installation.
        frames = [frame[0] for frame in _FRAME.finditer(text) if "-packages/" not in frame[1]]
        return (
            f"Traceback (most recent call last):\n{''.join(frames)}"
            "ImportError: this module, like NumPy and PyTorch, cannot be imported in a tenant. "
            "Move the import inside the model's load(), which runs in the main interpreter, and "
            "use pyinterp's operators in forward() and in overrides."
        )
    return text
