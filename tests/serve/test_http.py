import base64
import re
import shutil
import signal
import socket
import stat

import jsonschema
import pytest
from harness import assert_refused, eventually
from serving import TOKEN, reply_on, served

from sfw_sandbox import Limits
from sfw_sandbox._serve.http import gate, jobs
from sfw_sandbox._serve.requests import FIELDS

TRUE = {"argv": ["true"]}


def sleeper(name):
    """A job that shows in a shared directory that it runs, and waits there for its end."""
    return {"argv": ["sh", "-c", f"touch /s/{name}; until [ -e /s/go ]; do sleep 0.05; done"]}


def test_jobs_match_the_description(own_sfw):
    with served(own_sfw, "--max-body=1m") as server:
        described = server.ask("/openapi.json").json
        schemas = described["components"]["schemas"]
        assert set(described["paths"]) == {route.path for route in jobs.routes(None)}
        assert set(schemas["Job"]["properties"]) == set(FIELDS)
        assert set(schemas["Limits"]["properties"]) == set(Limits._fields)

        def check(path, body, status, **options):
            reply = server.ask(path, body, **options)
            assert reply.status == status, reply
            operation = described["paths"][path]["get" if body is None else "post"]
            content = operation["responses"][str(status)]["content"]
            jsonschema.validate(
                reply.json, described | content[reply.headers["Content-Type"]]["schema"]
            )
            if status == 200 and body:
                jsonschema.validate(body, described | {"$ref": "#/components/schemas/Job"})
            return reply.json

        assert check("/healthz", None, 200, token=None) == {"ok": True}
        job = {"id": [1], "argv": ["sh", "-c", "cat - a >b; printf '\\377'"], "stdin": "x"}
        result = check("/v1/jobs", job | {"files": {"a": "y"}, "fetch": ["b"]}, 200)
        assert (result["id"], result["files"]["b"]["content_b64"]) == ([1], "eHk=")
        code = "def main(n): open('artifacts/a.csv', 'w'); print('x' * 900_000); return n"
        result = check("/v1/jobs", {"code": code, "args": {"n": 2}}, 200)
        assert (result["value"], len(result["stdout"])) == (2, 900_001)
        assert check("/v1/jobs", {"code": "?", "lang": "c"}, 200)["compile"]["exit_code"] == 1
        for bad in (b"{", b"[" * 99_999, {}, TRUE | {"mounts": ["/"]}, TRUE | {"env": ["HOME"]}):
            check("/v1/jobs", bad, 400)
        check("/v1/jobs", TRUE, 401, token=None)
        check("/v1/jobs", TRUE, 403, Origin="null")
        check("/v1/jobs", b"", 413, Content_Length=str(1 << 40))
        check("/v1/jobs", iter([b" " * (1 << 20), b"{}"]), 413)


def test_who_may_ask(own_sfw):
    token_file = own_sfw.write("token", f"{TOKEN}\r\n".encode("utf-16"))
    flags = ("--token-file=token", "--cwd", "-eSFW_SANDBOX_TOKEN")
    with served(own_sfw, *flags, token="from-the-variable") as server:
        basic = "Basic " + base64.b64encode(f"any:{TOKEN}".encode()).decode()
        requests = [
            (200, {}),
            (200, {"token": None, "Authorization": basic, "Host": "localhost:1"}),
            (401, {"token": TOKEN[:-1]}),
            (401, {"token": None, "Authorization": "Basic \xff"}),
            (403, {"Origin": server.url}),
            (403, {"Sec_Fetch_Site": "cross-site"}),
            (403, {"Host": "example.com"}),
        ]
        for status, options in requests:
            assert server.ask("/openapi.json", **options).status == status, options
        for path in ("/playground/", "/ragflow/", "/fusion/v1/ping"):
            assert (server.ask(path, token=None).status, server.ask(path).status) == (401, 200)
        assert server.ask(f"/{TOKEN}%0a%1b?{TOKEN}").status == 404
        own_sfw.write("other", "readable")
        seen = server.job(argv=["sh", "-c", "env; cat other; wc -c <token"])["stdout"]
        assert ("TOKEN" in seen, seen.endswith("readable0\n")) == (False, True)
    lines = server.log.read_text().splitlines()
    assert len(lines) == len(requests) + 8
    assert not [line for line in lines if TOKEN in line or not line.isprintable()]
    token_file.write_text("\n")
    assert_refused(own_sfw("serve", *flags), "invalid token")
    own_sfw.write(".env", "SFW_SANDBOX_TOKEN=a")
    assert_refused(own_sfw("serve", "--env-file=.env"), "would see")


@pytest.mark.parametrize("host", ["127.0.0.1.example.com", "localhost@example.com", "[", ""])
def test_a_name_that_a_page_could_own(host):
    assert (gate.is_local_name(host), gate.is_local_name("[::1]:80")) == (False, True)


def test_limits_are_ceilings_and_the_host_stays_unknown(own_sfw):
    secret = own_sfw.write("secret", "hidden")
    data = own_sfw.folder("data")
    with served(
        own_sfw, "-t20", "-m256", "--max-output=1k", "--trace", f"--ro={data}:/d"
    ) as server:
        lifted = dict.fromkeys(Limits._fields) | {"tmp_mib": 9999, "max_processes": 9999}
        usual = server.job(**TRUE)["limits"]
        assert server.job(**TRUE, limits=lifted)["limits"] == usual
        assert server.job(**TRUE, timeout="1h")["limits"]["timeout"] == 20
        assert server.job(argv=["sleep", "9"], timeout=0.1)["status"] == "timeout"
        built = server.job(code="?", lang="c", compile_limits={"timeout": "none"})["compile"]
        assert built["limits"] == usual
        failed = server.job(argv=["cat", str(secret)])
        assert (failed["exit_code"], failed["hints"], "trace" in failed) == (1, [], False)
        shutil.rmtree(data)
        broken = server.ask("/v1/jobs", TRUE)
        assert broken.status in (500, 503)
        assert str(data) not in broken.body.decode()
        eventually(lambda: str(data) in server.log.read_text())
        eventually(lambda: server.ask("/v1/jobs", TRUE) and server.ask("/healthz").status == 503)


def test_the_queue_slow_clients_and_term(own_sfw):
    shared = own_sfw.folder("shared")
    with served(own_sfw, "-j1", "--max-queue=1", f"--rw={shared}:/s") as server:
        slow = server.send("/v1/jobs", b"{", Content_Length="9")
        vanishing = server.send("/v1/jobs", sleeper("a"))
        eventually((shared / "a").exists)
        running = server.send("/v1/jobs", sleeper("b"))
        assert server.ask("/healthz").status == 200
        busy = server.ask("/v1/jobs", TRUE)
        assert (busy.status, busy.headers["Retry-After"]) == (503, "1")
        assert server.ask("/ragflow/run", {"code_b64": ""}).json["exit_code"] == -10
        assert server.ask("/fusion/run_code", {"code": "", "language": "bash"}).status == 504
        vanishing.sock.send(b"GET")
        vanishing.close()
        eventually((shared / "b").exists)
        waiting = server.send("/v1/jobs", TRUE)
        assert server.ask("/healthz").status == 200
        slow.close()
        server.process.send_signal(signal.SIGHUP)
        eventually(lambda: not is_listening(server))
        assert reply_on(waiting).status == 503
        (shared / "go").touch()
        assert reply_on(running).json["exit_code"] == 0
        assert server.process.wait(30) == 0
    assert not list(own_sfw.state.glob("live/*"))


def is_listening(server):
    with socket.socket() as probe:
        return not probe.connect_ex(("127.0.0.1", int(server.url.rpartition(":")[2])))


def test_a_token_is_made_unless_the_socket_is_private(own_sfw):
    with served(own_sfw, token="") as server:
        token = re.search(r"token is (\w+)", server.log.read_text())[1]
        assert [server.ask("/v1/jobs", TRUE, token=t).status for t in (token, "")] == [200, 401]
        assert_refused(own_sfw("serve", f"--listen={server.url[7:]}"), "cannot listen")
    path = own_sfw.base / "socket"
    with socket.socket(socket.AF_UNIX) as stale:
        stale.bind(str(path))
    with served(own_sfw, f"--listen=unix:{path}", token="") as server:
        assert stat.S_IMODE(path.stat().st_mode) == 0o600
        assert server.ask("/v1/jobs", TRUE, token=None).status == 200
    assert not path.exists()
    assert_refused(own_sfw("serve", f"--listen=unix:{own_sfw.write('file')}"), "cannot listen")
    assert_refused(own_sfw("serve", "--listen=8377"), "ADDRESS:PORT")


@pytest.mark.parametrize("verb", ["serve", "mcp"])
def test_a_missing_extra_is_named(own_sfw, public_install, verb):
    assert_refused(own_sfw.host(public_install[0], verb), f"sfw-sandbox[{verb}]")
