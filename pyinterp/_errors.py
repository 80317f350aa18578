"""What a tenant's requests fail with. Tenants import this too, so it imports nothing.

Every error of a request has an `origin`, which says whose fault it is: "request", "model",
"override" or "pyinterp".
"""


class UsageError(ValueError):
    """A mistake in the user's arguments or files, which its message explains with no traceback."""

    origin = "request"


class SetupError(UsageError):
    """A mistake in the model's folder, the installation or the environment, and not the request's.

    Its message may have paths, so a server keeps it from the client.
    """

    origin = "model"


class QueueFull(RuntimeError):
    """The tenant already has as many requests as it may."""

    origin = "pyinterp"


class Unavailable(RuntimeError):
    """The tenant is closed, or has no interpreter left."""

    origin = "pyinterp"


class Abandoned(RuntimeError):
    """Whoever made the request no longer wants its result."""

    origin = "request"


class TimedOut(TimeoutError):
    """A request passed its deadline. Its `stage` was "admitted", "waiting" or "running"."""

    origin = "pyinterp"
    stage = state = "running"  # `state` says it in words.


def blame[E: BaseException](error: E, origin: str) -> E:
    """Give an error this origin, unless it has one."""
    if origin_of(error) is None:
        vars(error)["origin"] = origin
    return error


def origin_of(error: BaseException) -> str | None:
    # A user's exception may have an attribute of this name that means something else.
    origin = getattr(error, "origin", None)
    known = isinstance(origin, str) and origin in ("request", "model", "override", "pyinterp")
    return origin if known else None
