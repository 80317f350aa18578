"""A linear probe on one layer, which gives the caller its scores and stops a generation at a limit.

Its params are `where`, a linear layer of the model, and `direction`, the probe's weights.

    pieces = tenant.with_params(limit=0.9).generate(prompt)
    print("".join(piece.text for piece in pieces), pieces.outputs["probe"])
"""

import pyinterp

tenant = pyinterp.current_tenant()
tenant.declare(pure=True, request_params={"limit": 1.0})
direction = pyinterp.as_tensor(tenant.params["direction"])


@pyinterp.after("aten::linear", where=tenant.params["where"])
def probe(result, *_):
    request = pyinterp.current_request()
    if request.positions.stop < request.prompt_tokens:
        return  # More of the prompt follows, so this step makes no token.
    score = (result[0, -1] @ direction).sigmoid().item()
    request.emit("probe", score)
    if score > request.params["limit"]:
        request.stop()
