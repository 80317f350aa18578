"""A tenant's failure as text for the person who wrote its files."""

import os
import re
import traceback

from pyinterp._errors import UsageError, origin_of
from pyinterp._interpreters.errors import RemoteTraceback

_FRAME = re.compile(r'^  File "(.*)", line .*\n(?:    .*\n)*', re.MULTILINE)
_OWN_FILES = (os.path.dirname(__file__) + os.sep, "<frozen importlib")
_IMPORT_REMEDY = (
    "this module, like NumPy and PyTorch, cannot be imported in a tenant. Move the import inside "
    "the model's load(), which runs in the main interpreter, and use pyinterp's operators in "
    "forward() and in overrides."
)


def explain(error: BaseException) -> str:
    """The traceback of a tenant's failure, with the remedy where there is a usual one."""
    if isinstance(error, UsageError):
        return str(error)
    if not isinstance(error.__cause__, RemoteTraceback):
        text = "".join(traceback.format_exception(error)).rstrip()
        return _without_own_frames(text) if origin_of(error) in ("model", "override") else text
    text = _without_own_frames(str(error.__cause__).partition("\n")[2])
    if _is_refused_import(error):
        # NumPy's message runs to a page, and blames the installation.
        frames = [frame[0] for frame in _FRAME.finditer(text) if "-packages/" not in frame[1]]
        return f"Traceback (most recent call last):\n{''.join(frames)}ImportError: {_IMPORT_REMEDY}"
    return text


def add_remedy(error: BaseException) -> None:
    """Note the usual remedy for an error from a tenant, for callers that do not `explain` it."""
    if _is_refused_import(error):
        error.add_note(f"pyinterp: {_IMPORT_REMEDY}")


def _is_refused_import(error: BaseException) -> bool:
    # CPython has no class for this refusal, and NumPy raises it again in its own words.
    return isinstance(error, ImportError) and "subinterpreter" in str(error.__cause__)


def _without_own_frames(text: str) -> str:
    return _FRAME.sub(lambda frame: "" if frame[1].startswith(_OWN_FILES) else frame[0], text)


def is_mistake_in_arguments(error: BaseException) -> bool:
    """Whether a Tenant was refused before any of its files ran, as for a mistyped path."""
    return error.__cause__ is None and isinstance(error, UsageError | OSError)
