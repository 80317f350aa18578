"""An operator made from one annotated function."""

from __future__ import annotations

from .._dispatch.keys import is_absent
from .._dispatch.registration import warn_at_caller
from .._ops import find_overload
from ._functions import (
    custom_ops,
    decorator,
    device_keys,
    register_autocast,
    register_torch_dispatch,
    register_vmap,
    split_name,
)
from ._infer_schema import infer_schema
from ._library import Library

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Sequence
    from typing import Any

    from .._C import dtype
    from .._dispatch.registration import Function
    from ._functions import DeviceTypes


class CustomOpDef:
    """What `custom_op` returns. Calling it calls the operator."""

    def __init__(
        self, qualname: str, schema: str, function: Function, tags: Sequence[Any] = ()
    ) -> None:
        from .._dispatch.schema import parse_schema

        self._namespace, self._name = split_name(qualname)
        parsed = parse_schema(qualname + schema)
        # Running a file or a notebook cell again replaces its operators, as in PyTorch.
        if earlier := custom_ops.pop(qualname, None):
            earlier._lib._destroy()
        self._qualname, self._schema = qualname, schema
        self._lib: Library = Library(self._namespace, "FRAGMENT")
        self._lib.define(qualname + schema, tags=tags)
        self._opoverload = find_overload(qualname)
        self.__wrapped__, self.__doc__ = function, function.__doc__
        self._kernels: dict[str, Function] = {}  # By key; the latest on each.
        custom_ops[qualname] = self

        def no_fake(*args: object, **kwargs: object) -> None:
            if parsed.returns:
                raise RuntimeError(
                    f"{qualname} has no fake kernel for Meta tensors; add one with register_fake"
                )

        self._no_fake = no_fake

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._opoverload(*args, **kwargs)

    def register_kernel(self, device_types: DeviceTypes, fn: Function | None = None, /) -> Any:
        """Add a kernel for device types; None means all. Without `fn`, this is a decorator."""
        keys = device_keys(device_types)

        def register(function: Function) -> None:
            for key in keys:
                self._lib.impl(self._qualname, function, key, allow_override=True)
                self._kernels[key] = function

        return decorator(register, fn)

    def set_kernel_enabled(self, device_type: str, enabled: bool = True) -> Library:
        """Turn the kernel for a device type off, or on again, for the length of a `with` block.

        While it is off, the kernel for all devices runs, if there is one.
        """
        (key,) = device_keys(device_type)
        switch = Library(self._namespace, "FRAGMENT")
        if key not in self._kernels:
            warn_at_caller(f"{self._qualname} has no kernel for {device_type} to turn on or off")
            return switch

        def no_kernel(*args: object, **kwargs: object) -> None:
            raise RuntimeError(f"{self._qualname}: its kernel for {device_type} is turned off")

        default = self._kernels.get("CompositeExplicitAutograd", no_kernel)
        if not is_absent(key):
            kernel = self._kernels[key] if enabled else default
            switch.impl(self._qualname, kernel, key, allow_override=True)
        return switch

    def register_fake(self, fn: Function, /) -> Any:
        """Add the function that gives the result on Meta tensors."""
        return self.register_kernel("meta", fn)

    def register_torch_dispatch(
        self, torch_dispatch_class: type, fn: Function | None = None, /
    ) -> Any:
        return register_torch_dispatch(self, torch_dispatch_class, fn, lib=self._lib)

    def register_autocast(self, device_type: str, cast_inputs: dtype) -> None:
        register_autocast(self, device_type, cast_inputs, lib=self._lib)

    def register_vmap(self, func: Function | None = None) -> Any:
        return register_vmap(self, func)

    def register_autograd(
        self, backward: Function, /, *, setup_context: Function | None = None
    ) -> None:
        """Accepted so that PyTorch code runs. Nothing computes gradients, so neither is called."""

    def __repr__(self) -> str:
        return f"<CustomOpDef({self._qualname})>"

    def __reduce__(self) -> Any:
        return find_overload, (self._qualname,)


def custom_op(
    name: str,
    fn: Function | None = None,
    /,
    *,
    mutates_args: str | Iterable[str],
    device_types: DeviceTypes = None,
    schema: str | None = None,
    tags: Sequence[Any] | None = None,
) -> Any:
    """Define "ns::name" from a function, whose annotations give the schema unless `schema` does.

    `mutates_args` names the tensors that it writes to, or is "unknown". Without `fn`, this is a
    decorator.
    """
    mutated = mutates_args if isinstance(mutates_args, str) else tuple(mutates_args)

    def create(function: Function) -> CustomOpDef:
        device_keys(device_types)  # A bad one raises before anything is defined.
        if schema is not None:
            _check_mutations(name + schema, mutated)
        text = schema or infer_schema(function, mutates_args=mutated)
        op = CustomOpDef(name, text, function, tags or ())
        op.register_fake(op._no_fake)
        op.register_kernel(device_types, function)
        return op

    return create if fn is None else create(fn)


def _check_mutations(schema: str, mutated: str | tuple[str, ...]) -> None:
    from .._dispatch.schema import parse_schema

    written = {argument.name for argument in parse_schema(schema).arguments if argument.is_write}
    if mutated != "unknown" and written != set(mutated):
        raise ValueError(f"mutates_args is {mutated!r}, but {schema} writes to {sorted(written)}")
