"""Law 7: every stage of a request has a limit, and what it takes counts against its tenant."""

import contextlib
import gzip
import json
import os
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from pyinterp.serve import _connections, _transfers

from .server import (
    hold,
    query,
    read_reply,
    serving,
    signing,
    tenant_source,
    wait_until,
    write_config,
)

MB = 2**20
LIMITS = f"""
max_connections = 100
max_body_bytes = {MB}
max_json_bytes = 4096
max_output_bytes = {32 * MB}
max_buffered_bytes = {2 * MB}
"""
SIZED = tenant_source("return pyinterp.ones(1, 2).expand(int(x[0, 0]), 2)")
IN_BINARY = {"parameters": {"binary_data_output": True}}
LIVE = b"GET /v2/health/live HTTP/1.1\r\nHost: localhost\r\n\r\n"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    directory = tmp_path_factory.mktemp("limits")
    os.mkfifo(gate := directory / "gate")
    counting = tenant_source(f"if x[0, 0] < 0: open({str(gate)!r}).read()", "return base(x)")
    tenants = {
        "bystander": signing(5),
        "narrow": ("", "queue_size = 1"),
        "wide": "",
        "sized": SIZED,
        "counting": counting,
        "looping": (tenant_source("while x[0, 0] < 0: pass", "return base(x)"), "timeout = 600"),
    }
    with serving("--config", write_config(directory, tenants, LIMITS)) as server:
        server.gate = gate
        yield server
        assert "Traceback" not in server.log()


@pytest.fixture(scope="module")
def impatient(tmp_path_factory):
    directory = tmp_path_factory.mktemp("impatient")
    top = "header_timeout = 0.5\nsend_timeout = 0.5"
    with serving("--config", write_config(directory, {"sized": SIZED}, top)) as server:
        yield server


@pytest.fixture
def sockets():
    with contextlib.ExitStack() as stack:

        def connect(server, data=b""):
            client = socket.create_connection(("127.0.0.1", server.port), timeout=60)
            stack.enter_context(client).sendall(data)
            return client

        yield connect


def posted(path, body=b"", length=None):
    head = (
        f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {length or len(body)}\r\n\r\n"
    )
    return head.encode() + body


def inference(tenant, request):
    return posted(f"/v2/models/{tenant}/infer", json.dumps(request).encode())


def until_closed(client):
    received = bytearray()
    with contextlib.suppress(ConnectionResetError):
        while data := client.recv(MB):
            received += data
    return received


def await_admitted(server, tenant, count):
    wait_until(lambda: server.metric("admitted_requests", tenant=tenant) == count)


@pytest.mark.parametrize("sent", [b"", b"GET /v2 HTTP/1.1\r\nHost", LIVE + b"GET /"])
def test_a_connection_without_a_request_is_closed(impatient, sockets, sent):
    assert until_closed(sockets(impatient, sent)).count(b"200 OK") == sent.count(LIVE)


def test_silent_connections_make_room_for_requests_and_never_the_reverse(server, sockets):
    body = json.dumps(query(1, 2)).encode()
    admitted = sockets(server, posted("/v2/models/wide/infer", length=len(body)))
    await_admitted(server, "wide", 1)
    silent = [sockets(server) for _ in range(110)]
    assert server.result("bystander", 0, 0) == [5, 5]
    silent[0].setblocking(False)
    assert silent[0].recv(1) == b""
    admitted.sendall(body)
    assert admitted.recv(12) == b"HTTP/1.1 200"


@pytest.mark.parametrize(
    ("rest", "cause"),
    [
        (b"A: " + b"a" * _connections.MAX_HEADER_BYTES, b"larger than"),
        (b"A: " + b"a" * _connections.MAX_HEADER_BYTES + b"\r\n\r\n", b"larger than"),
        (b"A: a\r\n" * (_connections.MAX_HEADERS + 1) + b"\r\n", b"more than 128 headers"),
    ],
    ids=["unfinished", "finished", "many"],
)
def test_headers_have_limits(server, sockets, rest, cause):
    reply = until_closed(sockets(server, b"GET /v2 HTTP/1.1\r\n" + rest))
    assert reply.startswith(b"HTTP/1.1 431") and cause in reply


def test_pipelined_requests_are_answered_up_to_a_limit(server, sockets):
    last = LIVE.replace(b"Host", b"Connection: close\r\nHost")
    most = _connections.MAX_PIPELINED
    assert until_closed(sockets(server, LIVE * (most - 1) + last)).count(b"200 OK") == most
    assert until_closed(sockets(server, LIVE * most + last)) == b""


def test_a_body_in_tiny_chunks_is_refused(server, sockets):
    head = b"POST /v2/models/wide/infer HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n"
    client = sockets(server, head + b"1\r\n \r\n" * _connections.MAX_CHUNKS + b"1\r\n")
    assert b"more than 65536 chunks" in until_closed(client)


@pytest.mark.parametrize(
    ("tenant", "length", "cause"),
    [("narrow", 10, "queue_size"), ("wide", MB, "max_buffered_bytes")],
)
def test_a_body_that_is_still_arriving_counts_against_its_tenant(
    server, sockets, tenant, length, cause
):
    path = f"/v2/models/{tenant}/infer"
    uploads = [sockets(server, posted(path, b"{", length)) for _ in range(2)]
    await_admitted(server, tenant, 2)
    with server.connect() as connection:
        connection.request("POST", path, headers={"Content-Length": 10})
        reply = read_reply(connection)
    assert (reply.status, reply.headers["Retry-After"]) == (503, "1")
    assert cause in reply.json["error"]
    assert server.result("bystander", 0, 0) == [5, 5]
    for upload in uploads:
        upload.close()
    await_admitted(server, tenant, 0)
    assert server.result(tenant, -1, 2) == [1, 2]


def test_bodies_and_answers_of_all_tenants_share_one_budget(tmp_path, monkeypatch, sockets):
    monkeypatch.setenv("PYINTERP_MEMORY_BYTES", str(40 * MB))  # 10 MiB for them, 5 for a tenant
    config = write_config(tmp_path, {"a": SIZED, "b": "", "c": ""}, "max_json_bytes = 1024")
    with serving("--config", config) as server:
        assert "requests hold at most 40 MiB" in server.log()

        def refusal(tenant, length):
            with server.connect() as connection:
                connection.request(
                    "POST", f"/v2/models/{tenant}/infer", headers={"Content-Length": length}
                )
                reply = read_reply(connection)
            assert "PYINTERP_MEMORY_BYTES" in reply.json["error"]
            return reply.status

        assert refusal("a", 6 * MB) == 413
        for body in query(MB, 0), json.dumps(query(1, 2)).replace("2]}", f"2{' ' * MB}]}}"):
            reply = server.post("/v2/models/a/infer", body)  # Its copies would not fit.
            assert reply.status == 413 and "PYINTERP_MEMORY_BYTES" in reply.json["error"]
        uploads = []
        for full, next_tenant in ("a", "b"), ("b", "c"):
            uploads.append(sockets(server, posted(f"/v2/models/{full}/infer", b"{", 4 * MB)))
            await_admitted(server, full, 1)
            assert refusal(full, MB) == 503 and server.result(next_tenant, -1, 2) == [1, 2]
        assert refusal("c", 2 * MB) == 503
        for name, upload in zip("ab", uploads, strict=True):
            upload.close()
            await_admitted(server, name, 0)
        assert server.result("a", 100_000, 0) == [1] * 200_000


def test_a_refused_client_can_finish_sending_and_use_its_connection_again(server):
    with server.connect() as connection:
        connection.request("POST", "/v2/models/wide/infer", bytes(16 * MB))
        assert read_reply(connection).status == 413
        connection.request("POST", "/v2/models/wide/infer", json.dumps(query(1, 2)))
        assert read_reply(connection).status == 200


def test_stalled_bodies_that_name_no_tenant_yet_make_room_for_new_ones(server, sockets):
    upload = posted("/v1/completions", b" " * 4095, 4096)
    stalled = [sockets(server, upload) for _ in range(_transfers.PENDING_BODIES + 1)]
    assert stalled[0].recv(12) == b"HTTP/1.1 503"
    assert server.post("/v2/repository/index", "{}".ljust(4096)).status == 200
    assert server.post("/v2/repository/index", "{}".ljust(4097)).status == 413


def test_json_beside_the_data_has_a_smaller_limit_than_the_body(server):
    reply = server.post("/v2/models/wide/infer", query(1, 2) | {"id": "x" * 4096})
    assert reply.status == 400 and "4096 bytes (max_json_bytes)" in reply.json["error"]


@pytest.mark.parametrize(
    ("path", "body", "status", "key"),
    [
        ("/v1/embeddings", json.dumps({"input": [1] * 200}).encode(), 400, "max_json_bytes"),
        ("/v1/embeddings", bytes(4097), 413, "max_json_bytes"),
        ("/v2/models/wide/infer", bytes(MB + 1), 413, "max_body_bytes"),
    ],
    ids=["values", "json", "body"],
)
def test_a_body_past_a_limit_is_told_the_setting(server, path, body, status, key):
    compressed = server.post(path, gzip.compress(body), {"Content-Encoding": "gzip"})
    for reply in server.post(path, body), compressed:
        assert reply.status == status and key.encode() in reply.body


@pytest.mark.parametrize(("rows", "options"), [(2**40, IN_BINARY), (4 * MB, {})])
def test_an_answer_past_the_limit_is_refused(server, rows, options):
    reply = server.post("/v2/models/sized/infer", query(rows, 0) | options)
    assert reply.status == 400 and "max_output_bytes" in reply.json["error"]


def test_an_unread_answer_counts_against_its_tenant_until_it_is_read(server):
    with server.connect() as connection:
        connection.request(
            "POST", "/v2/models/sized/infer", json.dumps(query(3 * MB, 0) | IN_BINARY)
        )
        response = connection.getresponse()
        reply = server.infer("sized", 1, 0)
        assert reply.status == 503 and "unread answers" in reply.json["error"]
        assert server.result("bystander", 0, 0) == [5, 5]
        assert len(response.read()) > 24 * MB
    assert server.result("sized", 1, 0) == [1, 1]


def test_a_client_that_does_not_read_is_dropped(impatient, sockets):
    client = sockets(impatient, inference("sized", query(8 * MB, 0) | IN_BINARY))
    assert client.recv(12) == b"HTTP/1.1 200"
    await_admitted(impatient, "sized", 0)
    assert len(until_closed(client)) < 64 * MB


def test_the_waiting_requests_of_clients_that_left_never_run(server, sockets):
    with ThreadPoolExecutor(1) as pool:
        first = pool.submit(server.result, "counting", -1, 0)
        with hold(server.gate):
            leaving = [sockets(server, inference("counting", query(1, 2))) for _ in range(5)]
            wait_until(lambda: server.metric("queue_depth", tenant="counting") == 5)
            for client in leaving:
                client.close()
            await_admitted(server, "counting", 1)
    assert first.result() == [1, 0] and server.result("counting", 1, 2) == [1, 2]
    assert server.metric("override_calls_total", tenant="counting") == 2
    assert server.metric("errors_total", tenant="counting", status="499") == 5


def test_the_running_request_of_a_client_that_left_is_stopped(server, sockets):
    client = sockets(server, inference("looping", query(-1, 0)))
    await_admitted(server, "looping", 1)
    wait_until(lambda: server.metric("queue_depth", tenant="looping") == 0)
    client.close()
    assert server.result("looping", 1, 2) == [1, 2]


def test_a_tenants_overrides_never_see_the_decoding_or_the_encoding(tmp_path):
    source = "import pyinterp\n" + "".join(
        f"pyinterp.override('aten::{op}', lambda *args, **kwargs: 1 / 0)\n"
        for op in ("view", "clone", "_to_copy")
    )
    with serving("--config", write_config(tmp_path, {"a": source})) as server:
        assert server.result("a", -1, 2) == [1, 2]
