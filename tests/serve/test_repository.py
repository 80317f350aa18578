import json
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


def test_a_tenant_added_to_the_config_can_be_loaded(server):
    config = server.directory / "serve.toml"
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


@pytest.mark.parametrize("changed", ["model.py", "sibling.py", "factor.bin"])
def test_a_load_shares_the_model_until_one_of_its_files_changes(tmp_path, changed):
    files = {
        "model.py": f"""import sibling
def load():
    with open({str(tmp_path / "reads")!r}, "a") as reads: reads.write(".")
    return 1 * sibling.FACTOR * int(open({str(tmp_path / "factor.bin")!r}).read())
def forward(factor, x): return x * factor""",
        "sibling.py": "FACTOR = 1 * 1",
        "factor.bin": "1 ",
    }
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    with serving(tmp_path / "model.py", "--tenant=a", "--tenant=b") as server:
        assert server.change("load", "a").status == 200
        assert (tmp_path / "reads").read_text() == "."
        (tmp_path / changed).write_text(files[changed].replace("1 ", "20 "))
        assert server.change("load", "a").status == 200
        assert [server.result(name, 1, 2) for name in "ab"] == [[20, 40], [1, 2]]
        assert server.change("load", "b").status == 200 and server.result("b", 1, 2) == [20, 40]
        assert (tmp_path / "reads").read_text() == ".."


@pytest.mark.parametrize("chunked", [False, True])
def test_an_offer_to_upgrade_is_declined_and_the_request_is_answered(server, chunked):
    offer = {"Connection": "Upgrade, HTTP2-Settings", "Upgrade": "h2c", "HTTP2-Settings": "AA"}
    body = json.dumps(query(0, 1)).encode()
    with server.connect() as connection:
        for _ in range(2):
            connection.request(
                "POST", "/v2/models/steady/infer", [body] if chunked else body, offer
            )
            assert read_reply(connection).json["outputs"][0]["data"] == [-1000, -999]
        connection.request("GET", "/health", headers=offer)
        assert read_reply(connection).status == 200
