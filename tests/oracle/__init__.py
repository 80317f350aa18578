"""Compare pyinterp with real PyTorch, which runs in the Python that PYINTERP_ORACLE_PYTHON names.

A row is one line of Python source. It runs in both, and its last expression is the result:

    test_add = compare(
        "aten.add.Tensor(f32(2, 3), i64(3), alpha=2)",
        "x = f32(2, 3); aten.add_.Tensor(x[0], 1); x",
        [f"make({dtype}, 4) + 1" for dtype in DTYPES],
        row("f32(2, 3).t() + 1", strides=True),
        row("F.linear(f32(2, 3), f32(4, 3), f32(4))", calls=True),
        raises("f32(2) + f32(3)", match="broadcast"),
    )

`evaluate.Inputs` has the names that a row may use, and `rows.Row` has the options.
"""

from .client import ask
from .rows import DTYPES, FLOATS, INTS, compare, raises, row

__all__ = ["DTYPES", "FLOATS", "INTS", "ask", "compare", "raises", "row"]
