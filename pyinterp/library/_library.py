"""A group of registrations that end together."""

from __future__ import annotations

from _weakref import ref

from .. import _C
from .._dispatch.keys import DispatchKey, is_absent
from .._dispatch.registration import (
    KEYS,
    OPERATOR,
    PythonKernel,
    caller_site,
    registrations,
    warn_at_caller,
)
from .._ops import ops

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import Any

    from .._dispatch.registration import Function
    from .._dispatch.tags import Tag

_KINDS = ("DEF", "IMPL", "FRAGMENT")
_ALIAS_ANALYSES = ("", "FROM_SCHEMA", "CONSERVATIVE", "PURE_FUNCTION")
_BUILT_IN = ("aten", "prims")

_definers: dict[str, ref[Library]] = {}


def _key_name(key: DispatchKey | str) -> str:
    if key == "CompositeExplicitAutogradNonFunctional":  # The same, but for lazy tensors.
        return "CompositeExplicitAutograd"
    return str(key) if key == "" or is_absent(key) else DispatchKey(key).name


class Library(_C.Undoable):
    """Defines operators (DEF, FRAGMENT) and gives them kernels (IMPL too) in one namespace.

    Its registrations end with `_destroy()`, a `with` block, its collection, or its interpreter.
    With `scope="process"`, allowed in the main interpreter only, they become part of the base, and
    its kernels run in the main interpreter for every caller.
    """

    def __init__(
        self,
        ns: str,
        kind: str,
        dispatch_key: DispatchKey | str = "",
        *,
        scope: str = "interpreter",
    ) -> None:
        if kind not in _KINDS:
            raise ValueError(f"unsupported kind {kind!r}; it must be DEF, IMPL or FRAGMENT")
        if scope not in ("interpreter", "process"):
            raise ValueError(f'scope must be "interpreter" or "process", not {scope!r}')
        if not isinstance(ns, str) or not (ns.isidentifier() and ns.isascii()):
            raise ValueError(f"a namespace must be an identifier, not {ns!r}")
        if ns == "prim" and kind != "IMPL":
            raise ValueError("prim is a reserved namespace")
        if scope == "process" and not _C.is_main:
            raise RuntimeError(
                f'scope="process" is for the main interpreter, not "{_C.interpreter_name()}"'
            )
        self.ns, self.kind = ns, kind
        self.dispatch_key = _key_name(dispatch_key or "")
        self._hosted = scope == "process"
        self._site = "{}:{}".format(*caller_site())
        self._epitaph = (
            f"the Library made at {self._site} was garbage collected, which removed its "
            "registrations; keep a reference to it"
        )
        if kind == "DEF":
            try:
                self._claim_namespace()
            except BaseException:
                self._destroy()
                raise

    def _claim_namespace(self) -> None:
        claim, ns = ref(self), self.ns
        if ns in _BUILT_IN:
            self._refuse_namespace("already")
        owner = _definers.setdefault(ns, claim)()
        if owner is None or owner._undone:
            _definers[ns] = claim
        elif owner is not self:
            self._refuse_namespace(f"at {owner._site}")
        self._on_undo((_definers.pop, ns, None))

    def _refuse_namespace(self, where: str) -> None:
        raise RuntimeError(
            f"only a single DEF library can register the namespace {self.ns}, and there is one "
            f"{where}; use a FRAGMENT to add to it"
        )

    def define(
        self, schema: str, alias_analysis: str = "", *, tags: Tag | Sequence[Tag] = ()
    ) -> str:
        """Define an operator, and return its name without the overload."""
        self._check_alive()
        if not isinstance(schema, str):
            raise TypeError(f"a schema is a str, not {type(schema).__name__}")
        if alias_analysis not in _ALIAS_ANALYSES:
            raise RuntimeError(f"invalid alias_analysis {alias_analysis!r}")
        if self.kind == "IMPL" or self.ns == "_":
            raise RuntimeError(f"cannot define an operator in {self}; use DEF or FRAGMENT")
        self._on_undo(_C.define(self._hosted, *caller_site(), self.ns, schema))
        name = schema.partition("(")[0].strip()
        if tags:
            self._keep_tags(_C.qualify(self.ns, name), tags)
        return name.partition(".")[0]

    def _keep_tags(self, name: str, tags: Tag | Sequence[Tag]) -> None:
        from .._dispatch.tags import Tag, given

        self._on_undo((given.pop, name, None))
        given[name] = [tags] if isinstance(tags, Tag) else list(tags)

    def impl(
        self,
        op_name: str | _C.OpOverload | Function,
        fn: Function,
        dispatch_key: DispatchKey | str = "",
        *,
        with_keyset: bool = False,
        allow_override: bool | None = None,
    ) -> None:
        """Register `fn` for an operator, which need not be defined yet.

        Covering a kernel on the same key warns by default. `allow_override=True` is silent, and
        `allow_override=False` raises.
        """
        name = self._qualify(op_name)
        key = self._choose_key(dispatch_key) or "CompositeImplicitAutograd"
        if is_absent(key):
            self._skip(name, key)
            return
        if self.kind == "IMPL":
            self._check_overload(name)
        silent = allow_override or (allow_override is None and key.startswith("Override"))
        if not silent and callable(fn) and (covered := _C.covered_kernel(self._hosted, name, key)):
            file, line = caller_site()
            message = f"{name}: the {key} kernel at {file}:{line} overrides the one at {covered}"
            if allow_override is False:
                raise RuntimeError(f"{message}, and allow_override is False")
            warn_at_caller(f"{message}; pass allow_override=True if you mean to")
        self._add(name, key, fn, KEYS if with_keyset else 0)

    def _skip(self, name: str, key: str) -> None:
        """Make sure that a kernel for a device that we lack is not dropped in silence."""
        file, line = caller_site()
        skipped = f"the {key} kernel at {file}:{line} was skipped, since pyinterp has no {key} key"
        if name.partition("::")[0] not in _BUILT_IN:
            _C.explain_missing_kernel(self._hosted, name, skipped)
        elif not any(each.op == name for each in registrations()):
            # The built-in kernel will run, so no later error would tell.
            warn_at_caller(f"{name}: {skipped}; register one for CPU")

    @staticmethod
    def _check_overload(name: str) -> None:
        """Warn of `impl("add", ...)`, whose author means an overload such as "add.Tensor"."""
        ns, _, short = name.partition("::")
        packet = getattr(getattr(ops, ns), short, None) if ns in _BUILT_IN else None
        if isinstance(packet, _C.OpOverloadPacket) and "default" not in packet.overloads():
            choices = ", ".join(f"{short}.{overload}" for overload in packet.overloads())
            warn_at_caller(
                f"{name} has no default overload, so this never runs; name one of {choices}"
            )

    def fallback(
        self, fn: Function, dispatch_key: DispatchKey | str = "", *, with_keyset: bool = False
    ) -> None:
        """Register `fn(op, *args, **kwargs)` for every operator that has no kernel on the key."""
        self._check_alive()
        if self.ns != "_":
            raise RuntimeError(f'a fallback needs a library on the namespace "_", not {self.ns}')
        if not (key := self._choose_key(dispatch_key)):
            raise RuntimeError("a fallback needs a dispatch key")
        if not is_absent(key):
            self._add(None, key, fn, OPERATOR | (KEYS if with_keyset else 0))

    def _add(self, name: str | None, key: str, fn: Function, prefix: int) -> None:
        kernel = PythonKernel(name, key, fn, prefix, hosted=self._hosted)
        self._on_undo(kernel)
        kernel._start()

    def _add_dispatch_rule(self, name: str, owner: type, rule: Function) -> None:
        self._check_alive()
        if self._hosted:
            raise RuntimeError("a rule for a Python class cannot be hosted for other interpreters")
        token = object()
        self._on_undo((_C.dispatch_rules.pop, token, None))
        _C.dispatch_rules[token] = name, owner, rule

    def _qualify(self, op: object) -> str:
        self._check_alive()
        op = getattr(op, "_opoverload", op)
        if not isinstance(op, str | _C.OpOverload):
            raise RuntimeError(f"impl needs a name or an OpOverload, got {type(op).__name__}")
        return _C.qualify(self.ns, op if isinstance(op, str) else op.name())

    def _choose_key(self, given: DispatchKey | str) -> str:
        key = _key_name(given) if given else self.dispatch_key
        if self.dispatch_key and key != self.dispatch_key:
            raise RuntimeError(f"the key {key} is inconsistent with that of {self}")
        return key

    def _check_alive(self) -> None:
        if self._undone:
            raise RuntimeError(f"the Library made at {self._site} was destroyed")

    _destroy = _C.Undoable._undo

    def __repr__(self) -> str:
        return f"Library(kind={self.kind}, ns={self.ns}, dispatch_key={self.dispatch_key})"

    def __reduce__(self) -> Any:
        raise TypeError(f"{self} belongs to its interpreter, and cannot be pickled or sent")
