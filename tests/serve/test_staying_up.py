import json
import os
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from pyinterp._tenants.replica_set import MAX_STUCK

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


def sticks(*how):
    """A tenant that does this when its first value is negative."""
    return tenant_source("if x[0, 0] >= 0: return base(x) + 1", *how)


def gated(pipe):
    """A tenant that runs only when the test has opened the pipe, and closed it again."""
    os.mkfifo(pipe)
    return sticks(f"open({str(pipe)!r}).read()", "return base(x)")


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    directory = tmp_path_factory.mktemp("staying-up")
    os.mkfifo(directory / "started")
    loop = sticks(f"open({str(directory / 'started')!r}, 'w').close()", "while True: pass")
    tenants = {
        "bystander": signing(5),
        "looping": (loop, "timeout = 2"),
        "sleeping": (sticks("time.sleep(3600)"), "timeout = 1"),
        "hopeless": (sticks("time.sleep(3600)"), "timeout = 1", f"replicas = {MAX_STUCK}"),
        "narrow": (gated(directory / "gate"), "queue_size = 2"),
    }
    with serving("--config", write_config(directory, tenants)) as server:
        server.directory = directory
        yield server


def test_a_tenant_in_a_loop_gets_504_and_recovers_while_the_others_answer(server):
    with ThreadPoolExecutor(1) as pool:
        stuck = pool.submit(server.infer, "looping", -1, 0)
        (server.directory / "started").read_text()
        assert server.result("bystander", 1, 2) == [6, 7]
        assert server.get("/v2/models/looping/overrides").status == 200
        assert not stuck.done()
    assert stuck.result().status == 504 and "2 s" in stuck.result().json["error"]
    assert server.result("looping", 1, 2) == [2, 3]
    assert server.metric("stuck_interpreters_total", tenant="looping") == 0


def test_an_interpreter_that_will_not_stop_is_replaced_by_the_same_code(server):
    (server.directory / "sleeping.py").write_text(signing(99))
    assert server.infer("sleeping", -1, 0).status == 504
    wait_until(lambda: server.infer("sleeping", 1, 2).status == 200)
    assert server.result("sleeping", 1, 2) == [2, 3]
    assert server.metric("stuck_interpreters_total", tenant="sleeping") == 1


def test_a_tenant_that_keeps_sticking_is_out_of_service_until_it_is_loaded_again(server):
    with ThreadPoolExecutor(MAX_STUCK) as pool:

        def exhausted():
            replies = pool.map(lambda _: server.infer("hopeless", -1, 0), range(MAX_STUCK))
            return {reply.status for reply in replies} == {503}

        wait_until(exhausted)
    assert server.metric("stuck_interpreters_total", tenant="hopeless") < 2 * MAX_STUCK
    assert server.get("/v2/models/hopeless/ready").status == 400
    assert server.get("/v2/health/ready").status == 400
    assert server.change("load", "hopeless").status == 200
    assert server.get("/v2/health/ready").status == 200


def test_a_full_queue_gets_503_while_the_admitted_requests_still_wait(server):
    with ThreadPoolExecutor(3) as pool:
        admitted = [pool.submit(server.result, "narrow", -1, 0)]
        with hold(server.directory / "gate"):
            admitted += [pool.submit(server.result, "narrow", value, 0) for value in (1, 2)]
            wait_until(lambda: server.metric("queue_depth", tenant="narrow") == 2)
            reply = server.infer("narrow", 3, 0)
            assert reply.status == 503 and "full" in reply.json["error"]
            assert server.result("bystander", 0, 0) == [5, 5]
    assert [request.result() for request in admitted] == [[1, 0], [2, 1], [3, 1]]
    assert server.metric("queue_depth", tenant="narrow") == 0


def test_a_body_that_never_arrives_gets_408(server):
    with server.connect() as connection:
        connection.request("POST", "/v2/models/sleeping/infer", headers={"Content-Length": 10})
        assert read_reply(connection).status == 408


def test_sigterm_finishes_running_and_queued_requests(tmp_path):
    config = write_config(tmp_path, {"a": gated(tmp_path / "gate")})
    with serving("--config", config) as server, ThreadPoolExecutor(2) as pool:

        def refuses_connections():
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", server.port)) != 0

        running = pool.submit(server.result, "a", -1, 0)
        with hold(tmp_path / "gate"):
            queued = pool.submit(server.result, "a", 5, 0)
            wait_until(lambda: server.metric("queue_depth") == 1)
            server.process.terminate()
            wait_until(refuses_connections)
        assert (running.result(), queued.result()) == ([1, 0], [6, 1])
        assert server.process.wait(60) == 0


def test_sigterm_allows_for_the_time_out_of_a_tenant_that_was_added_later(tmp_path):
    tenants = {"a": ("", "timeout = 1")}
    with serving("--config", write_config(tmp_path, tenants)) as server:
        write_config(tmp_path, tenants | {"added": ("", "timeout = 500")})
        assert server.change("load", "added").status == 200
        server.process.terminate()
        assert server.process.wait(60) == 0
        assert "requests have 503 s to finish" in server.log()


def test_sigterm_does_not_wait_for_a_client_that_never_reads(tmp_path):
    large = tenant_source("return pyinterp.ones(8_000_000, 2)")
    config = write_config(tmp_path, {"a": (large, "timeout = 4")})
    with serving("--config", config) as server, server.connect() as connection:
        body = query(1, 2) | {"parameters": {"binary_data_output": True}}
        connection.request("POST", "/v2/models/a/infer", json.dumps(body))
        assert connection.getresponse().status == 200
        server.process.terminate()
        assert server.process.wait(60) == 0


def test_a_tenant_that_reuses_its_output_never_mixes_two_answers(tmp_path):
    reusing = tenant_source("return out.fill_(x[0, 0])") + "out = pyinterp.empty(50_000, 2)\n"
    config = write_config(tmp_path, {"a": reusing})
    with serving("--config", config) as server, ThreadPoolExecutor(8) as pool:
        answers = pool.map(lambda n: set(server.result("a", n, 0)), range(24))
        assert list(answers) == [{n} for n in range(24)]
