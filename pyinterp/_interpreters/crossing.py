"""Objects that have no direct way between interpreters."""

from .foreign import from_foreign


def simplify(value: object, may_pickle: bool = True) -> object:
    """A tensor or a number for other libraries' arrays. For the rest, a pickle's parts or None."""
    plain = from_foreign(value)
    if plain is not None or not may_pickle:
        return plain
    from .pickling import dumps

    return dumps(value)
