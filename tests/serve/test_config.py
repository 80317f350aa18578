import dataclasses
import inspect
import socket
import subprocess
import sys

import pytest

import pyinterp
from pyinterp._errors import UsageError
from pyinterp.serve._config import TenantConfig, check_files, read_config

from .server import serving, tenant_source, write_config

TENANT = '[tenants.a]\nmodel = "model.py"\n'


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "tenants: missing"),
        ("port = \n", "line 1"),
        ('port = "80"\n' + TENANT, "port: expected an integer from 0 to 65535; got '80'"),
        ("prot = 80\n" + TENANT, "prot: unknown key; did you mean port?"),
        ("[[tenants]]\nname = 'a'", "tenants: expected tables"),
        ("[tenants]\na = 'a.py'", "tenants.a: expected a table"),
        ("[tenants.a]\nfile = 'a.py'", "tenants.a.model: missing"),
        ("[tenants.'a//b']", "tenants: 'a//b' is not a valid tenant name"),
        ("[defaults]\nreplica = 2\n" + TENANT, "defaults.replica: unknown key; did you mean"),
        ("[folder]\npath = 'a'", "defaults.model: missing"),
        ("[folder]\nmax_loaded = 2", "folder.path: missing"),
        ("allowed_hosts = ['a.example:80']\n" + TENANT, "allowed_hosts: expected a list of names"),
        ("allowed_origins = 'http://a'\n" + TENANT, "allowed_origins: expected a list"),
        (TENANT + "replicas = 0", "tenants.a.replicas: expected"),
        (TENANT + "replicas = true", "tenants.a.replicas: expected"),
        (TENANT + "timeout = nan", "tenants.a.timeout: expected"),
        (TENANT + "params = 1", "tenants.a.params: expected a table"),
        (TENANT + "share = 'no'", "tenants.a.share: expected true or false"),
        ('[tenants.llama-3.2]\nmodel = "m.py"', 'a dot: [tenants."llama-3.2"]'),
        (TENANT + "queue-size = 1", "tenants.a.queue-size: unknown key; did you mean queue_size?"),
    ],
)
def test_a_mistake_names_its_key(tmp_path, text, cause):
    (tmp_path / "serve.toml").write_text(text)
    with pytest.raises(UsageError, match=r"serve\.toml") as caught:
        read_config(tmp_path / "serve.toml")
    assert cause in str(caught.value)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ('file = "."', "tenants.a.file: expected a Python file; .* is a folder"),
        ('adapter = "model.py"', "tenants.a.adapter: expected the folder .* is a file"),
    ],
)
def test_a_path_of_the_wrong_kind_names_its_key(tmp_path, line, cause):
    (tmp_path / "model.py").touch()
    (tmp_path / "serve.toml").write_text(TENANT + line)
    with pytest.raises(UsageError, match=cause):
        check_files(read_config(tmp_path / "serve.toml").tenants["a"])


def test_a_file_saved_on_windows_reads_the_same_with_paths_from_its_own_folder(tmp_path):
    path = tmp_path / "serve.toml"
    path.write_text("\ufeff" + TENANT + 'file = "my é.py"\ntimeout = 2\n', newline="\r\n")
    config = read_config(path)
    tenant = config.tenants["a"]
    assert (config.host, tenant.file, tenant.timeout) == ("127.0.0.1", tmp_path / "my é.py", 2)


def test_a_tenants_own_keys_win_over_the_defaults(tmp_path):
    path = tmp_path / "serve.toml"
    path.write_text(
        "[defaults]\nmodel = 'm.py'\ntimeout = 2\n[tenants.a]\n[tenants.b]\ntimeout = 3"
    )
    found = [(tenant.model, tenant.timeout) for tenant in read_config(path).tenants.values()]
    assert found == [(tmp_path / "m.py", 2), (tmp_path / "m.py", 3)]


def test_every_keyword_of_a_tenant_is_a_key():
    keys = {field.name for field in dataclasses.fields(TenantConfig)}
    assert set(inspect.signature(pyinterp.Tenant).parameters) - {"setup"} <= keys


def test_tenants_with_one_file_each_get_their_own_params(tmp_path):
    source = tenant_source("return base(x) + pyinterp.current_tenant().params['by']")
    tenants = {"a": (source, "params = { by = 1 }"), "b": (source, "[tenants.b.params]", "by = 20")}
    with serving("--config", write_config(tmp_path, tenants)) as server:
        assert [server.result(name, 0, 1) for name in tenants] == [[1, 2], [20, 21]]


def test_a_file_with_every_key_of_version_0_1_starts(tmp_path):
    top = 'host = "127.0.0.1"\nport = 8000\nmax_body_bytes = 16777216'
    keys = "replicas = 2", "queue_size = 64", "timeout = 30", "load_timeout = 60", "autoload = true"
    with serving("--config", write_config(tmp_path, {"a": ("", *keys)}, top)) as server:
        assert server.result("a", -1, 2) == [1, 2]


def start(*arguments):
    command = [sys.executable, "-m", "pyinterp", "serve", *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=60)


def test_a_tenant_that_cannot_start_fails_alone(tmp_path):
    with serving("--config", write_config(tmp_path, {"bad": "\n1 / 0", "good": ""})) as server:
        assert server.result("good", -1, 2) == [1, 2] and 'bad.py", line 2' in server.log()
        reply = server.infer("bad", 0, 0)
        assert reply.status == 500 and "failed to load" in reply.json["error"]


def test_a_server_with_no_tenant_that_can_start_stops_with_the_traceback(tmp_path):
    config = write_config(tmp_path, {"bad": "\n1 / 0"})
    result = start("--port=0", "--config", config)
    assert (
        result.returncode == 1 and "'bad'" in result.stderr and 'bad.py", line 2' in result.stderr
    )
    (tmp_path / "bad.py").unlink()
    result = start("--port=0", "--config", config)
    assert result.returncode == 2 and "tenants.bad.file: there is no file" in result.stderr


def test_a_cache_size_that_is_no_number_stops_the_server(monkeypatch):
    monkeypatch.setenv("PYINTERP_CACHE_BYTES", "2G")
    result = start("--port=0")
    assert result.returncode == 2 and "PYINTERP_CACHE_BYTES must be a number" in result.stderr


def test_a_port_in_use_is_named():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        result = start(f"--port={taken.getsockname()[1]}")
    assert result.returncode == 2 and "already in use" in result.stderr
