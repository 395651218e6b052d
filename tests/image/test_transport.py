"""`image pull` from a small server that does what a real registry never would."""

import contextlib
import email.utils
import json
import random
import select
import socket
import ssl
import threading
import time

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec
from harness import assert_refused, eventually
from images import contents, file, in_store, layer
from registries import AUTH, BASIC, PASSWORD, USER, certificate, serve, store_login

from sfw_sandbox import SandboxError, list_images, pull_image
from sfw_sandbox._image import transport
from sfw_sandbox._net import dialling, netrules

DATA = random.Random(0).randbytes(50_000)
LAYERS = [layer(file("a", "1")), layer(file("b", DATA))]
FLAT = {"a": b"1", "b": DATA}


class Fake:
    """Serves one image. `trouble(request)` may answer first, and says whether it did."""

    def __init__(self, layout):
        self.blobs = {f"sha256:{p.name}": p.read_bytes() for p in layout.glob("blobs/sha256/*")}
        self.top = json.loads((layout / "index.json").read_text())["manifests"][0]["digest"]
        self.layers = [each["digest"] for each in json.loads(self.blobs[self.top])["layers"]]
        self.trouble = lambda request: False

    def __call__(self, request):
        request.wanted = request.path.partition("?")[0].rpartition("/")[2]
        request.data = self.blobs.get(self.top if request.wanted == "1" else request.wanted)
        request.is_last_layer = request.wanted == self.layers[-1]
        if not (request.wanted and self.trouble(request)):
            request.reply(200 if request.data else 404, request.data or b"")

    def asked_for(self, digest):
        return [request for request in self.server.seen if request.path.endswith(digest)]


@pytest.fixture
def start_fake(make_layout):
    with contextlib.ExitStack() as stack:

        def start(tls=None):
            fake = Fake(make_layout(*LAYERS))
            fake.server = stack.enter_context(serve(fake, tls))
            fake.name = f"{fake.server.host}/app:1"
            return fake

        yield start


@pytest.fixture
def fake(start_fake):
    return start_fake()


@pytest.mark.parametrize("part", ["manifest", "header", "config", "layer", "longer", "endless"])
def test_content_that_is_not_what_was_asked_for_is_refused(fake, part):
    name, manifest = fake.name, json.loads(fake.blobs[fake.top])
    if part == "manifest":
        name = f"{name}@{fake.top}"
        fake.blobs[fake.top] += b" "
    elif part == "header":
        stated = {"Docker-Content-Digest": fake.layers[0]}
        fake.trouble = lambda request: request.reply(200, request.data, stated)
    elif part == "endless":
        fake.blobs[fake.top] += b" " * (5 << 20)
    else:
        digest = manifest["config"]["digest"] if part == "config" else fake.layers[1]
        fake.blobs[digest] = fake.blobs[digest][: None if part == "longer" else -1] + b"!"
    with pytest.raises(SandboxError, match="4 MiB" if part == "endless" else "does not match"):
        pull_image(name)
    assert in_store() == []


@pytest.mark.parametrize("has_ranges", [True, False])
def test_a_cut_download_goes_on_from_where_it_was(fake, has_ranges):
    def cut(request):
        if not request.is_last_layer:
            return False
        size = len(request.data)
        start = int(request.headers.get("Range", "bytes=0-")[6:-1])
        end, start = start + 20_000, start * has_ranges
        headers = {"Content-Length": size - start, "Content-Range": f"bytes {start}-/{size}"}
        return request.reply(206 if start else 200, request.data[start:end], headers)

    fake.trouble, told = cut, []
    pull_image(fake.name, progress=lambda *step: told.append(step))
    assert contents(fake.name) == FLAT
    ranges = [request.headers["Range"] for request in fake.asked_for(fake.layers[1])]
    assert ranges == [None, "bytes=20000-", "bytes=40000-"]
    total = sum(len(fake.blobs[digest]) for digest in fake.layers)
    assert ("Downloading layer 2 of 2", total, total) in told


def test_a_busy_registry_is_waited_for_as_long_as_it_asks(fake, monkeypatch):
    pauses = []
    monkeypatch.setattr(transport.time, "sleep", pauses.append)
    later = email.utils.formatdate(time.time() + 50, usegmt=True)
    answers = [(429, "7"), (503, later), (500, "soon")]
    fake.trouble = lambda r: (
        answers and r.reply(answers[0][0], b"", {"Retry-After": answers.pop(0)[1]})
    )
    pull_image(fake.name)
    assert (pauses[0], 0 < pauses[1] <= 50, pauses[2:]) == (7, True, [0])
    answers.append((429, "3600"))
    with pytest.raises(SandboxError, match="429 Too Many Requests; try again in 3600 s"):
        pull_image(fake.name)


def test_a_failed_pull_keeps_the_layers_that_arrived(fake, monkeypatch):
    released = threading.Event()
    fake.trouble = lambda request: request.is_last_layer and released.wait(20)
    with monkeypatch.context() as patch, pytest.raises(SandboxError, match=r"no answer in 0\.2 s"):
        patch.setattr(transport, "TIMEOUT", 0.2)
        pull_image(fake.name)
    released.set()
    assert (list_images(), in_store()) == ([], [fake.layers[0][7:]])
    fake.trouble = lambda request: False
    fake.server.seen.clear()
    pull_image(fake.name)
    pull_image(fake.name)
    assert [len(fake.asked_for(digest)) for digest in fake.layers] == [0, 1]


def test_pulls_at_once_with_one_killed_leave_the_store_whole(sfw, fake):
    released = threading.Event()
    fake.trouble = lambda request: request.is_last_layer and not released.wait(60)
    pulls = [sfw.start("image", "pull", fake.name) for _ in range(3)]
    eventually(lambda: len(fake.asked_for(fake.layers[1])) == 3)
    pulls[0].kill()
    pulls[0].communicate()
    assert_refused(sfw("image", "rm", "other"), "no image")
    released.set()
    printed = {pull.communicate()[0].decode() for pull in pulls[1:]}
    assert printed == {image["id"] + "\n" for image in sfw.json("image", "list", "--json")}
    store = sfw.home / ".local/share/sfw-sandbox/images"
    assert [len(list((store / part).iterdir())) for part in ("blobs", "roots", "tmp")] == [2, 1, 0]
    assert sfw("image", "export", fake.name, "/dev/null").returncode == 0


def challenge(request, realm):
    return request.reply(401, b"", {"WWW-Authenticate": f'Bearer service="a,b", realm="{realm}"'})


def test_an_expired_token_is_renewed(fake):
    tokens = []

    def once_only(request):
        if request.wanted == "token":
            tokens.append(f"Bearer t{len(fake.server.seen)}")
            return request.reply(200, {"token": tokens[-1].split()[1]})
        if request.headers["Authorization"] in tokens:
            return tokens.clear()
        return challenge(request, f"http://{fake.server.host}/token")

    fake.trouble = once_only
    pull_image(fake.name)
    asked = [request.path for request in fake.server.seen if request.wanted == "token"]
    assert asked == ["/token?scope=repository%3Aapp%3Apull&service=a%2Cb"] * 4


def test_a_name_is_looked_up_once_and_that_answer_is_dialled(fake, monkeypatch):
    asked = []
    monkeypatch.setattr(dialling, "resolve", lambda name: asked.append(name) or ["127.0.0.1"])
    monkeypatch.setattr(socket, "getaddrinfo", None)
    pull_image(fake.name.replace("127.0.0.1", "localhost"))
    assert asked == ["localhost"]


def needs_basic(request):
    is_anonymous = request.headers["Authorization"] != BASIC
    return is_anonymous and request.reply(401, b"", {"WWW-Authenticate": 'Basic realm="r"'})


def redirect(request, host, scheme="http"):
    location = f"{scheme}://{host}/moved/{request.wanted}?signature=made-up-signature"
    return "moved" not in request.path and request.reply(307, b"", {"Location": location})


@pytest.mark.parametrize("is_same", [True, False])
def test_a_login_follows_a_redirect_only_on_its_own_host(fake, start_fake, is_same):
    target = fake if is_same else start_fake()
    store_login({"auths": {fake.server.host: AUTH}})
    fake.trouble = lambda request: needs_basic(request) or redirect(request, target.server.host)
    pull_image(fake.name)
    moved = [request for request in target.server.seen if "moved" in request.path]
    assert {request.headers["Authorization"] for request in moved} == {BASIC if is_same else None}


def test_a_host_that_we_are_sent_on_to_cannot_ask_for_the_login(fake, start_fake):
    other = start_fake()
    store_login({"auths": {fake.server.host: AUTH}})
    fake.trouble = lambda request: redirect(request, other.server.host)
    other.trouble = lambda request: challenge(request, f"http://{other.server.host}/token")
    with pytest.raises(SandboxError, match="no access") as refusal:
        pull_image(fake.name)
    assert [request.headers["Authorization"] for request in other.server.seen] == [None]
    assert "made-up" not in str(refusal.value)


def test_a_redirect_leads_to_no_file_and_not_round_for_ever(fake, tmp_path):
    (tmp_path / "manifest").write_bytes(fake.blobs[fake.top])
    for location, words in ((f"file://{tmp_path}/manifest", "not valid"), ("1", "without end")):
        fake.trouble = lambda request, to=location: request.reply(302, b"", {"Location": to})
        with pytest.raises(SandboxError, match=words):
            pull_image(fake.name)


@pytest.mark.parametrize("said", [PASSWORD, BASIC, "\x1b[2Jdenied"])
def test_no_message_repeats_a_credential_or_an_escape(fake, said):
    store_login({"auths": {fake.server.host: AUTH}})
    fake.trouble = lambda r: needs_basic(r) or r.reply(403, {"errors": [{"message": said}]})
    with pytest.raises(SandboxError, match="answered 403") as refusal:
        pull_image(fake.name)
    assert said not in str(refusal.value)
    assert ("denied" in str(refusal.value)) == ("denied" in said)


@pytest.fixture
def tls(tmp_path, monkeypatch):
    """A server's context, which the client trusts."""
    key, pem = ec.generate_private_key(ec.SECP256R1()), serialization.Encoding.PEM
    plain = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    (path := tmp_path / "server.pem").write_bytes(certificate(key).public_bytes(pem) + plain)
    monkeypatch.setenv("SSL_CERT_FILE", str(path))
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(path)
    return context


@pytest.fixture
def remote(start_fake, tls, monkeypatch):
    """On loopback like every server here, but the client takes only `localhost` for that."""
    monkeypatch.setattr(netrules, "is_loopback", lambda host: host == "localhost")
    return start_fake(tls)


def test_tls_on_loopback_is_found_and_checked(start_fake, tls, monkeypatch):
    name = start_fake(tls).name
    pull_image(name)
    monkeypatch.delenv("SSL_CERT_FILE")
    with pytest.raises(SandboxError, match=r"is not trusted .*SSL_CERT_FILE"):
        pull_image(name)


@pytest.mark.parametrize("how", ["redirect", "realm"])
def test_off_loopback_nothing_goes_in_clear_text_or_to_this_machine(remote, fake, how):
    store_login({"auths": {remote.server.host: AUTH}})
    local = f"localhost:{fake.server.server_port}"
    for host, words in ((fake.server.host, "over plain HTTP"), (local, "on this machine")):
        remote.trouble = lambda request, host=host: (
            challenge(request, f"http://{host}/t") if how == "realm" else redirect(request, host)
        )
        with pytest.raises(SandboxError, match=words):
            pull_image(remote.name)
    remote.trouble = needs_basic
    pull_image(remote.name)
    with pytest.raises(SandboxError, match="cannot reach"):
        pull_image(fake.name)
    assert fake.server.seen == []


def test_the_environments_proxy_is_used_off_loopback(remote, fake, monkeypatch):
    def tunnel(request):
        with socket.create_connection(remote.server.server_address) as onward:
            request.reply(200)
            peers = {onward: request.connection, request.connection: onward}
            while data := (source := select.select(peers, [], [])[0][0]).recv(1 << 16):
                peers[source].sendall(data)

    with serve(tunnel) as proxy:
        for variable in ("HTTPS_PROXY", "http_proxy"):
            monkeypatch.setenv(variable, f"http://{USER}:{PASSWORD}@{proxy.host}")
        pull_image(remote.name)
        asked = {(r.command, r.path, r.headers["Proxy-Authorization"]) for r in proxy.seen}
        assert asked == {("CONNECT", remote.server.host, BASIC)}
        proxy.answer = lambda request: request.reply(407)
        with pytest.raises(SandboxError, match=r"\(the proxy answered 407\)"):
            pull_image(remote.name)
        pull_image(fake.name.replace("127.0.0.1", "localhost"))
        monkeypatch.setenv("NO_PROXY", "127.0.0.0/8")
        pull_image(remote.name)
