"""A sampler of one's own: it keeps the logits within `n` standard deviations of the largest.

tenant.with_params(n=1.5).generate(prompt, temperature=2)
"""

import pyinterp

pyinterp.current_tenant().declare(pure=True, request_params={"n": 1.0})


@pyinterp.override("pyinterp::sample")
def sample(base, logits):
    # A grammar may have ruled some tokens out already.
    spread = logits[logits.isfinite()].std(correction=0)
    least = logits.max() - pyinterp.current_request().params["n"] * spread
    # `base` applies the request's temperature, top_p and seed to what is left.
    return base(logits.masked_fill(logits < least, float("-inf")))
