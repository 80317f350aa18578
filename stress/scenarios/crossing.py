"""Tensors, arrays, buffers and exceptions that die in the wrong interpreter, or after their own."""

import pyinterp
from pyinterp import Tensor
from scenarios.signing import signature

TYPE_CHECKING = False
if TYPE_CHECKING:
    import random
    from typing import Any

    from scenarios.driver import Run
    from scenarios.signing import Checker

SIZE = 64
KINDS = ("tensor", "view", "frozen", "buffer", "dlpack", "subclass")
_kept: list[tuple[Any, float]] = []


class Marked(Tensor):
    pass


def make(kind: str, value: float) -> Tensor:
    """A tensor full of `value`, over memory of the given kind."""
    tensor: Tensor = pyinterp.full([SIZE], value, dtype=pyinterp.float64)
    if kind == "view":
        tensor = pyinterp.cat([tensor, tensor])[::2]
    elif kind == "frozen":
        tensor = tensor.freeze()
    elif kind == "buffer":
        tensor = pyinterp.frombuffer(bytearray(memoryview(tensor)), dtype=pyinterp.float64)
    elif kind == "dlpack":
        tensor = pyinterp.from_dlpack(tensor.__dlpack__(max_version=(1, 0)))
    elif kind == "subclass":
        tensor = Marked(tensor)
    return tensor


def give(kind: str, value: float) -> Tensor:
    """It crosses as a result, and also goes straight to a hosted kernel, which keeps it."""
    tensor = make(kind, value)
    pyinterp.ops.stress_crossing.keep(tensor, value)
    return make("tensor", value) if kind == "subclass" else tensor


def keep(tensor: Tensor, value: float, as_memoryview: bool) -> list[tuple[list[float], float]]:
    """Hold a tensor for a while. Returns the contents of those that are now dropped here."""
    _kept.append((memoryview(tensor) if as_memoryview else tensor, value))
    try:
        held, signed_as = _kept.pop(-8)
    except IndexError:
        return []
    return [(held.tolist(), signed_as)]


def fail(value: float) -> None:
    raise KeyError(value, make("buffer", value))


def catch_hosted(value: float) -> object:
    try:
        return pyinterp.ops.stress_crossing.fail(make("buffer", value))
    except KeyError as error:
        # It stays here until the interpreter closes.
        globals()["_caught"] = error
        return error.args[0]


def read_error(error: KeyError) -> tuple[float, list[float]]:
    return error.args[0], error.args[1].tolist()


def start(run: Run, interpreters: int) -> None:
    import collections
    import gc
    import weakref

    import numpy

    def check_arrays_are_freed() -> None:
        held.clear()
        last.interpreter.call(len, ())
        gc.collect()
        # Not its length: another scenario's signal may land in the callback that drops an entry.
        run.check.equal("arrays that were never released", len(list(arrays.values())), 0)

    def hosted_fail(x: Tensor) -> None:
        raise KeyError(x.tolist()[0], x)

    def verify(check: Checker, contents: list[float], value: float) -> None:
        check.equal("the first element", contents[0], value)
        check.equal("a tensor's contents", contents, [value] * SIZE)

    def pass_on(rng: random.Random, check: Checker, tensor: object, value: float) -> None:
        call = rng.choice(keepers).interpreter.call
        for dropped in call(keep, tensor, value, rng.random() < 0.3):
            verify(check, *dropped)

    def lend_array(rng: random.Random, check: Checker) -> None:
        value = signature(last.owner, rng.getrandbits(30))
        array = numpy.full(SIZE, value)
        arrays[value] = array
        pass_on(rng, check, pyinterp.from_dlpack(array) if rng.random() < 0.5 else array, value)

    def outlive_owner(rng: random.Random, check: Checker) -> None:
        owner = run.new_tenant()
        call, value = owner.interpreter.call, signature(owner.owner)
        tensors = [call(give, kind, value) for kind in KINDS]
        error = check.raises(KeyError, str(value), call, fail, value)
        check.equal("a hosted kernel's exception", call(catch_hosted, value), value)
        arrays[value] = array = numpy.full(SIZE, value)
        call(keep, array, value, True)
        del array
        owner.close()
        for tensor in tensors:
            verify(check, numpy.from_dlpack(tensor).tolist(), value)
            pass_on(rng, check, tensor, value)
        signed_as, contents = rng.choice(keepers).interpreter.call(read_error, error)
        verify(check, contents, signed_as)

    def drop_held(rng: random.Random, check: Checker) -> None:
        # Some of the lenders are open, some are closing, and some are gone.
        rng.choice(keepers).interpreter.call(give, rng.choice(KINDS), signature(last.owner))
        while len(held) > 16:
            tensor, value = held.popleft()
            verify(check, tensor.tolist(), value)
            if rng.random() < 0.5 and type(tensor) is Tensor:
                pass_on(rng, check, tensor, value)

    arrays: weakref.WeakValueDictionary[float, Any] = weakref.WeakValueDictionary()
    held: collections.deque[tuple[Tensor, float]] = collections.deque()
    library = pyinterp.library.Library("stress_crossing", "DEF", scope="process")
    run.cleanup.enter_context(library)
    library.define("keep(Tensor x, float value) -> ()")
    library.impl("keep", lambda x, value: held.append((x, value)), "CPU")
    library.define("fail(Tensor x) -> ()")
    library.impl("fail", hosted_fail, "CPU")
    # The keepers close first, then the check runs, and then `last` closes.
    [last] = run.tenants(1)
    run.cleanup.callback(check_arrays_are_freed)
    keepers = run.tenants(max(interpreters - 1, 1))
    run.spawn(drop_held)
    for _ in range(max(run.settings.threads // 2, 1)):
        run.spawn(lend_array)
        run.spawn(outlive_owner, cycling=True, least=4)
