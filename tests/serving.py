"""`serve` as a process, and a plain client for it."""

import base64
import http.client
import json
import socket
from contextlib import contextmanager
from typing import NamedTuple

TOKEN = "a-secret-token"


class Reply(NamedTuple):
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)


class Server:
    def __init__(self, process, url, log):
        self.process, self.url, self.log = process, url, log

    def connection(self):
        if not self.url.startswith("unix:"):
            return http.client.HTTPConnection(self.url.removeprefix("http://"), timeout=120)
        connection = http.client.HTTPConnection("localhost")
        connection.sock = socket.socket(socket.AF_UNIX)
        connection.sock.connect(self.url.removeprefix("unix:"))
        return connection

    def send(self, path, body=None, token=TOKEN, **headers):
        """The connection, with the reply still to come."""
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        if token:
            headers["Authorization"] = f"Bearer {token}"
        connection = self.connection()
        data = json.dumps(body) if isinstance(body, dict) else body
        connection.request("GET" if body is None else "POST", path, data, headers)
        return connection

    def ask(self, *args, **options):
        return reply_on(self.send(*args, **options))

    def job(self, **job):
        return self.ask("/v1/jobs", job).json


def encoded(text):
    return base64.b64encode(text.encode()).decode()


def reply_on(connection):
    response = connection.getresponse()
    reply = Reply(response.status, response.headers, response.read())
    connection.close()
    return reply


@contextmanager
def served(sfw, *flags, token=TOKEN, **env):
    log = sfw.base / "log"
    env |= {"SFW_SANDBOX_TOKEN": token}
    with (
        log.open("w") as stderr,
        sfw.start("serve", "--listen=127.0.0.1:0", *flags, env=env, stderr=stderr) as process,
    ):
        try:
            url = process.stdout.readline().decode().strip()
            assert url, log.read_text()
            yield Server(process, url, log)
        finally:
            process.terminate()
            assert process.wait(60) == 0
