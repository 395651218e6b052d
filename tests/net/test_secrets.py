"""A command uses a token, and can never read it."""

import base64
import hashlib
import json
import os
import pickle
import subprocess

import pytest
from harness import assert_refused
from origin import TOKEN, origin

import sfw_sandbox
from sfw_sandbox import Config, Secret
from sfw_sandbox._config.value import pack
from sfw_sandbox._job.sources import prepare

CURL = 'curl -sS -H "Authorization: Bearer $KEY"'
PYTHON = "import os, sys, {0}; print({0}.get(sys.argv[1], auth=('me', os.environ['KEY'])).text)"
SOURCES = {
    "fetch.js": """require("https").get(process.argv[2], {headers: {"x-api-key": process.env.KEY}},
        reply => reply.pipe(process.stdout))""",
    "A.java": """class A { public static void main(String[] url) throws Exception {
        var connection = new java.net.URL(url[0]).openConnection();
        connection.setRequestProperty("X-Api-Key", System.getenv("KEY"));
        connection.getInputStream().transferTo(System.out); } }""",
    "main.go": """package main
        import ("io"; "net/http"; "os")
        func main() { request, _ := http.NewRequest("GET", os.Args[1], nil)
        request.SetBasicAuth(os.Getenv("KEY"), "")
        reply, err := http.DefaultClient.Do(request); if err != nil { panic(err) }
        io.Copy(os.Stdout, reply.Body) }""",
}
# TLS to the first argument, with the name in the second, through the proxy.
RAW = r"""
import os, socket, ssl, sys
def connect(name="localhost", protocols=["http/1.1"], context=None):
    sock = socket.create_connection(("127.0.0.1", int(os.environ["https_proxy"].split(":")[2])))
    sock.sendall(f"CONNECT {sys.argv[1]} HTTP/1.1\r\nHost: a\r\n\r\n".encode())
    sock.recv(999)
    context = context or ssl.create_default_context()
    context.check_hostname = False
    context.set_alpn_protocols(protocols)
    return context.wrap_socket(sock, server_hostname=name)
def ask(sock, path, host=sys.argv[1], more=""):
    key = os.environ["KEY"]
    sock.sendall(f"GET {path} HTTP/1.1\r\nHost: {host}\r\nX-Api-Key: {key}\r\n{more}\r\n".encode())
    return sock.recv(9999)[9:12].decode()
"""


def run(script, api, **settings):
    config = Config(**{"secrets": [f"KEY@{api.place}"]} | settings)
    return sfw_sandbox.run(["sh", "-c", script], config, text=True, timeout=100)


def raw(code, place, **settings):
    config = Config(secrets=[f"KEY@{place}"], **settings)
    return sfw_sandbox.run(["python3", "-c", RAW + code, place], config, text=True, timeout=60)


def test_clients_need_no_set_up(project, api, monkeypatch, all_clients):
    monkeypatch.setenv("PATH", all_clients)
    for name, text in SOURCES.items():
        (project / name).write_text(text)
    repository = (
        "git init -q r; cd r; echo welcome >f; git add f; git commit -qm 1; git update-server-info"
    )
    identity = dict.fromkeys(("EMAIL", "GIT_AUTHOR_NAME", "GIT_COMMITTER_NAME"), "a@example.com")
    subprocess.run(["sh", "-ec", repository], cwd=api.site, env=os.environ | identity, check=True)
    subprocess.run(["go", "build", "main.go"], check=True)
    url = f"{api.url}/hello"
    script = f"""{CURL} {url}; curl -sSu "$KEY:" --noproxy '*' {url}
        for client in "node fetch.js" "java A.java" ./main; do $client {url}; done
        python -c "{PYTHON.format("requests")}" {url}; python -c "{PYTHON.format("httpx")}" {url}
        git clone -q https://me:$KEY@{api.place}/r/.git /tmp/r; cat /tmp/r/f"""
    result = run(script, api)
    assert (result.stdout.split(), result.stderr) == (["welcome"] * 8, "")
    assert sum(result.secrets["KEY"]["used"].values()) >= 8


@pytest.mark.as_root
@pytest.mark.without_unshare
def test_the_value_is_nowhere_inside_and_in_nothing_that_is_stored(sfw, api):
    sfw.write("settings.txt", f"KEY={TOKEN}\nURL=https://me:{TOKEN}@example.com\nOTHER=plain\n")
    env = {"SSL_CERT_FILE": str(sfw.write("../ca.pem", api.certificate.read_text()))}
    flags = ["--env-file=settings.txt", f"--secret=KEY@{api.place}", "--cow", "--cache"]
    assert sfw("profile", "save", "p", *flags, env=env).returncode == 0
    said = [sfw("create", "--id=b", "--profile=p", *more, env=env) for more in (["--dry-run"], [])]
    search = f"""{CURL} -i {api.url}/echo | tee echoed ~/echoed; curl -su ":$KEY" {api.url}/echo
        echo; {CURL} {api.url}/hello; env; cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline
        grep -rsah '' /etc /tmp /.sfw-sandbox /var/tmp /dev/shm ."""
    said.append(sfw("exec", "-e", "KEY", "b", "sh", "-c", search, env={"KEY": TOKEN}))
    assert {"welcome", "OTHER=plain"} <= set(said[-1].stdout.split())
    assert "*" * len(TOKEN) in said[-1].stdout
    said += [sfw(*words, "b") for words in (["status", "--json"], ["diff"])]
    assert json.loads(said[-2].stdout)["secrets"]["KEY"]["used"] == {api.place: 3}
    stored = [
        p.read_bytes() for p in sfw.base.rglob("*") if p.is_file() and p.name != "settings.txt"
    ]
    stored += [
        repr((p.cmdline(), p.environ())).encode() for p in sfw.processes() if os.geteuid() == 0
    ]
    sfw("rm", "--force", "b")
    everything = b"".join(stored) + os.fsencode("".join(s.stdout + s.stderr for s in said))
    for form in (b"canary", base64.b64encode(f":{TOKEN}".encode())[4:-4], b"PRIVATE KEY--"):
        assert form not in everything


def test_a_python_with_no_memory_files_like_condas(project, api, monkeypatch):
    monkeypatch.delattr(os, "memfd_create", raising=False)
    assert run(f"{CURL} {api.url}/hello", api).stdout == "welcome\n"


def test_no_plan_or_repr_has_it(project, api):
    config = Config(secrets=[secret := Secret("OWN", [api.place], TOKEN)])
    plan = prepare(config)
    shown = [secret, str(secret), config, plan, pack(plan), sfw_sandbox.dry_run([], config)]
    assert "canary" not in repr(shown)
    slip = sfw_sandbox.start(["echo", f"Bearer {TOKEN}"], config)
    assert slip.wait().stdout.startswith(b"Bearer sfw-placeholder")
    assert sfw_sandbox.run(["sh", "-c", 'env | grep -c "$0"', TOKEN], config).stdout == b"0\n"
    assert "canary" not in repr(slip.status())
    assert pickle.loads(pickle.dumps(config)) == config
    with sfw_sandbox.Pool(config, size=1, reuse=2) as pool:
        for _ in range(2):
            result = pool.run(["sh", "-c", f'curl -s -H "X-Api-Key: $OWN" {api.url}/hello'])
            assert (result.stdout, result.secrets["OWN"]["used"]) == (b"welcome\n", {api.place: 1})


def test_it_goes_only_to_its_host_and_only_in_authentication_headers(project, api, looked_up):
    own, other = (f"{name}.example.com:{api.server_port}" for name in ("api", "other"))
    script = f"""{CURL} -H "X-Note: $KEY" "https://{own}/hello?$KEY"; {CURL} https://{other}/hello
        {CURL} --location-trusted "https://{own}/away?https://{other}/hello"; exit 1"""
    result = run(script, api, secrets=[f"KEY@{own}"], allow_net=[other, api.address])
    assert result.stdout.split() == ["welcome", "unknown", "unknown"]
    assert "canary" not in api.requests[0].path + api.requests[0].headers["X-Note"]
    strays = [f"{own}, in the URL", f"{own}, in the header X-Note"]
    assert result.secrets == {"KEY": {"used": {own: 2}, "also_sent_to": strays}}
    assert "authentication headers" in result.hints[0]


def test_the_name_dialled_the_tls_name_and_host_must_agree(project, api, looked_up):
    code = """
print(ask(connect("api.example.com"), "/hello"))
print(ask(connect("api.example.com"), "/hello", "other.example.com"))
print(ask(connect("api.example.com"), "https://other.example.com/hello"))
connect("other.example.com")"""
    result = raw(code, f"api.example.com:{api.server_port}", allow_net=[api.address])
    assert result.stdout.split() == ["200", "421", "405"]
    assert ("UNRECOGNIZED_NAME" in result.stderr, len(api.requests)) == (True, 1)


def test_the_real_server_is_verified(project, api, monkeypatch, looked_up):
    wrong = f"wrong.example.com:{api.server_port}"
    result = run(
        f"{CURL} -k https://{wrong}/", api, secrets=[f"KEY@{wrong}"], allow_net=[api.address]
    )
    assert "cannot verify" in result.stdout
    monkeypatch.delenv("SSL_CERT_FILE")
    assert "cannot verify" in run(f"{CURL} -k {api.url}/hello", api).stdout
    assert api.requests == []


def test_in_the_clear_it_goes_only_to_the_hosts_loopback(project, api, tmp_path, monkeypatch):
    with origin(tmp_path, is_secure=False) as plain:
        tunnelled = f"{CURL} {plain.url}/hello; {CURL} -p {plain.url}/hello"
        assert run(tunnelled, plain).stdout == "welcome\n" * 2
        listener = f"""python3 -c 'import socket
s = socket.create_server(("", {plain.server_port}))
open("/tmp/up", "w"); print(s.accept()[0].recv(999))' & until [ -e /tmp/up ]; do sleep .1; done"""
        heard = run(f"{listener}; {CURL} {plain.url}/hello; wait", plain).stdout
        assert ("Bearer sfw-placeholder" in heard, len(plain.requests)) == (True, 2)
        # The server stands in for a proxy of the caller's, so no other address is dialled.
        monkeypatch.setenv("http_proxy", plain.url)
        monkeypatch.setattr("sfw_sandbox._net.routes.resolve", lambda name: [])
        result = run(f"{CURL} http://example.com/", plain, secrets=["KEY@example.com"])
        assert ("in the clear" in result.stdout, len(plain.requests)) == (True, 2)


def test_streams_uploads_and_compressed_replies(project, api):
    script = f"""{CURL} -N {api.url}/stream | (read a; echo $a; {CURL} {api.url}/go; cat)
        yes | head -c 40M >/tmp/big; {CURL} -T /tmp/big {api.url}/; echo
        {CURL} -T - {api.url}/up </tmp/big; echo
        {CURL} -I {api.url}/hello {api.url}/hello | grep -c OK
        {CURL} --compressed {api.url}/zipped '{api.url}/zipped?'"""
    result, digest = run(script, api), hashlib.sha256(b"y\n" * (20 << 20)).hexdigest()
    assert result.stdout.split() == ["first", "*" * len(TOKEN), digest, digest, "2", "/zipped"]
    assert "cut off" in result.hints[0]


def test_a_slow_upload_is_not_idle(project, api, monkeypatch):
    monkeypatch.setattr("sfw_sandbox._net.duplex.IDLE_SECONDS", 3)
    script = f"for n in $(seq 20); do echo; sleep .2; done | {CURL} -T - {api.url}/up"
    assert run(script, api).stdout == hashlib.sha256(b"\n" * 20).hexdigest()


def test_a_websocket(project, api):
    code = r"""
print(ask(sock := connect(), "/socket", more="Upgrade: websocket\r\nConnection: Upgrade\r\n"))
for text in (b"made", b"a token"):
    sock.sendall(text + b"\n")
    print(sock.recv(99)[2:].decode())"""
    assert raw(code, api.place).stdout.split() == ["101", "made", "a", "*" * len(TOKEN)]


@pytest.mark.parametrize(
    "code",
    [
        "connect(context=ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT))",
        "s = connect(protocols=['h2']); s.send(b'PRI * HTTP/2.0\\n\\n'); s.recv(9); exit(1)",
    ],
    ids=["pins", "h2"],
)
def test_a_client_that_cannot_work_gets_a_hint(project, api, code):
    assert "pins certificates or needs HTTP/2" in raw(code, api.place).hints[0]


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--secret=MISSING@example.com"], "export MISSING"),
        (["--secret=KEY@*"], "anyone"),
        (["--secret=KEY@example.com,*.com"], "anyone"),
        (["--secret=KEY@https://example.com"], "no scheme"),
        ([f"--secret=KEY={TOKEN}@example.com"], "never its value"),
        (["--secret=canary"], "NAME@HOST"),
        (["--secret=KEY@example.com", f"-eKEY={TOKEN}"], "--env-file"),
        (["--secret=SHORT@example.com"], "too short"),
        (["--secret=LINES@example.com"], "line break"),
        (["--secret=KEY@example.com", "--network=host"], "bypass"),
        (["--index-credentials"], "--allow-net"),
    ],
)
def test_a_mistake_is_named_before_the_boot(own_sfw, flags, words):
    env = {"KEY": TOKEN, "SHORT": "abc", "LINES": "canary\nX: y"}
    assert_refused(done := own_sfw("run", *flags, "--", "true", env=env), words)
    stored = b"".join(path.read_bytes() for path in own_sfw.state.rglob("*") if path.is_file())
    assert b"canary" not in done.stderr.encode() + stored


def test_a_missing_extra_is_named(project, api, monkeypatch):
    monkeypatch.setattr("importlib.util.find_spec", lambda name: None)
    with pytest.raises(sfw_sandbox.SandboxError, match=r"\[secrets\] extra"):
        run("true", api)
