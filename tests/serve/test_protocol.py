import gzip
import json
import struct
import zlib
from urllib.parse import quote

import pytest

import pyinterp

from .server import query, read_reply, serving, signing, tenant_source, write_config

LIMIT = 400_000
INFER = "/v2/models/plain/infer"
RAW = {"Inference-Header-Content-Length": "0"}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    directory = tmp_path_factory.mktemp("protocol")
    raising = tenant_source(
        "raise [ValueError, SystemExit, KeyboardInterrupt, TimeoutError, StopIteration]"
        "[int(x[0, 0])]('a secret')"
    )
    tenants = {"plain": "", "naïve-1.0": signing(100), "counted": signing(1), "raising": raising}
    config = write_config(directory, tenants, top=f"max_body_bytes = {LIMIT}")
    with serving("--config", config) as server:
        yield server


def changed(**fields):
    return {"inputs": [query(1, 2)["inputs"][0] | fields]}


def binary(size, data, extra_length=0):
    head = json.dumps(changed(data=None, parameters={"binary_data_size": size})).encode()
    return head + data, {"Inference-Header-Content-Length": len(head) + extra_length}


def test_health_and_metadata(server):
    assert server.get("/v2/health/live").json == {"live": True}
    assert server.get("/v2/health/ready").status == 200
    assert server.get("/v2/models/plain/ready").json == {"name": "plain", "ready": True}
    assert server.get("/v2").json == {
        "name": "pyinterp",
        "version": pyinterp.__version__,
        "extensions": ["binary_tensor_data", "model_configuration", "model_repository"],
    }
    assert server.get("/v2/models/plain").json == {
        "name": "plain",
        "platform": "pyinterp_python",
        "inputs": [{"name": "x", "datatype": "FP32", "shape": [-1, 2]}],
        "outputs": [{"name": "y", "datatype": "FP32", "shape": [-1, 2]}],
    }


@pytest.mark.parametrize("data", [[-1, 2.5], [[-1, 2.5]]])
def test_flat_and_nested_data_get_the_same_answer_with_its_id(server, data):
    assert server.post(INFER, changed(data=data) | {"id": 'a "b" é'}).json == {
        "model_name": "plain",
        "id": 'a "b" é',
        "outputs": [{"name": "y", "datatype": "FP32", "shape": [1, 2], "data": [1, 2.5]}],
    }


@pytest.mark.parametrize("rows", [0, 20_000])
def test_empty_and_long_tensors_make_the_round_trip(server, rows):
    data = list(range(rows * 2))
    assert (
        server.post(INFER, changed(shape=[rows, 2], data=data)).json["outputs"][0]["data"] == data
    )


def test_binary_input_may_ask_for_json_output(server):
    reply = server.post(INFER, *binary(8, struct.pack("<2f", -3, 4)))
    assert reply.json["outputs"][0]["data"] == [3, 4]


def test_a_raw_binary_request_takes_its_shape_from_the_model(server):
    reply = server.post(INFER, struct.pack("<4f", -1, 2, -3, 4), RAW)
    split = int(reply.headers["Inference-Header-Content-Length"])
    assert json.loads(reply.body[:split])["outputs"][0]["shape"] == [2, 2]
    assert reply.body[split:] == struct.pack("<4f", 1, 2, 3, 4)


@pytest.mark.parametrize(
    ("encoding", "compress"),
    [
        ("gzip", gzip.compress),
        ("deflate", zlib.compress),
        ("gzip", lambda body: gzip.compress(body[:9]) + gzip.compress(body[9:])),
    ],
)
def test_a_compressed_body_is_limited_by_its_expanded_size(server, encoding, compress):
    body, headers = json.dumps(query(-1, 2)).encode(), {"Content-Encoding": encoding}
    reply = server.post(INFER, compress(body.ljust(LIMIT)), headers)
    assert reply.json["outputs"][0]["data"] == [1, 2]
    reply = server.post(INFER, compress(body.ljust(LIMIT + 1)), headers)
    assert reply.status == 413 and "expands" in reply.json["error"]


@pytest.mark.parametrize(
    "spell",
    [
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: text.replace('"data"', r'"d\u0061ta"'),
        lambda text: json.dumps(json.loads(text), indent="\t").replace("\n", "\r\n"),
    ],
    ids=["bom", "utf-16", "escaped key", "indented"],
)
def test_other_spellings_of_a_body_get_the_same_answer(server, spell):
    reply = server.post(INFER, spell(json.dumps(query(-1, 2.5))))
    assert reply.json["outputs"][0]["data"] == [1, 2.5]


def test_options_that_ask_for_nothing_are_accepted(server):
    request = query(1, 2) | {"parameters": {"sequence_id": 0, "priority": 0, "timeout": None}}
    assert server.post(INFER, request).status == 200


def test_an_outputs_own_choice_beats_the_requests(server):
    request = query(-3, 4) | {"parameters": {"binary_data_output": True}}
    reply = server.post(INFER, request)
    assert reply.body[int(reply.headers["Inference-Header-Content-Length"]) :] == struct.pack(
        "<2f", 3, 4
    )
    request["outputs"] = [{"name": "y", "parameters": {"binary_data": False}}]
    assert server.post(INFER, request).json["outputs"][0]["data"] == [3, 4]


BAD_BODIES = {
    "not valid JSON: Expecting value": ['{"inputs": ['],
    "not valid JSON: 'utf-8'": [b'{"\xff": 1}'],
    "not valid JSON": ["[" * 30_000],
    "more than 32768 values": ["[" * 300_000],
    "it ends inside 'data'": ['{"inputs": [{"data": [1, 2'],
    "expected a value at its byte 3": [json.dumps(query(1, 2)).replace("[1, 2]}", "[1,]}")],
    "01 is not a value": [json.dumps(query(1, 2)).replace("[1, 2]}", "[01, 2]}")],
    "'data' must be an array": [changed(data="12")],
    "nested too deep": [changed(data=json.loads("[" * 33 + "]" * 33))],
    "'sequence_id'": [query(1, 2) | {"parameters": {"sequence_id": 7}}],
    "'priority'": [query(1, 2) | {"parameters": {"priority": 1}}],
    "parameter 'inputs[0].parameters.shared_memory_region'": [
        changed(parameters={"shared_memory_region": "r"})
    ],
    "parameter 'outputs[0].parameters.classification'": [
        query(1, 2) | {"outputs": [{"name": "y", "parameters": {"classification": 2}}]}
    ],
    "7 bytes do not fit input 'x', FP32 [-1, 2]": [bytes(7), RAW],
    "not valid gzip data": [b"{}", {"Content-Encoding": "gzip"}],
    "cut short": [gzip.compress(b"{}")[:-3], {"Content-Encoding": "gzip"}],
    "must be a JSON object": ["[]"],
    "'inputs' is missing": ["{}"],
    "'inputs' is not valid: expected `array`": [{"inputs": {}}],
    "'inputs[0]' is not valid: expected `object`": [{"inputs": [1]}],
    "input 'x' is missing": [{"inputs": []}],
    "input 'x' is given twice": [{"inputs": query(1, 2)["inputs"] * 2}],
    "unknown input 'z'; the model takes x": [changed(name="z")],
    "unknown output 'z'; the model has y": [query(1, 2) | {"outputs": [{"name": "z"}]}],
    "'id' is not valid: expected `str": [query(1, 2) | {"id": 1}],
    "has shape [2]; the model takes [rows, 2]": [changed(shape=[2])],
    "has shape [2, 1]": [changed(shape=[2, 1])],
    "needs 4 values, and 'data' has 2": [changed(shape=[2, 2])],
    "'data' has shape [2, 1]": [changed(data=[[1], [2]])],
    "lists differ": [changed(data=[[1], 2])],
    "'inputs[0].shape[0]' is not valid: expected `int` >= 0": [changed(shape=[-1, 2])],
    "expected `int`, got `bool`": [changed(shape=[True, 2])],
    "too large": [changed(shape=[0, 2**40, 2**40], data=[])],
    "length <= 32": [changed(shape=[1] * 33)],
    "has dtype int64; the model takes float32": [changed(datatype="INT64")],
    "datatype 'BYTES' is not one of": [changed(datatype="BYTES")],
    '"2" is not a value of type float32': [changed(data=[1, "2"])],
    "1.5 is not a value of type int64": [changed(datatype="INT64", data=[1, 1.5])],
    "out of range for uint8": [changed(datatype="UINT8", data=[1, 256])],
    "out of range for float32": [changed(data=[1, 1e300])],
    "'data' is missing": [changed(data=None)],
    "both 'data' and": [changed(parameters={"binary_data_size": 8})],
    "binary_data_size is 4, and FP32 [1, 2] needs 8": binary(4, bytes(4)),
    "only 7 bytes are left": binary(8, bytes(7)),
    "1 bytes of binary data belong to no input": binary(8, bytes(9)),
    "and the body has": binary(8, bytes(8), extra_length=9),
    "Length is 'ten'": ["{}", {"Inference-Header-Content-Length": "ten"}],
}


@pytest.mark.parametrize("cause", BAD_BODIES)
def test_a_bad_body_gets_400_with_its_cause(server, cause):
    reply = server.post(INFER, *BAD_BODIES[cause])
    assert reply.status == 400 and cause in reply.json["error"]


@pytest.mark.parametrize(
    ("name", "status", "cause"),
    [
        ("absent", 404, "no tenant 'absent'"),
        ("a/b", 404, "no tenant 'a/b'"),
        ("../plain", 400, "not a valid tenant name"),
        ('a"} 1', 400, "quotes"),
        ("a\nERROR forged", 404, r"a\nERROR"),
        ("plain/versions/1", 404, "no versions"),
    ],
)
def test_a_bad_name_is_explained_and_reaches_no_metric_or_log(server, name, status, cause):
    path = quote(name, safe="")
    for reply in (
        server.infer(path, 1, 2),
        server.get(f"/v2/models/{path}"),
        server.get(f"/v2/models/{path}/overrides"),
        server.change("load", path),
    ):
        assert reply.status == status and cause in reply.json["error"]
    assert server.metric("requests_total", tenant=name) == 0
    assert name not in server.log()


def test_wrong_paths_methods_and_encodings_get_the_protocols_errors(server):
    for reply, status, cause in [
        (server.get("/v3/models"), 404, "/v3/models"),
        (server.get("/v2/models/plain/stats"), 404, "/plain/stats"),
        (server.get(INFER), 405, "GET"),
        (server.post(INFER, b"", {"Content-Encoding": "br"}), 415, "'br'"),
    ]:
        assert reply.status == status and cause in reply.json["error"]


def test_a_body_past_the_limit_gets_413_before_it_is_sent(server):
    with server.connect() as connection:
        connection.request("POST", INFER, headers={"Content-Length": LIMIT + 1})
        reply = read_reply(connection)
    assert reply.status == 413 and str(LIMIT) in reply.json["error"]
    assert server.post(INFER, iter([bytes(LIMIT), b"0"])).status == 413  # chunked
    assert server.post(INFER, json.dumps(query(1, 2)).ljust(LIMIT)).status == 200


def test_a_named_output_is_asked_for_by_its_name_alone(tmp_path):
    model = tmp_path / "model.py"
    model.write_text("def load(): pass\ndef forward(_, x): return {'low': x - 1, 'high': x + 1}")
    with serving(model, "--tenant=a") as named:
        by_name, by_position = (
            named.post("/v2/models/a/infer", query(1, 2) | {"outputs": [{"name": name}]}).json
            for name in ("high", "output_1")
        )
    assert [(row["name"], row["data"]) for row in by_name["outputs"]] == [("high", [2, 3])]
    assert by_position["error"] == "unknown output 'output_1'; the model has low, high"


def test_a_shortage_of_memory_gets_503(tmp_path):
    config = write_config(tmp_path, {"a": tenant_source("raise MemoryError")})
    with serving("--config", config) as short:
        reply = short.infer("a", 0, 0)
    assert (reply.status, reply.headers["Retry-After"]) == (503, "1")


def test_whatever_a_tenant_raises_goes_to_the_log_and_not_to_the_client(server):
    for index in range(5):
        reply = server.infer("raising", index, 0)
        assert reply.status == 500 and "'raising'" in reply.json["error"]
        assert b"secret" not in reply.body and b".py" not in reply.body
    assert server.log().count('raising.py", line 4') >= 5 and "a secret" in server.log()
    assert server.metric("errors_total", tenant="raising", status="500") == 5


def test_overrides_and_metrics_count_each_tenants_own_calls(server):
    for _ in range(3):
        assert server.result("counted", -1, 2) == [2, 3]
    assert server.result(quote("naïve-1.0"), -1, 2) == [101, 102]
    (row,) = server.get("/v2/models/counted/overrides").json["overrides"]
    assert (row["op"], row["calls"]) == ("aten::abs", 3) and row["site"] == "counted.py:2"
    assert server.get("/v2/models/plain/overrides").json["overrides"] == []
    for tenant, count in [("counted", 3), ("naïve-1.0", 1)]:
        assert server.metric("override_calls_total", tenant=tenant, op="aten::abs") == count
        assert server.metric("requests_total", tenant=tenant) == count
        assert server.metric("request_duration_seconds_count", tenant=tenant) == count
