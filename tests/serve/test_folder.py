"""A folder whose subfolders are tenants."""

import os
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pyinterp.serve._config import FolderConfig, TenantConfig, names_in, tenant_in

from .server import MODEL, hold, serving, signing, tenant_source, wait_until

CONFIG = """
[defaults]
model = "model.py"
{defaults}
[folder]
path = "tenants"
file = "tenant.py"
{folder}
"""


def add(directory, name, source):
    (directory / "tenants" / name).mkdir(parents=True, exist_ok=True)
    (directory / "tenants" / name / "tenant.py").write_text(source)


def serving_folder(directory, folder="", defaults=""):
    (directory / "tenants").mkdir(exist_ok=True)
    (directory / "model.py").write_text(MODEL)
    (directory / "serve.toml").write_text(CONFIG.format(folder=folder, defaults=defaults))
    return serving("--config", directory / "serve.toml")


def loaded(server):
    return {row["name"] for row in server.post("/v2/repository/index", {"ready": True}).json}


def test_tenants_are_found_on_request_and_the_longest_idle_makes_room(tmp_path):
    with serving_folder(tmp_path, "max_loaded = 2") as server:
        assert server.infer("a", 0, 0).status == 404
        for signature, name in enumerate(["a", "acme/b:v2", "c"]):
            add(tmp_path, name, signing(signature))
        assert len(server.post("/v2/repository/index").json) == 3 and not loaded(server)
        assert server.get("/v2/models/c/ready").status == 200
        results = [server.result(name, 0, 0)[0] for name in ("a", "acme/b:v2", "a", "c")]
        assert results == [0, 1, 0, 2] and loaded(server) == {"a", "c"}
        assert b"acme" not in server.get("/metrics").body and server.metric("evictions_total") == 1
        add(tmp_path, "c", signing(7))
        assert server.result("c", 0, 0) == [2, 2]
        assert server.change("load", "c").status == 200 and server.result("c", 0, 0) == [7, 7]
        assert server.change("unload", "c").status == 200
        assert server.result("acme/b:v2", 0, 0) == [1, 1] and loaded(server) == {"a", "acme/b:v2"}


def test_many_clients_of_more_tenants_than_fit_each_get_their_own_answer(tmp_path):
    for number in range(5):
        add(tmp_path, f"t{number}", signing(number))
    with serving_folder(tmp_path, "max_loaded = 2") as server, ThreadPoolExecutor(6) as pool:

        def ask(index):
            assert server.result(f"t{index % 5}", 0, index) == [index % 5, index + index % 5]
            assert server.metric("loaded_tenants") <= 2

        list(pool.map(ask, range(30)))


def test_a_broken_tenant_fails_alone_and_works_once_it_is_mended(tmp_path):
    add(tmp_path, "good", signing(1))
    add(tmp_path, "bad", "raise ValueError('a secret')")
    (tmp_path / "tenants" / "adapter").mkdir()
    (tmp_path / "tenants" / "adapter" / "adapter_config.json").write_text("{")
    with serving_folder(tmp_path, "max_loaded = 2") as server:
        assert server.result("good", 0, 0) == [1, 1]
        for name in "bad", "adapter", "bad":
            reply = server.infer(name, 0, 0)
            assert reply.status == 500
            assert reply.json["error"] == f"tenant {name!r} failed to load; see the server's log"
        assert "a secret" in server.log() and loaded(server) == {"good"}
        add(tmp_path, "bad", signing(2))
        assert server.result("bad", 0, 0) == [2, 2]


def test_a_busy_tenant_is_not_evicted_and_an_idle_one_is(tmp_path):
    os.mkfifo(gate := tmp_path / "gate")
    add(tmp_path, "busy", tenant_source(f"return base(x) + int(open({str(gate)!r}).read())"))
    add(tmp_path, "other", signing(2))
    limits = "max_loaded = 1\nidle_timeout = 0.1"
    with serving_folder(tmp_path, limits) as server, ThreadPoolExecutor(2) as pool:
        first = pool.submit(server.result, "busy", 0, 0)
        with hold(gate) as writer:
            second = pool.submit(server.result, "other", 0, 0)
            with pytest.raises(TimeoutError):
                second.result(0.3)
            assert loaded(server) == {"busy"}
            writer.write("1")
        assert (first.result(), second.result()) == ([1, 1], [2, 2])
        wait_until(lambda: not loaded(server))


def test_no_name_reaches_outside_the_folder(tmp_path):
    add(tmp_path, "a", signing(1))
    add(tmp_path, "../outside", signing(2))
    (tmp_path / "tenants" / "link").symlink_to("../outside")
    (tmp_path / "tenants" / "alias").symlink_to("a")
    with serving_folder(tmp_path) as server:
        for name in "../outside", "a/../../outside", str(tmp_path / "outside"), "link", "a\0":
            assert server.infer(quote(name, safe=""), 0, 0).status in (400, 404)
            assert server.post("/v1/completions", {"model": name, "prompt": "a"}).status == 404
        assert server.result("alias", 0, 0) == [1, 1]
        assert [row["name"] for row in server.post("/v2/repository/index").json] == ["a", "alias"]


def test_any_name_that_is_found_lies_inside(tmp_path):
    for name in "a", "a/a", "../a":
        add(tmp_path, name, "")
    (tmp_path / "tenants" / "up").symlink_to("..")
    folder = FolderConfig(tmp_path / "tenants", TenantConfig("d", tmp_path), "tenant.py")

    @settings(derandomize=True, max_examples=300, deadline=None)
    @given(
        st.lists(
            st.sampled_from(["a", "up", "..", ".", "", "tenants", "é" * 128, "\ud800"]), max_size=4
        )
    )
    def check(parts):
        tenant = tenant_in(folder, "/".join(parts))
        assert tenant is None or tenant.file.resolve().is_relative_to(folder.path)

    check()
    assert names_in(folder) == ["a", "a/a"] and tenant_in(folder, "a/a")


def test_no_code_in_the_folder_runs_unless_the_config_names_its_file(tmp_path):
    add(tmp_path, "a", "")
    (tmp_path / "tenants" / "a" / "adapter_config.json").touch()
    tenant = tenant_in(FolderConfig(tmp_path / "tenants", TenantConfig("d", tmp_path)), "a")
    assert (tenant.adapter, tenant.file) == (tmp_path / "tenants" / "a", None)
