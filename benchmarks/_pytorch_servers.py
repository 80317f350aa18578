"""The peer for serve.py: one PyTorch process per tenant, behind our HTTP stack and codec.

Usage: python -m benchmarks._pytorch_servers spawn|fork TENANTS. It prints `pid port` per tenant.
"""

import functools
import gc
import multiprocessing
import os
import signal
import socket
import sys
from collections.abc import Callable
from typing import Any

from benchmarks import _minilm


def serve(index: int, listener: socket.socket, forward: Callable[..., Any] | None) -> None:
    import numpy as np
    import torch
    from starlette.applications import Starlette
    from starlette.requests import Request
    from starlette.responses import Response
    from starlette.routing import Route

    import pyinterp
    from pyinterp.serve import _config, _server, _v2_bodies

    config = _config.Config({})
    model = forward or _minilm.on_pytorch()
    if index % 2:  # A process of its own needs no dispatcher for this, so the override is free.
        functional = torch.nn.functional
        functional.gelu = functools.partial(functional.gelu, approximate="tanh")

    # The model runs on the event loop, which is the fastest that a one-tenant process can do.
    async def infer(request: Request) -> Response:
        length = request.headers.get(_v2_bodies.JSON_LENGTH_HEADER)
        query = _v2_bodies.decode_request(await request.body(), length, {}, config.max_json_bytes)
        output = model(**{k: torch.from_numpy(np.from_dlpack(v)) for k, v in query.inputs.items()})
        outputs = {"embeddings": pyinterp.from_dlpack(output.numpy())}
        response = _v2_bodies.InferResponse(f"t{index}", query, outputs)
        text = b"".join(response.json_pieces())
        headers = {_v2_bodies.JSON_LENGTH_HEADER: str(len(text))}
        return Response(b"".join([text, *response.binary_pieces()]), headers=headers)

    app = Starlette(routes=[Route("/v2/models/{name}/infer", infer, methods=["POST"])])
    _server.http_server(app, config).run([listener])


def main(method: str, tenants: int) -> None:
    from pyinterp.serve._server import listen

    forward = None
    if method == "fork":
        import torch

        forward = _minilm.on_pytorch()
        # What the first call sets up is then shared too.
        forward(**{name: torch.from_numpy(array) for name, array in _minilm.inputs(16).items()})
        gc.freeze()
    context: Any = multiprocessing.get_context(method)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))  # Exiting ends the daemon children.
    for index in range(tenants):
        listener = listen("127.0.0.1", 0)
        child = context.Process(target=serve, args=(index, listener, forward), daemon=True)
        child.start()
        os.write(1, f"{child.pid} {listener.getsockname()[1]}\n".encode())
    signal.pause()


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
