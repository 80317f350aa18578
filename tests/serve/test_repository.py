import os
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from .server import ADMIN, query, read_reply, serving, signing, tenant_source, write_config


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    directory = tmp_path_factory.mktemp("repository")
    tenants = {
        "steady": signing(-1000),
        "changing": (signing(0), "replicas = 2"),
        "fragile": signing(7),
        "slow": "",
        "later": (signing(9), "autoload = false"),
        "endless": ("while True: pass", "autoload = false", "load_timeout = 0.5"),
    }
    with serving("--config", write_config(directory, tenants)) as server:
        server.directory = directory
        yield server


def states(server, **request):
    return {row["name"]: row["state"] for row in server.post("/v2/repository/index", request).json}


def test_fifty_replacements_under_load_fail_no_request_and_mix_no_results(server):
    done, started, finished = threading.Event(), 0, 0

    def client(tenant, number):
        versions = set()
        for count in range(100_000):
            oldest = finished
            signature, *echo = server.result(tenant, 0, number * 100_000 + count)
            assert echo == [number * 100_000 + count + signature]
            assert signature == -1000 if tenant == "steady" else oldest <= signature <= started
            versions.add(signature)
            if done.is_set():
                break
        return versions

    with ThreadPoolExecutor(4) as pool:
        clients = [pool.submit(client, t, n) for n, t in enumerate(["steady", *["changing"] * 3])]
        try:
            for started in range(1, 51):
                (server.directory / "changing.py").write_text(signing(started))
                assert server.change("load", "changing").status == 200
                finished = started
        finally:
            done.set()
    steady, *changing = (client.result() for client in clients)
    assert steady == {-1000} and len(set().union(*changing)) > 25
    assert server.result("changing", 0, 0) == [50, 50]


@pytest.mark.parametrize("action", ["load", "unload"])
def test_a_request_in_flight_finishes_on_the_version_that_took_it(server, action, tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    file = server.directory / "slow.py"
    file.write_text(tenant_source(f"return base(x) + int(open({str(pipe)!r}).read())"))
    assert server.change("load", "slow").status == 200
    with ThreadPoolExecutor(1) as pool:
        old = pool.submit(server.result, "slow", 0, 0)
        with pipe.open("w") as writer:
            file.write_text(signing(2))
            assert server.change(action, "slow").status == 200
            if action == "load":
                assert server.result("slow", 0, 0) == [2, 2]
            else:
                assert server.infer("slow", 0, 0).status == 404
            writer.write("1")
    assert old.result() == [1, 1]


@pytest.mark.parametrize(
    ("source", "cause"),
    [("def f(:", "SyntaxError"), ("raise SystemExit", "SystemExit"), (None, "no file")],
)
def test_a_replacement_that_fails_leaves_the_old_one_serving(server, source, cause):
    file = server.directory / "fragile.py"
    file.write_text(source) if source else file.unlink()
    reply = server.change("load", "fragile")
    assert reply.status == 400 and cause in reply.json["error"] and b"Traceback" not in reply.body
    assert server.result("fragile", 0, 0) == [7, 7]
    assert states(server)["fragile"] == "READY"


def test_a_file_that_never_finishes_loading_is_stopped(server):
    reply = server.change("load", "endless")
    assert reply.status == 400 and "load_timeout" in reply.json["error"]
    assert states(server)["endless"] == "UNAVAILABLE"


def test_a_configured_tenant_can_be_loaded_and_unloaded(server):
    for _ in range(2):
        assert states(server)["later"] == "UNAVAILABLE" and "later" not in states(
            server, ready=True
        )
        assert server.get("/v2/models/later/ready").status == 400
        assert "not loaded" in server.infer("later", 0, 0).json["error"]
        assert server.change("load", "later").status == 200
        assert server.result("later", 0, 0) == [9, 9] and "later" in states(server, ready=True)
        assert server.change("unload", "later").status == 200


def test_a_tenant_added_to_the_config_shares_the_loaded_model(server):
    config = server.directory / "serve.toml"
    (server.directory / "model.py").write_text("raise AssertionError('read a second time')")
    good = config.read_text() + '[tenants.added]\nmodel = "./model.py"\n'
    config.write_text(good + "replicas = 0")
    assert "tenants.added.replicas" in server.change("load", "added").json["error"]
    assert "steady" in states(server)
    config.write_text(good)
    assert states(server)["added"] == "UNAVAILABLE"
    assert server.change("load", "added").status == 200
    assert server.result("added", -1, 2) == [1, 2]


def test_a_request_cannot_supply_code_or_name_a_file(server):
    (server.directory / "stray.py").write_text(signing(5))
    assert server.change("load", "stray").status == 404
    for parameter in ("config", "file:1/model.py"):
        reply = server.change("load", "steady", {"parameters": {parameter: "stray.py"}})
        assert reply.status == 400 and parameter in reply.json["error"]


@pytest.mark.parametrize(
    "given", [None, "Bearer", "Bearer wrong", "Bearer é", "Basic a-test-token"]
)
def test_changes_need_the_token(server, given):
    for action in ("load", "unload"):
        reply = server.change(action, "steady", headers=given and {"Authorization": given})
        assert (reply.status, reply.headers["WWW-Authenticate"]) == (401, "Bearer")
    assert server.result("steady", 0, 0) == [-1000, -1000]


def test_changes_are_off_without_a_token():
    with serving("--tenant=a", token="") as server:
        for action, headers in [("load", ADMIN), ("unload", {"Authorization": "Bearer "})]:
            reply = server.change(action, "a", headers=headers)
            assert reply.status == 403 and "PYINTERP_ADMIN_TOKEN" in reply.json["error"]


def test_a_model_that_no_loaded_tenant_uses_is_read_again_under_its_name(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    source = f"""def load():
    with open({str(tmp_path / "names")!r}, "a") as names: print(__name__, file=names)
def forward(weights, x): return x + (int(open({str(pipe)!r}).read()) if x.sum() < 0 else %d)"""
    (model := tmp_path / "edited.py").write_text(source % 1)
    with serving(model, "--tenant", "a") as server, ThreadPoolExecutor(1) as pool:
        draining = pool.submit(server.result, "a", -1, 0)
        with server.connect() as admin:
            with pipe.open("w") as writer:
                assert server.change("unload", "a").status == 200
                model.write_text(source % 20)
                admin.request("POST", "/v2/repository/models/a/load", headers=ADMIN)
                assert server.get("/v2/health/live").status == 200  # It has the load by now.
                writer.write("5")
            assert read_reply(admin).status == 200
        assert (draining.result(), server.result("a", 0, 0)) == ([4, 5], [20, 20])
    first, second = (tmp_path / "names").read_text().split()
    assert first == second


def test_a_request_to_upgrade_is_told_so_and_not_that_its_body_is_bad(server):
    upgrade = {"Connection": "Upgrade", "Upgrade": "h2c"}
    reply = server.post("/v2/models/steady/infer", query(0, 0), upgrade)
    assert reply.status == 400 and "Upgrade header" in reply.json["error"]
    assert server.post("/v2/repository/index", None, upgrade).status == 200
