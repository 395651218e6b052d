import base64
import hashlib
import os
import socket
import ssl
import subprocess

import pytest
from servers import Files, serving

import sfw_sandbox
from sfw_sandbox._net import dialling, duplex, heads, proxy, routes

RAW = """
import os, socket, sys
def connect():
    return socket.create_connection(("127.0.0.1", int(os.environ["http_proxy"].split(":")[2])))
def ask(data):
    s = connect(); s.sendall(data)
    return s.makefile("rb").read()
"""


class Echo(Files):
    protocol_version = "HTTP/1.1"

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        self.answer(hashlib.sha256(body).hexdigest().encode())

    def do_OPTIONS(self):
        self.send_response(101 if "Upgrade" in self.headers else 200)
        self.send_header("Upgrade", "loud")
        self.send_header("X-Long", self.path + "x" * 20_000)
        self.end_headers()
        self.wfile.write(self.rfile.readline().upper())
        self.close_connection = True

    def do_CONNECT(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(self.rfile.readline().upper())
        self.close_connection = True

    def answer(self, body):
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


@pytest.fixture
def site(tmp_path):
    (tmp_path / "site").mkdir()
    (tmp_path / "site/a").write_text("hello")
    with serving(tmp_path / "site", Echo) as server:
        server.folder = tmp_path / "site"
        yield server


def inside(code, *allowed):
    config = sfw_sandbox.Config(allow_net=allowed, limits=sfw_sandbox.Limits(timeout=60))
    return sfw_sandbox.run(["python3", "-c", RAW + code], config, text=True, check=True)


def test_only_the_allowed_service_is_reached(sfw, site):
    with serving(site.folder) as other:
        script = f"curl -s {site.url}/a {other.url}/a; curl -s --noproxy '*' {other.url}/a"
        report = sfw.report("--allow-net", site.address, "sh", "-c", script)
        assert other.requests == []
    denial = f"{other.address} is not allowed; add --allow-net {other.address}"
    assert (report["stdout"], report["exit_code"]) == (f"hellosfw-sandbox: {denial}\n", 7)
    assert report["denied_hosts"] == [other.address]
    assert report["hints"][-1].endswith(f"--allow-net {other.address}")
    assert len(site.requests) == 1


def test_tls_downloads_and_uploads_arrive_whole(own_sfw, site):
    data = os.urandom(20 << 20)
    (site.folder / "big").write_bytes(data)
    subject = ["-subj", "/CN=localhost", "-addext", "subjectAltName=DNS:localhost"]
    make = [
        "openssl",
        "req",
        "-x509",
        "-newkey",
        "rsa:2048",
        "-nodes",
        "-keyout",
        "key",
        "-out",
        "cert",
    ]
    subprocess.run([*make, *subject], cwd=own_sfw.project, check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(own_sfw.project / "cert", own_sfw.project / "key")
    with serving(site.folder, Echo, tls) as secure:
        place = f"localhost:{secure.server_port}"
        script = f"""for url in https://{place} {site.url}; do
            curl -sS --cacert cert -o /tmp/big $url/big
            curl -sS --cacert cert --data-binary @/tmp/big $url
        done"""
        done = own_sfw.sh(script, "--allow-net", place, "--allow-net", site.address)
    assert (done.stdout, done.stderr) == (hashlib.sha256(data).hexdigest() * 2, "")


@pytest.mark.parametrize("rule", ["example.com", "127.0.0.1:9"])
def test_a_server_started_inside_stays_reachable(own_sfw, rule):
    own_sfw.write("a", "inner")
    script = "python3 -m http.server -b 127.0.0.1 8000 2>/dev/null >&2 &"
    script += "until curl -sf localhost:8000/a; do sleep 0.1; done"
    assert own_sfw.sh(script, "--allow-net", rule, "-t30").stdout == "inner"


def test_git_and_npm_need_no_set_up(own_sfw, site):
    identity = "-c user.name=Test -c user.email=test@example.com"
    own_sfw.write("package/package.json", '{"name": "tiny", "version": "1.0.0"}')
    own_sfw.bash(
        f"git init -q && git add . && git {identity} commit -qm first && git update-server-info && "
        f"cp -r .git {site.folder}/repo.git && tar czf {site.folder}/tiny.tgz package"
    )
    script = f"cd /tmp && git clone -q {site.url}/repo.git && cd repo && ls && "
    script += f"npm i -s --no-audit --no-update-notifier {site.url}/tiny.tgz && ls node_modules"
    path = {"PATH": os.environ["PATH"]}
    assert own_sfw.sh(script, "--allow-net", site.address, env=path).stdout == "package\ntiny\n"


def test_an_upgrade_long_reply_headers_and_an_address_as_it_was_typed(project, site):
    head = rf"OPTIONS {site.url}/?q=café HTTP/1.1\r\nHost: a\r\nUpgrade: loud\r\n\r\n"
    said = inside(rf'print(ask("{head}quiet\n".encode()))', site.address).stdout
    assert said.startswith("b'HTTP/1.1 101") and "q=caf%C3%A9xxx" in said and "QUIET" in said


def test_an_address_that_does_not_answer_holds_up_no_other(site, monkeypatch):
    monkeypatch.setattr(dialling, "CONNECT_SECONDS", 600)
    with (
        socket.create_server(("127.0.0.2", site.server_port), backlog=0) as deaf,
        socket.create_connection(deaf.getsockname()),  # Its queue is full, so the next one waits.
        dialling.connect(["127.0.0.2", "127.0.0.1"], site.server_port) as sock,
    ):
        assert sock.getpeername()[0] == "127.0.0.1"
    assert dialling.in_turns(["::1", "::2", "::3", "127.0.0.1"]) == [
        "::1",
        "127.0.0.1",
        "::2",
        "::3",
    ]


def test_each_exec_gets_its_own_denials(own_sfw, site):
    own_sfw("create", "--id=box", "--allow-net", site.address)
    for url, denied in (("https://example.com", ["example.com:443"]), (f"{site.url}/a", [])):
        assert own_sfw.json("exec", "--json", "box", "curl", url)["denied_hosts"] == denied
    assert own_sfw.json("status", "--json", "box")["denied_hosts"] == ["example.com:443"]


def test_the_checked_address_is_the_one_connected_to(project, site, monkeypatch):
    asked = []
    monkeypatch.setattr(routes, "resolve", lambda name: asked.append(name) or ["127.0.0.1"])
    place = f"example.com:{site.server_port}"
    code = f"print(ask(b'GET http://{place}/a HTTP/1.1\\r\\nHost: other.example\\r\\n\\r\\n'))"
    assert inside(code, place).denied_hosts == [site.address]
    assert "hello" in inside(code, place, site.address).stdout
    assert asked == ["example.com"] * 2
    assert [request.headers["Host"] for request in site.requests] == [place]


def test_the_callers_proxy_is_used_and_its_credentials_stay_outside(project, site, monkeypatch):
    monkeypatch.setattr(routes, "resolve", lambda name: [])
    monkeypatch.setenv("all_proxy", f"http://me:hunter%32@{site.address}")
    code = r"""
print(os.environ, ask(b"CONNECT example.com:443 HTTP/1.1\r\nHost: a\r\n\r\ntunnelled\n"))
print(ask(b"POST http://example.com/x HTTP/1.1\r\nHost: a\r\nContent-Length: 0\r\n\r\n"))
print(ask(b"TRACE http://example.com/ HTTP/1.1\r\nHost: a\r\n\r\n"))
print(ask(b"GET http://example.org/ HTTP/1.1\r\nHost: a\r\n\r\n"))
"""
    secret = base64.b64encode(b"me:hunter2").decode()
    seen = inside(code, "example.com").stdout
    assert "TUNNELLED" in seen
    assert "hunter" not in seen and secret not in seen
    assert [
        (request.path, request.headers["Proxy-Authorization"]) for request in site.requests
    ] == [
        ("example.com:443", f"Basic {secret}"),
        ("http://example.com/x", f"Basic {secret}"),
    ]


def test_headers_connections_and_idle_time_are_bounded(project, site, monkeypatch):
    monkeypatch.setattr(proxy, "MAX_CONNECTIONS", 2)
    monkeypatch.setattr(heads, "HEADER_SECONDS", 1.5)
    monkeypatch.setattr(duplex, "IDLE_SECONDS", 1)
    code = rf"""
import select
get = b"GET {site.url}/a HTTP/1.1\r\nHost: a\r\nX: %s\r\n\r\n"
print(ask(get % (b"x" * 1000))[9:12], ask(get % (b"x" * 50000))[9:12], ask(b"junk\r\n\r\n")[9:12])
print(ask(b"CONNECT {site.address} HTTP/1.1\r\nHost: a\r\n\r\n")[9:12])
silent = [connect(), connect()]
print(ask(get % b"x")[9:12], bool(select.select(silent, [], [], 0.3)[0]))
"""
    assert inside(code, site.address).stdout.split() == [
        *("b'200'", "b'431'", "b'400'", "b'200'", "b'200'", "True")
    ]


def test_each_job_in_a_reused_sandbox_has_a_proxy_of_its_own(project):
    config = sfw_sandbox.Config(allow_net=["localhost:1"])
    script = "curl -s localhost:$0 >/dev/null; ls /proc/1/fd | wc -l"
    with sfw_sandbox.Pool(config, size=1, reuse=20) as pool:
        results = [pool.run(["sh", "-c", script, str(port)]) for port in range(2, 14)]
    assert [result.denied_hosts for result in results] == [[f"localhost:{n}"] for n in range(2, 14)]
    assert len({result.id for result in results}) == 1
    assert int(results[-1].stdout) < int(results[0].stdout) + 10
