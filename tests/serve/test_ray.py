"""Two replicas on a local Ray. `make test-ray` installs Ray and runs this.

Ray's defaults probe outside addresses, so it runs only in a network namespace with nothing but
loopback. A PID namespace ends all of its processes with the test.
"""

import os
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from text.folders import causal_folder

from .server import Client, signing, tenant_source, wait_until, write_config

PID_IN_LOG = """
import os, pyinterp
@pyinterp.after("aten::embedding")
def note(*_):
    with open({log!r}, "a") as log: print(os.getpid(), file=log)
"""
UNSHARE = "unshare --map-root-user --net --pid --fork --kill-child --mount-proc".split()


@pytest.mark.skipif("PYINTERP_TEST_RAY" not in os.environ, reason="`make test-ray` runs this")
def test_two_ray_replicas_each_keep_their_tenants_apart(tmp_path):
    tenants = {
        "plain": "",
        "signed": signing("os.getpid()"),
        "hopeless": (tenant_source("time.sleep(3600)"), "timeout = 0.2"),
    }
    causal_folder(tmp_path / "text", script=b">hello")
    top = '[tenants.text]\nmodel = "text"\ngenerate_timeout = 40'
    config = write_config(tmp_path, tenants, top)
    for number in range(4):
        (tmp_path / "folder" / f"org/t{number}").mkdir(parents=True)
        (tmp_path / "folder" / f"org/t{number}" / "t.py").write_text(
            PID_IN_LOG.format(log=str(tmp_path / f"t{number}.log"))
        )
    folder = '[defaults]\nmodel = "text"\n[folder]\npath = "folder"\nfile = "t.py"\n'
    (tmp_path / "folder.toml").write_text(folder)
    script = f"from {__name__} import check_inside; check_inside({str(config)!r})"
    # Ray keeps sockets under RAY_TMPDIR, whose path must therefore be short.
    with tempfile.TemporaryDirectory() as scratch:
        environment = os.environ | {"RAY_USAGE_STATS_ENABLED": "0", "RAY_TMPDIR": scratch}
        command = [*UNSHARE, sys.executable, "-c", script]
        subprocess.run(
            command, cwd=Path(__file__).parents[1], env=environment, check=True, timeout=600
        )


def check_inside(config):
    routes = Path("/proc/net/route").read_text().splitlines()[1:]
    assert [name for _, name in socket.if_nameindex()] == ["lo"] and not routes
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)

    import ray
    from ray import serve

    from pyinterp.serve.ray import build

    ray.init(
        "local",
        num_cpus=2,
        include_dashboard=False,
        object_store_memory=100 * 2**20,
        _node_ip_address="127.0.0.1",
    )
    serve.run(build({"config": config, "replicas": "2"}))
    client, pids = Client(8000), set()

    def both_have_answered():
        assert client.result("plain", -1, 2) == [1, 2]
        pid, other = client.result("signed", 0, 2)
        assert pid > 0 and other == pid + 2
        pids.add(pid)
        return len(pids) == 2

    wait_until(both_have_answered)
    assert "no tenant" in client.infer("absent", 0, 0).json["error"]
    refusal = client.change("load", "plain")
    assert refusal.status == 403 and "Ray" in refusal.json["error"]
    assert ray.available_resources().get("CPU", 0) == 0
    with client.openai() as api:
        chunks = api.completions.create(model="text", prompt=">", stream=True)
        assert "".join(chunk.choices[0].text for chunk in chunks) == "hello"

    def a_replica_was_replaced():
        client.infer("hopeless", 0, 0)
        reply = client.infer("signed", 0, 0)
        return reply.status == 200 and reply.json["outputs"][0]["data"][0] not in pids

    wait_until(a_replica_was_replaced, seconds=300)
    serve.delete("default")
    directory = Path(config).parent
    serve.run(build({"config": directory / "folder.toml", "replicas": "2"}))
    check_multiplexing(client, directory)
    serve.shutdown()
    ray.shutdown()


def check_multiplexing(client, directory):
    """A tenant's requests stay on one replica, once Ray has heard that it is loaded there."""

    def each_stays_on_one_replica():
        for log in directory.glob("t?.log"):
            log.unlink()
        for number in [0, 1, 2, 3] * 6:
            chunks = api.completions.create(model=f"org/t{number}", prompt=">", stream=True)
            assert "".join(chunk.choices[0].text for chunk in chunks) == "hello"
        return [len(set(log.read_text().split())) for log in directory.glob("t?.log")] == [1] * 4

    with client.openai() as api:
        for number in range(4):
            name = f"org/t{number}"
            assert api.models.retrieve(name).id == name
        wait_until(each_stays_on_one_replica)
    assert client.infer("absent", 0, 0).status == 404
    assert client.get("/health", {"Host": "page.example"}).status == 403
