"""What a stress test calls inside a tenant: a request's trace, its memory and its stacks."""

import gc
import os
import sys
import time
import zlib
from collections import Counter
from typing import Any

import pyinterp
from pyinterp import _C, Tensor
from pyinterp._dispatch.modules import module_stack

# A run of one module's own operators: the first and last position of the step, the module's path,
# and how many such runs it had in that step before.
type Span = tuple[tuple[int, ...], str, int]
type Trace = dict[Span, object]  # the digest of each one's last result, in the order they ran


def digest(tensor: Tensor) -> object:
    data = tensor.cpu().contiguous().reshape(-1).view(pyinterp.uint8)
    return str(tensor.dtype), tuple(tensor.shape), zlib.crc32(memoryview(data))


class _Tracer(pyinterp.TorchDispatchMode):
    """Modules are compared, not operators, since a handler may fill a cache on its first call."""

    def __init__(self) -> None:
        self.trace: Trace = {}
        self._span: Span = (), "", 0
        self._spans = Counter[object]()

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = op(*args, **(kwargs or {}))
        first = result[0] if isinstance(result, tuple | list) and result else result
        # These may show memory that nothing has written yet, such as the end of a KV cache.
        if op.is_view or op._schema.is_mutable or "empty" in op.name():
            return result
        if isinstance(first, Tensor):
            place = tuple(_C.request_positions()), next((m[0] for m in module_stack()[::-1]), "")
            if place != self._span[:2]:
                self._span = *place, self._spans[place]
                self._spans[place] += 1
                time.sleep(1e-6)  # Another request may run here, as it may in a batch.
            self.trace[self._span] = digest(first)
        return result


_tracers: dict[int, _Tracer] = {}


def start_trace(request: int) -> None:
    _C.enter_mode(_tracers.setdefault(request, _Tracer()))


def take_trace(request: int) -> Trace:
    return _tracers.pop(request).trace


def bytes_by_type() -> dict[str, int]:
    """Of all the objects in this interpreter that the collector can reach, with tensors' data."""
    gc.collect()
    sizes = Counter[str]()
    seen: set[int] = set()
    found = gc.get_objects()
    for each in found:  # It grows by what the collector does not track, and keeps all ids in use.
        if id(each) in seen:
            continue
        seen.add(id(each))
        is_own_tensor = isinstance(each, Tensor) and not each.is_frozen
        sizes[type(each).__name__] += sys.getsizeof(each, 0) + (each.nbytes if is_own_tensor else 0)
        found += gc.get_referents(each)
    return dict(sizes)


def stacks() -> list[str]:
    """Where this interpreter's threads are in the user's code, each place once.

    `sys._current_frames` would also touch other interpreters' frames, without their GILs.
    """
    import ctypes
    import traceback

    def api(name: str, result: Any, *args: int) -> Any:
        prototype = ctypes.PYFUNCTYPE(result, *[ctypes.c_void_p] * len(args))
        return prototype((name, ctypes.pythonapi))(*args)

    found, pointer = [], ctypes.c_void_p
    thread = api("PyInterpreterState_ThreadHead", pointer, api("PyInterpreterState_Get", pointer))
    while thread and sys._is_gil_enabled():
        if frame := api("PyThreadState_GetFrame", pointer, thread):
            found.append(ctypes.cast(frame, ctypes.py_object).value)
            api("Py_DecRef", None, frame)
        thread = api("PyThreadState_Next", pointer, thread)
    own = os.path.dirname(pyinterp.__file__) + os.sep
    texts = [
        traceback.format_list(
            [f for f in traceback.extract_stack(top) if not f.filename.startswith(own)]
        )
        for top in found
    ]
    return list(dict.fromkeys("".join(text).rstrip() for text in texts if text))
