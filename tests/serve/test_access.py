"""Who gets in. Every request goes to loopback; only headers and configs name other places."""

import pytest
from starlette.exceptions import HTTPException
from starlette.requests import Request
from text.folders import causal_folder

from pyinterp._errors import UsageError
from pyinterp.serve._access import KEYS_VARIABLE, Access
from pyinterp.serve._config import Config

from .server import ADMIN, query, serving, signing, wait_until, write_config

TOP = """
api_keys_file = "keys.txt"
allowed_hosts = ["llm.example", "*.inside.example"]
allowed_origins = ["https://app.example"]
[tenants."acme/text:1"]
model = "text"
"""
INFER = "/v2/models/a/infer"


def key(text):
    return {"Authorization": f"Bearer {text}"}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    directory = tmp_path_factory.mktemp("access")
    causal_folder(directory / "text")
    lines = "\ufeffall-key\n# a comment\n\nacme-key  acme/* b  # theirs\n"
    (directory / "keys.txt").write_text(lines, newline="\r\n")
    config = write_config(directory, {"a": signing(1), "b": ""}, TOP)
    with serving("--config", config, keys="env-key, a-key a") as server:
        server.directory = directory
        yield server


@pytest.fixture(autouse=True)
def no_keys(monkeypatch):
    monkeypatch.delenv(KEYS_VARIABLE, raising=False)


@pytest.mark.parametrize("headers", [{}, key(""), key("all-ke"), key("#"), key("theirs"), key("é")])
def test_only_probes_need_no_key(server, headers):
    for reply in (
        server.post(INFER, query(1, 2), headers),
        server.post("/v2/repository/index", None, headers),
        *(server.get(path, headers) for path in ("/metrics", "/v2", "/v1/models", "/absent")),
    ):
        assert (reply.status, reply.headers["WWW-Authenticate"]) == (401, "Bearer")
    for path in "/health", "/v2/health/live", "/v2/health/ready":
        assert server.get(path, headers).status == 200


@pytest.mark.parametrize(
    ("headers", "names"),
    [
        (key("all-key"), ["acme/text:1", "a", "b"]),
        (key("env-key"), ["acme/text:1", "a", "b"]),
        (ADMIN, ["acme/text:1", "a", "b"]),
        (key("acme-key"), ["acme/text:1", "b"]),
        (key("a-key"), ["a"]),
    ],
)
def test_a_key_sees_and_uses_only_its_tenants(server, headers, names):
    assert [row["name"] for row in server.post("/v2/repository/index", {}, headers).json] == names
    models = [row["id"] for row in server.get("/v1/models", headers).json["data"]]
    assert models == [name for name in names if "text" in name]
    body = {"model": "acme/text:1", "prompt": "a", "max_tokens": 1}
    assert server.post("/v1/completions", body, headers).status == (200 if models else 404)
    for name in "a", "b":
        replies = [server.post(f"/v2/models/{name}/infer", query(1, 2), headers)]
        for action in "", "/ready", "/config", "/overrides":
            replies.append(server.get(f"/v2/models/{name}{action}", headers))
        if name in names:
            assert {reply.status for reply in replies} == {200}
        else:
            assert {reply.json["error"] for reply in replies} == {f"there is no tenant {name!r}"}
    assert server.get("/metrics", headers).status == (200 if len(names) == 3 else 403)
    assert server.change("load", "b", headers=headers).status == (200 if headers is ADMIN else 401)


def test_one_key_learns_nothing_of_anothers_prompts_from_the_prefix_cache(server):
    body = {"model": "acme/text:1", "prompt": "p" * 100, "max_tokens": 1}
    usages = [
        server.post("/v1/completions", body, key(each)).json["usage"]
        for each in ("all-key", "acme-key", "all-key")
    ]
    assert [bool(usage["prompt_tokens_details"]["cached_tokens"]) for usage in usages] == [
        False,
        False,
        True,
    ]


def test_only_the_admin_sees_paths(server):
    path = str(server.directory).encode()
    assert path in server.get("/v2/models/a/overrides", ADMIN).body
    for route in "/v2/models/a/overrides", "/metrics":
        assert path not in server.get(route, key("all-key")).body


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "localhost:9"}, 200),
        ({"Host": "[::1]:9"}, 200),
        ({"Host": "LLM.example"}, 200),
        ({"Host": "a.inside.example:443"}, 200),
        ({"Host": "page.example:8000"}, 403),
        ({"Host": "127.0.0.1.page.example"}, 403),
        ({"Host": "localhost:9", "Origin": "http://localhost:9"}, 200),
        ({"Host": "localhost:9", "Origin": "http://localhost:10"}, 403),
        ({"Origin": "https://app.example"}, 200),
        ({"Origin": "http://page.example"}, 403),
        ({"Origin": "null"}, 403),
    ],
)
def test_a_foreign_host_or_origin_is_refused_unless_it_is_listed(server, headers, status):
    assert server.post(INFER, query(1, 2), headers | key("all-key")).status == status


def test_a_listed_origin_passes_a_browsers_preflight(server):
    asking = {
        "Access-Control-Request-Method": "POST",
        "Access-Control-Request-Headers": "authorization",
    }
    reply = server.request("OPTIONS", INFER, headers=asking | {"Origin": "https://app.example"})
    assert (reply.status, reply.headers["Access-Control-Allow-Origin"]) == (
        200,
        "https://app.example",
    )


def test_each_request_has_a_log_line_with_no_prompt_or_key(server):
    body = {"model": "acme/text:1", "prompt": "a secret", "max_tokens": 1}
    before = server.log().count("POST /v1/completions 400")
    assert (
        server.post("/v1/completions?q=secret", body | {"secret": 1}, key("all-key")).status == 400
    )
    wait_until(lambda: server.log().count("POST /v1/completions 400") == before + 1)
    headers = key("all-key") | {"X-Forwarded-For": "a secret"}
    assert server.post("/v1/completions", body, headers).status == 200
    wait_until(
        lambda: " ms tenant=acme/text:1 prompt_tokens=8 completion_tokens=1\n" in server.log()
    )
    assert "secret" not in server.log() and "all-key" not in server.log()


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "192.0.2.1", "llm.example", ""])
def test_a_config_beyond_loopback_needs_a_key_or_says_that_it_has_none(host, monkeypatch):
    with pytest.raises(UsageError, match="beyond loopback, needs an API key"):
        Access(Config({}, host=host), "an admin token is no API key")
    Access(Config({}, host=host, no_api_key=True))
    monkeypatch.setenv(KEYS_VARIABLE, "k")
    Access(Config({}, host=host))
    with pytest.raises(UsageError, match="remove one"):
        Access(Config({}, host=host, no_api_key=True))


def test_a_request_that_a_proxy_took_beyond_loopback_needs_the_same():
    request = Request({"type": "http", "path": "/v2", "headers": [], "server": ("192.0.2.1", 80)})
    with pytest.raises(HTTPException, match="needs an API key"):
        Access(Config({})).caller(request)
    assert Access(Config({}, no_api_key=True)).caller(request).may_use("a")


@pytest.mark.parametrize(
    ("text", "cause"), [(None, "cannot read"), ("# none", "has no key"), ("é", "ASCII")]
)
def test_a_file_with_no_usable_key_does_not_leave_the_server_open(tmp_path, text, cause):
    if text:
        (tmp_path / "keys").write_text(text)
    with pytest.raises(UsageError, match=cause):
        Access(Config({}, api_keys_file=tmp_path / "keys"))
