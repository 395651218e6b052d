"""Changing the allow-list of a sandbox that is running."""

import json
import subprocess

import pytest
from harness import assert_refused, eventually
from servers import serving

import sfw_sandbox


@pytest.fixture
def site(tmp_path):
    (tmp_path / "site").mkdir()
    (tmp_path / "site/a").write_text("hello")
    with serving(tmp_path / "site") as server:
        yield server


def test_a_sandbox_that_began_with_no_network_gains_and_loses_a_host(sfw, site):
    sfw("create", "--id=b")
    assert sfw("exec", "b", "printenv", "http_proxy").stdout == ""
    (hint,) = sfw.json("exec", "--json", "b", "curl", "example.com")["hints"]
    assert hint.endswith("run: sfw-sandbox allow b example.com")
    assert sfw("allow", "b", site.address, "example.com").stdout == f"{site.address}\nexample.com\n"
    script = f"curl -s {site.url}/a; curl -s --noproxy '*' {site.url}/a; getent hosts example.com"
    assert sfw("exec", "b", "sh", "-c", script).stdout.startswith("hellohello127.128.")
    assert sfw.json("allow", "--json", "--remove", "b", "EXAMPLE.com")["allow_net"] == [
        site.address
    ]
    assert sfw.json("status", "--json", "b")["allow_net"] == [site.address]
    refused = sfw.json("exec", "--json", "b", "curl", "example.com")["stdout"]
    assert refused.endswith("run: sfw-sandbox allow b example.com:80\n")
    sfw("allow", "--remove", "b", site.address)
    assert sfw("exec", "b", "sh", "-c", script).stdout == ""


def test_a_running_program_gains_a_host_and_is_cut_off_from_it(project, site):
    code = f"""import socket, time
while (sock := socket.socket()).connect_ex(("127.0.0.1", {site.server_port})):
    time.sleep(0.05)
print("connected", flush=True)
print(sock.recv(1))"""
    run = sfw_sandbox.start(["python3", "-c", code])
    run.allow(site.address)
    eventually(lambda: run.logs() and run.status().contacted_hosts)
    assert run.allow(site.address, remove=True) == []
    assert run.wait(30).stdout == b"connected\nb''\n"


def test_a_mistake_changes_nothing(own_sfw):
    own_sfw("create", "--id=b", "--allow-net=example.com")
    own_sfw("create", "--id=open", "--network=host")
    job = own_sfw("exec", "-d", "b", "sleep", "60").stdout.strip()
    for words, said in (
        (["b", "example.org", "https://example.net"], "no scheme"),
        (["--remove", "b", "example.org"], "not on the list"),
        (["open", "example.org"], "whole network"),
        ([job, "example.org"], "a job in b"),
        (["b", *(f"{'a' * 60}.{n}.example.com" for n in range(500))], "32 KiB"),
    ):
        assert_refused(own_sfw("allow", *words), said)
    assert json.loads(own_sfw("allow", "--json", "b").stdout)["allow_net"] == ["example.com"]
    own_sfw("kill", "b")
    own_sfw("wait", "b")
    assert_refused(own_sfw("allow", "b", "example.org"), "not running")


def test_a_host_that_was_allowed_meanwhile_gets_no_hint(own_sfw):
    own_sfw("create", "--id=b")
    script = "getent hosts a.example.com b.example.com; echo tried; read line; false"
    with own_sfw.start("exec", "--report=r", "b", "sh", "-c", script, stdin=subprocess.PIPE) as job:
        assert job.stdout.readline() == b"tried\n"
        own_sfw("allow", "b", "a.example.com")
        job.communicate(b"\n")
    (hint,) = json.loads((own_sfw.project / "r").read_text())["hints"]
    assert hint.endswith("allow b b.example.com")
