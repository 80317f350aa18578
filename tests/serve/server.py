"""A real `pyinterp serve` process on loopback, and a small model whose tenants sign their work."""

import contextlib
import http.client
import json
import os
import subprocess
import sys
import tempfile
import time
from types import SimpleNamespace

from prometheus_client.parser import text_string_to_metric_families

TOKEN = "a-test-token"
ADMIN = {"Authorization": f"Bearer {TOKEN}"}
MODEL = """
import pyinterp
INPUTS = {"x": (pyinterp.float32, ["rows", 2])}
OUTPUTS = {"y": (pyinterp.float32, ["rows", 2])}

def load():
    return pyinterp.ones(2)

def forward(weights, x):
    return (x * weights).abs()
"""


def tenant_source(*body):
    """A tenant whose `abs(base, x)` runs these lines."""
    head = "import os, time, pyinterp\n@pyinterp.override('aten::abs')\ndef abs(base, x):"
    return "\n    ".join([head, *body]) + "\n"


def signing(signature):
    return tenant_source(f"return base(x) + {signature}")


def write_config(directory, tenants, top=""):
    """`tenants` maps each name to its source, or to that and its settings in TOML."""
    (directory / "model.py").write_text(MODEL)
    lines = [top]
    for name, value in tenants.items():
        source, *settings = [value] if isinstance(value, str) else value
        (directory / f"{name}.py").write_text(source)
        lines += [f'[tenants."{name}"]', 'model = "model.py"', f'file = "{name}.py"', *settings]
    (directory / "serve.toml").write_text("\n".join(lines) + "\n")
    return directory / "serve.toml"


def query(*values):
    return {"inputs": [{"name": "x", "datatype": "FP32", "shape": [1, 2], "data": values}]}


def wait_until(condition, seconds=60):
    """For state that changes in the background, with no other way to wait for it."""
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "the expected state never came"
        time.sleep(0.01)


def hold(gate):
    """Open a FIFO for writing once a tenant reads it. `open` would wait for ever if none came."""
    opened = []

    def has_reader():
        with contextlib.suppress(OSError):
            opened.append(os.open(gate, os.O_WRONLY | os.O_NONBLOCK))
        return opened

    wait_until(has_reader)
    return open(opened[0], "w")


class Client:
    def __init__(self, port):
        self.port = port
        self.address = f"127.0.0.1:{port}"

    def connect(self):
        return contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=60))

    def request(self, method, path, body=None, headers=None):
        with self.connect() as connection:
            body = json.dumps(body) if isinstance(body, dict) else body
            connection.request(method, path, body, headers or {})
            return read_reply(connection)

    def get(self, path, headers=None):
        return self.request("GET", path, headers=headers)

    def post(self, path, body=None, headers=None):
        return self.request("POST", path, body, headers)

    def infer(self, tenant, *values):
        return self.post(f"/v2/models/{tenant}/infer", query(*values))

    def result(self, tenant, *values):
        reply = self.infer(tenant, *values)
        assert reply.status == 200, reply.body
        return reply.json["outputs"][0]["data"]

    def change(self, action, tenant, body=None, headers=ADMIN):
        return self.post(f"/v2/repository/models/{tenant}/{action}", body, headers)

    def openai(self):
        """The real client, aimed at this server whatever the environment says."""
        import openai

        direct = openai.DefaultHttpxClient(trust_env=False, timeout=60)
        url = f"http://{self.address}/v1"
        return openai.OpenAI(base_url=url, api_key="unused", max_retries=0, http_client=direct)

    def metric(self, name, **labels):
        families = text_string_to_metric_families(self.get("/metrics").body.decode())
        samples = (sample for family in families for sample in family.samples)
        return sum(
            sample.value
            for sample in samples
            if sample.name == f"pyinterp_{name}" and labels.items() <= sample.labels.items()
        )


def read_reply(connection):
    response = connection.getresponse()
    body = response.read()
    document = json.loads(body) if response.headers["Content-Type"] == "application/json" else None
    return SimpleNamespace(
        status=response.status, headers=response.headers, body=body, json=document
    )


@contextlib.contextmanager
def serving(*arguments, token=TOKEN, keys="", program=(sys.executable, "-m", "pyinterp")):
    """Yields a Client, with the server's `process` and `log()`. SIGTERM must end it cleanly."""
    command = [*program, "serve", "--port=0", *map(str, arguments)]
    environment = os.environ | {"PYINTERP_ADMIN_TOKEN": token, "PYINTERP_API_KEYS": keys}
    with (
        tempfile.TemporaryFile("a+") as log,
        subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log, env=environment) as process,
    ):

        def read_log():
            return os.pread(log.fileno(), 2**24, 0).decode()

        try:
            banner = process.stdout.readline().decode()
            assert " on http://127.0.0.1:" in banner, read_log()
            client = Client(int(banner.rpartition(":")[2]))
            client.process, client.log = process, read_log
            yield client
            process.terminate()
            assert process.wait(60) == 0, read_log()
        finally:
            process.kill()
