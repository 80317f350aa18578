"""Operators' tags, by which modes pick out the pointwise operators, the random ones and so on."""

from __future__ import annotations

_NAMES = """
core cudagraph_unsafe data_dependent_output dynamic_output_shape flexible_layout generated
inplace_view maybe_aliasing_or_mutating needs_contiguous_strides needs_exact_strides
needs_fixed_stride_order nondeterministic_bitwise nondeterministic_seeded pointwise
pt2_compliant_tag reduction view_copy
"""


class Tag:
    """`Tag.pointwise` and so on. A tag changes nothing about how an operator runs."""

    def __init__(self, name: str) -> None:
        self.name = name

    def __repr__(self) -> str:
        return f"Tag.{self.name}"


for _name in _NAMES.split():
    setattr(Tag, _name, Tag(_name))

given: dict[str, list[Tag]] = {}  # to the operators that this interpreter has defined
_of_aten: dict[str, list[Tag]] = {}


def tags_of(name: str) -> list[Tag]:
    if not _of_aten:
        import json

        found: dict[str, list[Tag]] = {}
        with open(__file__.removesuffix(".py") + ".json", "rb") as file:
            for tag, operators in json.load(file).items():
                for operator in operators:
                    found.setdefault(f"aten::{operator}", []).append(getattr(Tag, tag))
        _of_aten.update(found)
    return list(given.get(name) or _of_aten.get(name, []))
