"""NumPy arrays to a server's tenant and back."""

import numpy as np

DATATYPES = {"float32": "FP32", "int64": "INT64"}


def infer(server, tenant, arrays):
    inputs = [
        {
            "name": name,
            "datatype": DATATYPES[a.dtype.name],
            "shape": a.shape,
            "data": a.ravel().tolist(),
        }
        for name, a in arrays.items()
    ]
    reply = server.post(f"/v2/models/{tenant}/infer", {"inputs": inputs})
    assert reply.status == 200, reply.body
    return {out["name"]: np.reshape(out["data"], out["shape"]) for out in reply.json["outputs"]}
