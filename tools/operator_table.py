"""Write docs/reference/operators.md from the registry: `python tools/operator_table.py`."""

from pathlib import Path, PurePath

import pyinterp
from pyinterp import _C

PAGE = Path(__file__).parent.parent / "docs" / "reference" / "operators.md"
# By the folder of csrc/kernels that holds the kernel.
FAMILIES = {
    "pointwise": "Elementwise",
    "reduce": "Reductions and scans",
    "linalg": "Matrix products and the layers made of them",
    "conv": "Convolution, pooling and resizing",
    "norm": "Normalisation",
    "attention": "Attention",
    "quantized": "Quantisation",
    "complex": "Complex numbers and Fourier transforms",
    "shape": "Views, joining, padding and repeating",
    "indexing": "Indexing, sorting and searching",
    "factories": "Factories and random numbers",
    "sampling": "Sampling tokens",
}
INTRODUCTION = """\
# Operators

The base has {operators} operators, with {overloads} overloads. They have ATen's names and schemas:
`print(pyinterp.ops.aten.add.Tensor._schema)` shows one. `python tools/operator_table.py` writes
this page from the registry.

An overload in *italics* is a composite: it only calls other operators, so a mode sees those calls,
and an override of them fires inside it. Names without a namespace are in `aten`.
"""


def render() -> str:
    sections: dict[str, dict[str, list[str]]] = {
        title: {} for title in (*FAMILIES.values(), "Other")
    }
    names = _C.operator_names()
    for name in names:
        packet, _, overload = name.partition(".")
        namespace, short = packet.split("::")
        overload = overload or "default"
        op = getattr(getattr(getattr(pyinterp.ops, namespace), short), overload)
        entry = pyinterp.dispatch_table(op)["CPU"]
        family = FAMILIES.get(PurePath(entry.site).parent.name, "Other")
        text = overload.replace("_", r"\_")
        text = f"*{text}*" if entry.source == "CompositeImplicitAutograd" else text
        sections[family].setdefault(packet.removeprefix("aten::"), []).append(text)

    operators = {name.partition(".")[0] for name in names}
    page = INTRODUCTION.format(operators=len(operators), overloads=len(names))
    for title, rows in sections.items():
        if rows:
            page += f"\n## {title}\n\n| Operator | Overloads |\n| --- | --- |\n"
            page += "".join(f"| `{name}` | {', '.join(row)} |\n" for name, row in rows.items())
    return page


if __name__ == "__main__":
    PAGE.write_text(render())
