"""What does the cheaper form of gelu do to the model's answers?"""

import pyinterp


@pyinterp.override("aten::gelu")
def gelu(base, x, *, approximate="none"):
    return base(x, approximate="tanh")
