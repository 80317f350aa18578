"""Exceptions that cross between interpreters: described in one, and made again in another."""

import sys

from .. import _C

TYPE_CHECKING = False
if TYPE_CHECKING:
    # The interpreter, the classes of the exception's MRO, its pickle, and its notes.
    type Details = tuple[str, list[tuple[str, str]], bytes | None, list[str]]


class Interrupted(_C.InterpreterError):
    """The call was stopped by `interrupt()` or `close()`."""

    __module__ = "pyinterp"


class RemoteTraceback(Exception):
    """The cause of an exception from another interpreter. Its text is the traceback there."""


def describe(error: BaseException) -> tuple[str, Details]:
    import pickle
    import traceback

    try:
        pickled = pickle.dumps(error)
    except Exception:
        pickled = None
    own_frames = error.__traceback__
    while (
        own_frames
        and own_frames.tb_frame.f_globals.get("__name__") == "pyinterp._interpreters.inside"
    ):
        own_frames = own_frames.tb_next
    text = "".join(traceback.format_exception(type(error), error, own_frames))
    classes = [(cls.__module__, cls.__qualname__) for cls in type(error).__mro__]
    notes = [str(note) for note in getattr(error, "__notes__", ())]
    return text.encode(errors="backslashreplace").decode(), (
        _C.interpreter_name(),
        classes,
        pickled,
        notes,
    )


def _known_class(module: str, qualname: str) -> type[BaseException] | None:
    # Only modules that the caller has imported: an exception must not run the tenant's files here.
    found: object = sys.modules.get(module)
    for part in qualname.split("."):
        found = getattr(found, part, None)
    return found if isinstance(found, type) and issubclass(found, BaseException) else None


def _same_type(
    name: str, message: str, classes: list[tuple[str, str]], pickled: bytes | None
) -> BaseException:
    import pickle

    for depth, (module, qualname) in enumerate(classes):
        cls = _known_class(module, qualname)
        if cls is None:
            continue
        if depth == 0 and pickled:
            try:
                error: BaseException = pickle.loads(pickled)
                if type(error) is cls:
                    return error
            except Exception:
                pass  # Its __init__ does not take its args, so it is made without one below.
        if issubclass(cls, Exception) and not issubclass(cls, BaseExceptionGroup | UnicodeError):
            return cls.__new__(cls, message if depth == 0 else f"{name}: {message}")
    return _C.InterpreterError(f"{name}: {message}")


def rebuild(name: str, message: str, traceback: str, details: Details | None) -> BaseException:
    interpreter, classes, pickled, notes = details or ("", [("builtins", name)], None, [])
    where = f'interpreter "{interpreter}"' if interpreter else "the interpreter"
    # As themselves, these two would end the caller.
    if ("builtins", "KeyboardInterrupt") in classes:
        error: BaseException = Interrupted(f"the call in {where} was interrupted")
    elif ("builtins", "SystemExit") in classes:
        error = _C.InterpreterError(f"{where} raised SystemExit({message})")
    else:
        error = _same_type(name, message, classes, pickled)
    if notes:
        error.__notes__ = notes
    error.__cause__ = RemoteTraceback(f"in {where}:\n{traceback.rstrip()}")
    return error
