"""The mistakes that a request for text can make, and those that it can meet."""

from pyinterp._errors import SetupError as SetupError
from pyinterp._errors import UsageError


class ArgumentError(UsageError):
    """`parameter` names the argument of `generate` or `embed` that is wrong."""

    def __init__(self, message: str, parameter: str | None = None) -> None:
        super().__init__(message)
        self.parameter = parameter


class ContextError(ArgumentError):
    """The request has more tokens than the model was exported for."""
