"""Registration without a Library at hand. With no `lib`, it lasts as long as the interpreter."""

from __future__ import annotations

from .. import _C
from .._dispatch.keys import ABSENT_DEVICES, DispatchKey, is_absent
from .._ops import find_overload
from ._library import Library

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from typing import Any

    from .._dispatch.registration import Function

    type DeviceTypes = str | DispatchKey | Sequence[str | DispatchKey] | None

_lasting: dict[str, Library] = {}
# Each CustomOpDef, by its operator's name.
custom_ops: dict[str, Any] = {}


def split_name(qualname: str) -> tuple[str, str]:
    parts = qualname.split("::") if isinstance(qualname, str) else []
    if len(parts) != 2:
        raise ValueError(f'expected a name of the form "namespace::name", got {qualname!r}')
    return parts[0], parts[1]


def _library(lib: Library | None, qualname: str) -> Library:
    ns = split_name(qualname)[0]
    if lib is None and qualname in custom_ops:
        # What is added to a custom_op must go when that is defined again.
        lib = custom_ops[qualname]._lib
    return lib or _lasting.setdefault(ns, Library(ns, "FRAGMENT"))


def _name_of(op: object) -> str:
    """An operator named "ns::name" need not be defined yet."""
    return op if isinstance(op, str) and ("::" in op or "." not in op) else find_overload(op).name()


def _device_key(device_type: DispatchKey | str) -> str:
    if isinstance(device_type, DispatchKey):
        return device_type.name
    if device_type == "default":
        return "CompositeExplicitAutograd"
    if device_type in _C.key_names or is_absent(device_type):
        return device_type
    if absent := [key for key in ABSENT_DEVICES if key.lower() == device_type]:
        return absent[0]
    return {"cpu": "CPU", "meta": "Meta"}.get(_C.device(device_type).type, "PrivateUse1")


def device_keys(device_types: DeviceTypes) -> list[str]:
    """The keys for device types such as "cpu". None and "default" mean every device."""
    if device_types is None or isinstance(device_types, str | DispatchKey):
        return [_device_key(device_types or "default")]
    return [_device_key(each) for each in device_types]


def decorator(register: Callable[[Function], object], func: Function | None) -> Any:
    """Register `func` now, or return a decorator that will."""

    def decorate(function: Function) -> Function:
        register(function)
        return function

    return decorate if func is None else decorate(func)


def define(
    qualname: str | Library, schema: str, *, lib: Library | None = None, tags: Sequence[Any] = ()
) -> Any:
    """Define "ns::name" with a schema such as "(Tensor x) -> Tensor"."""
    if isinstance(qualname, Library):  # PyTorch's older form, a decorator.
        owner, name = qualname, schema.partition("(")[0].strip()
        owner.define(schema)
        return decorator(lambda function: owner.impl(name, function), None)
    library = _library(lib, qualname)
    if not schema.lstrip().startswith("("):
        raise ValueError(
            f'expected a schema without a name, as in "(Tensor x) -> Tensor", got {schema!r}'
        )
    library.define(qualname + schema.lstrip())


def impl(qualname: Any, types: Any, func: Any = None, *, lib: Library | None = None) -> Any:
    """Register a kernel for device types or dispatch keys. Without `func`, this is a decorator."""
    if isinstance(qualname, Library):  # PyTorch's older form: impl(lib, name, dispatch_key).
        owner = qualname
        return decorator(lambda function: owner.impl(types, function, func or ""), None)
    name = _name_of(qualname)
    library, keys = _library(lib, name), device_keys(types)

    def register(function: Function) -> None:
        for key in keys:
            library.impl(name, function, key)

    return decorator(register, func)


def register_kernel(
    op: Any,
    device_types: DeviceTypes,
    func: Function | None = None,
    /,
    *,
    lib: Library | None = None,
) -> Any:
    """Register a kernel for device types; None means all. Without `func`, this is a decorator."""
    if lib is None and (definition := custom_ops.get(_name_of(op))):
        return definition.register_kernel(device_types, func)
    return impl(op, device_types, func, lib=lib)


def register_fake(
    op: Any,
    func: Function | None = None,
    /,
    *,
    lib: Library | None = None,
    allow_override: bool = True,
) -> Any:
    """Register the function that gives an operator's result on Meta tensors."""
    name = find_overload(op).name()
    if lib is None and name in custom_ops:
        return decorator(custom_ops[name].register_fake, func)
    library = _library(lib, name)
    return decorator(
        lambda fake: library.impl(name, fake, "Meta", allow_override=allow_override), func
    )


class _FakeContext:
    def new_dynamic_size(self, *, min: int = 0, max: int | None = None) -> int:
        raise NotImplementedError("this result's size depends on data, which Meta tensors lack")

    create_unbacked_symint = new_dynamic_size


def get_ctx() -> _FakeContext:
    """For a fake kernel whose result's size depends on data. Asking it for that size raises."""
    return _FakeContext()


def register_torch_dispatch(
    op: Any,
    torch_dispatch_class: type,
    func: Function | None = None,
    /,
    *,
    lib: Library | None = None,
) -> Any:
    """Give a mode or a Tensor subclass its own rule for one operator.

    `func(mode_or_class, op, types, args, kwargs)` runs in place of `__torch_dispatch__`.
    """
    if not (
        isinstance(torch_dispatch_class, type)
        and hasattr(torch_dispatch_class, "__torch_dispatch__")
    ):
        raise TypeError(f"expected a mode or Tensor subclass, got {torch_dispatch_class!r}")
    name = find_overload(op).name()
    library = _library(lib, name)
    return decorator(
        lambda rule: library._add_dispatch_rule(name, torch_dispatch_class, rule), func
    )


def register_autocast(
    op: Any, device_type: str, cast_inputs: _C.dtype, /, *, lib: Library | None = None
) -> None:
    """Under autocast, cast the operator's floating-point inputs, apart from float64 ones."""
    from .._dispatch.local_keys import exclude_keys
    from ..utils._pytree import tree_map_only

    overload, key = find_overload(op), f"Autocast{_device_key(device_type)}"
    if not isinstance(cast_inputs, _C.dtype):
        raise TypeError(f"cast_inputs must be a dtype, not {type(cast_inputs).__name__}")

    def cast(x: Any) -> Any:
        eligible = x.device.type == "cpu" and x.dtype.is_floating_point
        return x.to(cast_inputs) if eligible and x.dtype is not _C.float64 else x

    def kernel(*args: Any, **kwargs: Any) -> Any:
        with exclude_keys(key):
            args, kwargs = tree_map_only(_C.Tensor, cast, (args, kwargs))
            return overload(*args, **kwargs)

    _library(lib, overload.name()).impl(overload, kernel, key, allow_override=True)


def register_autograd(
    op: Any,
    backward: Function,
    /,
    *,
    setup_context: Function | None = None,
    lib: Library | None = None,
) -> None:
    """Accepted so that PyTorch code runs. Nothing computes gradients, so neither is called."""
    find_overload(op)


def register_vmap(op: Any, func: Function | None = None, /, *, lib: Library | None = None) -> Any:
    """Accepted so that PyTorch code runs. There is no vmap, so `func` is never called."""
    find_overload(op)
    return decorator(lambda _: None, func)


def get_kernel(op: Any, dispatch_key: DispatchKey | str) -> _C.Kernel:
    """The kernel that the key runs now. `.call_boxed(keyset, *args)` reaches it under overrides."""
    return _C.get_kernel(find_overload(op), DispatchKey(dispatch_key).name)
