"""What would int8 linear layers do to the model's answers?

Both operands are rounded to 8 bits and multiplied as floats, which gives quantisation's error
without its speed. The shared weights are frozen, so the rounding makes temporary copies.
"""

import pyinterp


def round_to_int8(x, dim):
    """Symmetric quantisation, with one scale for each slice along `dim`."""
    scale = x.abs().amax(dim, keepdim=True).clamp(min=1e-12) / 127
    return (x / scale).round() * scale


@pyinterp.override("aten::addmm")
def addmm(base, bias, activations, weight, **scales):
    # One scale for each token, and one for each output channel.
    return base(bias, round_to_int8(activations, 1), round_to_int8(weight, 0), **scales)
