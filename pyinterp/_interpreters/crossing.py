"""Objects that have no direct way between interpreters."""

from .foreign import from_numpy


def simplify(value: object) -> object:
    """A tensor or a number for NumPy's objects, and for any other the parts of a pickle."""
    plain = from_numpy(value)
    if plain is not None:
        return plain
    from .pickling import dumps

    return dumps(value)
