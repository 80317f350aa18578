"""Custom operators that write to their arguments, as run_decompositions() leaves them.

The node auto_functionalized_v2 lists the tensors that are written in `_all_bases`. For a written
argument `x` it has `_x_base_index`, and more keywords if `x` is a view of that base. It gives the
operator's results and then the new value of each base, and must leave the bases as they were.
"""

from typing import Any

from .scope import Scope
from .symbolic import example


def call_on_copies(
    scope: Scope, operator: str, given: dict[str, Any], base_names: list[str], results: list[Any]
) -> None:
    kwargs = dict(given)
    bases = zip(kwargs.pop("_all_bases"), base_names, strict=True)
    copies = [scope.compute("aten::clone", scope.as_exported(base, name)) for base, name in bases]

    def written(prefix: str) -> bytes | None:
        index: int | None = kwargs.pop(f"{prefix}_base_index")
        if index is None:
            return None
        kwargs.pop(f"{prefix}_alias", None)
        if f"{prefix}_slice_dim" in kwargs:
            where = [kwargs.pop(f"{prefix}_slice_{part}") for part in ("dim", "start", "end")]
            return scope.compute("aten::slice.Tensor", copies[index], *where)
        if f"{prefix}_size" in kwargs:
            if example(scope.graph["tensor_values"][base_names[index]]["storage_offset"]) != 0:
                raise NotImplementedError(
                    f"{operator} writes to a view of a tensor that does not start its storage; "
                    "save the program without run_decompositions()"
                )
            parts = ("size", "stride", "storage_offset")
            layout = [kwargs.pop(f"{prefix}_{part}") for part in parts]
            return scope.compute("aten::as_strided", copies[index], *layout)
        return copies[index]

    # Lists go first, since the keywords of their items end as those of single tensors do.
    for prefix in _prefixes(kwargs, "_length"):
        length = kwargs.pop(f"{prefix}_length")
        items = None if length is None else [written(f"{prefix}_{i}") for i in range(length)]
        kwargs[prefix[1:]] = items
    for prefix in _prefixes(kwargs, "_base_index"):
        kwargs[prefix[1:]] = written(prefix)

    returned = len(results) - len(copies)
    scope.call(operator, [], kwargs, results[:returned])
    scope.values.update(zip(results[returned:], copies, strict=True))


def _prefixes(kwargs: dict[str, Any], ending: str) -> list[str]:
    return [key.removesuffix(ending) for key in kwargs if key[0] == "_" and key.endswith(ending)]
