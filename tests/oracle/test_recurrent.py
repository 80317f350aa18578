"""Recurrent layers, with 3 input features, 4 hidden ones, and a batch of 2."""

from . import compare, raises

GATES = {"lstm": 4, "gru": 3, "rnn_tanh": 1, "rnn_relu": 1}


def weights(kind, inputs=3, biases=True):
    rows = 4 * GATES[kind]
    return f"f32({rows}, {inputs}), f32({rows}, 4), " + f"f32({rows}), " * 2 * biases


def state(kind, *shape):
    return f"[f32{shape}, f32{shape}]" if kind == "lstm" else f"f32{shape}"


test_layers = compare(
    [
        f"aten.{kind}.input(f32(5, 2, 3), {state(kind, 1, 2, 4)}, [{weights(kind, biases=False)}], "
        "False, 1, 0.0, False, False, False)"
        for kind in GATES
    ],
    [
        f"aten.{kind}.input(f32(2, 3, 3), {state(kind, 4, 2, 4)}, "
        f"[{weights(kind) * 2 + weights(kind, 8) * 2}], True, 2, 0.5, False, True, True)"
        for kind in GATES
    ],
    "aten.lstm.input(f32(5, 2, 3), [f32(1, 2, 2), f32(1, 2, 4)], "
    "[f32(16, 3), f32(16, 2), f32(2, 4)], False, 1, 0.0, False, False, False)",
    [f"aten.{k}_cell(f32(2, 3), {state(k, 2, 4)}, {weights(k)})" for k in GATES],
    tol=1e-4,
)

ONE_LAYER = "True, 1, 0.0, False, False, False"

test_errors = compare(
    raises(f"aten.gru.input(f32(0, 2, 3), f32(1, 2, 4), [{weights('gru')}], {ONE_LAYER})", "step"),
    raises(f"aten.gru.input(f32(5, 2, 3), f32(1, 3, 4), [{weights('gru')}], {ONE_LAYER})", "state"),
    raises(f"aten.gru.input(f32(5, 2, 3), f32(1, 2, 4), [f32(12, 3)], {ONE_LAYER})", "parameters"),
    raises(f"aten.lstm_cell(f32(2, 3), [f32(2, 4)], {weights('lstm')})", "2 tensors"),
    raises("aten.gru_cell(f32(2, 3), f32(2, 4), f32(2, 3), f32(2, 4))", "3 gates"),
)
