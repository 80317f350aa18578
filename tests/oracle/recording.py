"""The calls that the rows make in pyinterp. Recording them needs no PyTorch."""

import collections
import contextlib
import importlib
import pkgutil

import pyinterp

from . import __path__ as package_path
from .evaluate import evaluate


def packets():
    """The overloads of each base operator, in the order in which its packet tries them."""
    namespaces = (pyinterp.ops.aten, pyinterp.ops.prims, pyinterp.ops.transformers)
    found = (getattr(space, name) for space in namespaces for name in dir(space))
    return [
        [getattr(packet, name) for name in packet.overloads()]
        for packet in found
        if isinstance(packet, type(pyinterp.ops.aten.view))
    ]


def all_rows():
    for module in pkgutil.iter_modules(package_path):
        if not module.name.startswith("test_"):
            continue
        for test in vars(importlib.import_module(f"{__package__}.{module.name}")).values():
            yield from (row for row in getattr(test, "rows", ()) if not row.must_raise)


def is_small(value):
    if isinstance(value, (list, tuple)):
        return all(map(is_small, value))
    return not isinstance(value, pyinterp.Tensor) or value.numel() <= 2000


@contextlib.contextmanager
def watching(watch):
    """Passes each call's result, inner calls' too, through `watch(op, args, kwargs, result)`."""
    key = pyinterp.DispatchKey.TESTING_ONLY_GenericMode  # The highest, so it sees composites too.

    def kernel(keys, op, *args, **kwargs):
        return watch(op, args, kwargs, op.redispatch(keys.remove(key), *args, **kwargs))

    with pyinterp.library.Library("_", "IMPL") as library, pyinterp.include_keys(key):
        library.fallback(kernel, key.name, with_keyset=True)
        yield


def recorded_calls():
    """For each operator that returned, the arguments by name of some of its small calls."""
    calls = collections.defaultdict(list)

    def record(op, args, kwargs, result):
        kept = calls[op.name()]
        if len(kept) < 50 and is_small([result, args, *kwargs.values()]):
            names = (argument.name for argument in op._schema.arguments)
            kept.append(dict(zip(names, args, strict=False)) | kwargs)
        return result

    with watching(record):
        for row in all_rows():
            with contextlib.suppress(Exception):  # The row's own test judges that.
                evaluate(pyinterp, row.source)
    return calls
