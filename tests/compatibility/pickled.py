"""The objects in 0.1.0/objects.pickle. Run under a release, this file writes such a pickle."""

import pickle
import sys

import pyinterp

DTYPES = "bool uint8 int8 int16 int32 int64 float16 bfloat16 float32 float64".split()


def objects():
    x, aten = pyinterp.arange(6.0).view(2, 3), pyinterp.ops.aten
    return {
        **{f"{name} tensor": x.to(getattr(pyinterp, name)) for name in DTYPES},
        "transposed": x.t(),
        "slice": x[1, ::2],
        "scalar": pyinterp.tensor(2.5),
        "empty": pyinterp.zeros(0, 4),
        "frozen": x.clone().freeze(),
        "meta": x.to("meta"),
        "size": tuple(x.shape),
        "dtypes": [getattr(pyinterp, name) for name in DTYPES],
        "constants": [pyinterp.device("cpu"), pyinterp.strided, pyinterp.channels_last],
        "operators": [aten.add.Tensor, aten.gelu.default, aten.add, aten],
        "functions": [pyinterp.cat, pyinterp.nn.functional.gelu],
        "key": pyinterp.DispatchKey.CPU,
        "named result": x.max(1),
    }


if __name__ == "__main__":
    by_protocol = {protocol: pickle.dumps(objects(), protocol) for protocol in (2, 5)}
    with open(sys.argv[1], "wb") as file:
        pickle.dump(by_protocol, file)
