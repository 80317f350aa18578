"""A tenant that pushes one layer of a Llama-style model away from some texts and toward others.

Its params are `layer`, and the token ids of the texts, `toward` and `away`. Each request chooses
its `strength`.
"""

import pyinterp

tenant = pyinterp.current_tenant()
tenant.declare(pure=True, request_params={"strength": 0.0})
layer = f"*.layers.{tenant.params['layer']}"


def mean_state(texts):
    """What the layer holds at the last token of a text, on average. It runs the shared model."""
    states = []

    def watch(base, hidden):
        states.append(hidden[0, -1].clone())
        return base(hidden)

    with pyinterp.override_module(f"{layer}.post_attention_layernorm", watch):
        for ids in texts:
            tenant.model.program.instantiate()(pyinterp.tensor([ids]), pyinterp.arange(len(ids)))
    return pyinterp.stack(states).mean(0)


direction = mean_state(tenant.params["toward"]) - mean_state(tenant.params["away"])


# This matmul's result is added to the layer's state, so adding to it moves that state.
@pyinterp.after("aten::linear", where=f"{layer}.mlp.down_proj")
def steer(result, *_):
    return result.add(direction, alpha=pyinterp.current_request().params["strength"])
