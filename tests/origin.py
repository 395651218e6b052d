"""A TLS server on loopback that wants a token: an API, a git host and a package index in one."""

import base64
import contextlib
import gzip
import hashlib
import io
import json
import ssl
import subprocess
import tarfile
import threading
import zipfile

from servers import Files, serving

TOKEN = "made-up-canary-7Qz/x+9"
NAMES = "DNS:localhost,DNS:api.example.com,DNS:other.example.com,IP:127.0.0.1"


class Guarded(Files):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True  # Or each answer waits 40 ms for an acknowledgement.

    def is_known(self):
        scheme, _, rest = self.headers.get("Authorization", "").partition(" ")
        given = base64.b64decode(rest).decode().split(":") if scheme == "Basic" else [rest, scheme]
        return TOKEN in (*given, self.headers.get("X-Api-Key"))

    def answer(self, body, status=200, **headers):
        self.send_response(status)
        for name, value in ({"Content_Length": len(body)} | headers).items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        self.wfile.write(body * (self.command != "HEAD"))

    def do_GET(self):
        if not self.is_known():
            self.answer(b"unknown\n", 401, WWW_Authenticate='Basic realm="test"')
        elif route := getattr(self, "get_" + self.path[1:].partition("?")[0], None):
            route()
        elif self.path.split("?")[0] in self.server.pages:
            kind, body = self.server.pages[self.path.split("?")[0]]
            self.answer(body, Content_Type=kind)
        else:
            super().do_HEAD() if self.command == "HEAD" else super().do_GET()

    do_HEAD = do_GET

    def do_PUT(self):
        digest, left = hashlib.sha256(), int(self.headers.get("Content-Length", 0))
        while size := min(left, 1 << 20) or ("Transfer-Encoding" in self.headers and self.chunk()):
            digest.update(self.rfile.read(size))
            left = max(left - size, 0)
            "Transfer-Encoding" in self.headers and self.rfile.readline()
        self.answer(digest.hexdigest().encode(), 200 if self.is_known() else 401)

    def chunk(self):
        return int(self.rfile.readline(), 16) or not self.rfile.readline()

    def get_hello(self):
        self.answer(b"welcome\n")

    def get_echo(self):
        said = json.dumps(dict(self.headers)).encode()
        self.answer(said + base64.b64encode(said), X_Seen=self.headers["Authorization"])

    def get_zipped(self):
        self.answer(gzip.compress(self.path.encode() + TOKEN.encode() * ("?" in self.path)),
                    Content_Encoding="gzip")  # fmt: skip

    def get_away(self):
        self.answer(b"", 302, Location=self.path.partition("?")[2])

    def get_stream(self):
        """Its second part waits until the client has had the first."""
        self.send_response(200)
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        for part in (b"first\n" + TOKEN[:9].encode(), TOKEN[9:].encode() + b"\n", b""):
            self.wfile.write(b"%x\r\n%s\r\n" % (len(part), part))
            assert self.server.may_go_on.wait(60)

    def get_go(self):
        self.server.may_go_on.set()
        self.answer(b"")

    def get_socket(self):
        self.send_response(101)
        self.send_header("Upgrade", "websocket")
        self.send_header("Connection", "Upgrade")
        self.end_headers()
        for line in self.rfile:
            text = line.strip().replace(b"token", TOKEN.encode())
            self.wfile.write(bytes([0x81, len(text)]) + text)
        self.close_connection = True


@contextlib.contextmanager
def origin(folder, *, is_secure=True):
    """`certificate` is the file to trust, and `pages` maps a path to its type and content."""
    (site := folder / "site").mkdir(exist_ok=True)
    certificate, key = folder / "origin.pem", folder / "origin.key"
    if not certificate.exists():
        make = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
        places = ["-keyout", key, "-out", certificate, "-addext", f"subjectAltName={NAMES}"]
        subprocess.run([*make.split(), *places], check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    with serving(site, Guarded, tls if is_secure else None) as server:
        server.site, server.certificate, server.pages = site, certificate, {}
        server.may_go_on, server.handle_error = threading.Event(), lambda *_: None
        server.place = f"localhost:{server.server_port}"
        server.url = f"http{'s' * is_secure}://{server.place}"
        try:
            yield server
        finally:
            server.may_go_on.set()


def _tarball(files):
    with tarfile.open(fileobj=(data := io.BytesIO()), mode="w:gz") as archive:
        for name, text in files.items():
            info = tarfile.TarInfo(name)
            info.size = len(text)
            archive.addfile(info, io.BytesIO(text.encode()))
    return data.getvalue()


def _zip(files):
    with zipfile.ZipFile(data := io.BytesIO(), "w") as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    return data.getvalue()


def tiny_npm_package():
    about = json.dumps({"name": "tiny", "version": "1.0.0"})
    return _tarball({"package/package.json": about, "package/index.js": "exports.n=7"})


_ABOUT = "tiny-1.0.0.dist-info/"
TINY_WHEEL = _zip(
    {
        "tiny.py": "n = 7",
        _ABOUT + "RECORD": "",
        _ABOUT + "METADATA": "Metadata-Version: 2.1\nName: tiny\nVersion: 1.0.0\n",
        _ABOUT + "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
)


def add_packages(server):
    """`tiny` 1.0.0, which holds the number 7, for npm, Python, cargo and Go."""

    def page(path, body, kind="application/json"):
        server.pages[path] = kind, body if isinstance(body, bytes) else json.dumps(body).encode()

    tiny, raw = {"name": "tiny", "version": "1.0.0"}, "application/octet-stream"
    package = tiny_npm_package()
    dist = {"tarball": f"{server.url}/npm/tiny.tgz", "shasum": hashlib.sha1(package).hexdigest()}
    dist["integrity"] = "sha512-" + base64.b64encode(hashlib.sha512(package).digest()).decode()
    versions = {"versions": {"1.0.0": tiny | {"dist": dist}}, "dist-tags": {"latest": "1.0.0"}}
    page("/npm/tiny", tiny | versions | {"time": {"1.0.0": "2020-01-01T00:00:00Z"}})
    page("/npm/tiny.tgz", package, raw)

    page(path := "/files/tiny-1.0.0-py3-none-any.whl", TINY_WHEEL, raw)
    page("/simple/tiny/", f'<a href="{path}">{path[7:]}</a>'.encode(), "text/html")

    manifest = '[package]\nname = "tiny"\nversion = "1.0.0"\n'
    crate = _tarball({"tiny-1.0.0/Cargo.toml": manifest, "tiny-1.0.0/src/lib.rs": "// 7"})
    entry = {"name": "tiny", "vers": "1.0.0", "deps": [], "features": {}}
    page("/cargo/config.json", {"dl": f"{server.url}/crates", "auth-required": True})
    page("/cargo/ti/ny/tiny", entry | {"cksum": hashlib.sha256(crate).hexdigest()})
    page("/crates/tiny/1.0.0/download", crate, raw)

    start, module = "/mod/example.com/tiny/@v/v1.0.0", "module example.com/tiny\n"
    page(start + ".info", {"Version": "v1.0.0"})
    page(start + ".mod", module.encode(), "text/plain")
    page(start + ".zip", _zip({"example.com/tiny@v1.0.0/go.mod": module}), raw)
