"""Prints pyinterp/_dispatch/tags.json. Run it with the reference version of PyTorch."""

import json
import textwrap

import torch

# Those that describe what an operator does. The others guide PyTorch's compiler.
TAGS = """core data_dependent_output dynamic_output_shape inplace_view nondeterministic_seeded
pointwise reduction view_copy"""


def tags_of(name: str) -> list[str]:
    packet, _, overload = name.partition(".")
    op = getattr(getattr(torch.ops.aten, packet), overload or "default")
    return [tag.name for tag in op.tags]


if __name__ == "__main__":
    names = sorted(torch._C._dispatch_get_all_op_names())
    tags = {name[6:]: tags_of(name[6:]) for name in names if name.startswith("aten::")}
    rows = [
        f'"{tag}": {json.dumps([name for name in tags if tag in tags[name]])}'
        for tag in TAGS.split()
    ]
    print(
        "{\n" + ",\n".join(textwrap.fill(row, 100, subsequent_indent="  ") for row in rows) + "\n}"
    )
