"""Registries on loopback: Debian's real one, and a small server for what that cannot do."""

import base64
import contextlib
import datetime
import http.server
import ipaddress
import json
import re
import subprocess
import tempfile
import threading
import time
import urllib.parse
import urllib.request
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import padding, rsa
from harness import eventually

USER, PASSWORD, IDENTITY_TOKEN = "tester", "made-up-password", "made-up-identity-token"
BASIC = "Basic " + base64.b64encode(f"{USER}:{PASSWORD}".encode()).decode()
AUTH = {"auth": BASIC.split()[1]}
# The password under bcrypt, which is all that the registry's htpasswd takes.
_HASHED = "$2b$04$hbMLb6.kHa3wLcA1KqLR5eOZm0MoAiPSZGrgx6QqkEiE9.47PmK2W"
_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class _Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.seen.append(self)
        with contextlib.suppress(ConnectionError):
            self.server.answer(self)

    do_POST = do_CONNECT = do_GET

    def reply(self, status, body=b"", headers=None):
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in ({"Content-Length": len(data)} | (headers or {})).items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(data)
        return True

    def log_message(self, *arguments):
        pass


@contextlib.contextmanager
def serve(answer, tls=None):
    """`answer(request)` calls `request.reply`. The server has `host`, and the requests `seen`."""
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        server.answer, server.seen = answer, []
        server.host = f"127.0.0.1:{server.server_port}"
        thread = threading.Thread(target=server.serve_forever, args=[0.01])
        thread.start()
        try:
            yield server
        finally:
            server.shutdown()
            thread.join()


def certificate(key):
    """Self-signed, as PEM, for the loopback address."""
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "tests")])
    now, day = datetime.datetime.now(datetime.timezone.utc), datetime.timedelta(1)
    address = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    return builder.add_extension(address, False).sign(key, hashes.SHA256())


def _base64url(data):
    return base64.urlsafe_b64encode(data).rstrip(b"=")


class Registry:
    """Debian's docker-registry, as a context manager. `auth` is None, "basic" or "token".

    With tokens, anyone may pull, but from repositories under private/ only USER may.
    """

    def __init__(self, auth=None):
        self.auth = auth

    def __enter__(self):
        with contextlib.ExitStack() as stack:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="sfw-registry-")))
            settings = {
                "version": "0.1",
                "storage": {"filesystem": {"rootdirectory": str(folder / "data")}},
                "http": {"addr": "127.0.0.1:0", "secret": "made-up"},
            }
            if self.auth == "basic":
                (folder / "htpasswd").write_text(f"{USER}:{_HASHED}\n")
                settings["auth"] = {"htpasswd": {"realm": "r", "path": str(folder / "htpasswd")}}
            elif self.auth == "token":
                settings["auth"] = {"token": self._start_token_server(stack, folder)}
            (folder / "config.yml").write_text(json.dumps(settings))
            self._log = folder / "log"
            with self._log.open("w") as log:
                argv = ["docker-registry", "serve", folder / "config.yml"]
                process = subprocess.Popen(argv, stdout=log, stderr=log, env={"PATH": "/usr/bin"})
            stack.callback(process.wait)
            stack.callback(process.kill)
            listening = re.compile(r"listening on (127\.0\.0\.1:\d+)")
            self.host = eventually(lambda: listening.search(self._log.read_text()))[1]
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *exception):
        self._stack.close()

    def _start_token_server(self, stack, folder):
        self._key = rsa.generate_private_key(65537, 2048)
        self._certificate = certificate(self._key)
        bundle = folder / "tokens.pem"
        bundle.write_bytes(self._certificate.public_bytes(serialization.Encoding.PEM))
        self.token_server = stack.enter_context(serve(self._give_token))
        realm = f"http://{self.token_server.host}/token"
        return {"realm": realm, "service": "s", "issuer": "i", "rootcertbundle": str(bundle)}

    def _give_token(self, request):
        query = request.body.decode() or urllib.parse.urlsplit(request.path).query
        fields = dict(urllib.parse.parse_qsl(query))
        login = request.headers["Authorization"] or fields.get("refresh_token")
        if login not in (None, BASIC, IDENTITY_TOKEN):
            return request.reply(401)
        path = fields["scope"].split(":")[1]
        actions = ["pull"] if login or not path.startswith("private/") else []
        key = "access_token" if request.body else "token"
        return request.reply(200, {key: self._token(path, actions)})

    def _token(self, path, actions):
        chain = [base64.b64encode(self._certificate.public_bytes(serialization.Encoding.DER))]
        header = {"typ": "JWT", "alg": "RS256", "x5c": [chain[0].decode()]}
        access = [{"type": "repository", "name": path, "actions": actions}]
        claims = {"iss": "i", "aud": "s", "exp": int(time.time()) + 600, "access": access}
        signed = b".".join(_base64url(json.dumps(part).encode()) for part in (header, claims))
        signature = self._key.sign(signed, padding.PKCS1v15(), hashes.SHA256())
        return (signed + b"." + _base64url(signature)).decode()

    def push(self, layout, name):
        """Upload a layout's first entry as `name`, such as "team/app:1". Returns the full name."""
        path, _, tag = name.partition(":")
        login = BASIC
        if self.auth == "token":
            login = "Bearer " + self._token(path, ["pull", "push"])

        def send(method, url, data=b"", kind="application/octet-stream"):
            headers = {"Authorization": login, "Content-Type": kind}
            url = urllib.parse.urljoin(f"http://{self.host}/v2/{path}/", url)
            with _DIRECT.open(urllib.request.Request(url, data, headers, method=method)) as reply:
                return reply.headers

        def upload(descriptor, reference=None):
            digest = descriptor["digest"]
            data = Path(layout, "blobs/sha256", digest[7:]).read_bytes()
            if not re.search("manifest|index", descriptor["mediaType"]):
                send("PUT", f"{send('POST', 'blobs/uploads/')['Location']}&digest={digest}", data)
                return
            document = json.loads(data)
            for part in document.get("manifests") or [document["config"], *document["layers"]]:
                upload(part)
            send("PUT", f"manifests/{reference or digest}", data, descriptor["mediaType"])

        upload(json.loads(Path(layout, "index.json").read_text())["manifests"][0], tag or "latest")
        return f"{self.host}/{name}"


def store_login(settings, path=".docker/config.json", encoding="utf-8"):
    (path := Path.home() / path).parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(settings, indent=1), encoding, newline="\r\n")
