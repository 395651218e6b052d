"""The socket that gVisor sends its events to."""

import json
import select
import socket
import threading
import time
from typing import Any

from .._config.result import Result
from .._runsc.command import TRACE_SETTINGS, TRACE_SOCKET
from .._runsc.lease import Attachment, Ending, Lease
from .._runsc.plan import BootSpec, Plan
from .._sys import files, forking, system
from . import events, findings
from .findings import Findings

_HANDSHAKE = b"\x08\x01"  # Version 1.
# A longer packet is cut, which loses only a program's arguments.
_LONGEST = 32 * 1024
# More than the socket holds, so that a flood cannot keep a report waiting.
_MOST_AT_ONCE = 2000


def _settings() -> dict[str, Any]:
    calls = {"open": [], "creat": [], "openat": ["fd_path"], "connect": []}
    points = {f"syscall/{name}/exit": fields for name, fields in calls.items()}
    points["sentry/execve"] = []
    # With retries, a command waits for us a little instead of losing its events.
    sink = {"endpoint": TRACE_SOCKET, "retries": 20}
    session = {
        "name": "Default",
        "ignore_missing": True,  # ARM64 has only `openat`.
        "points": [
            {"name": name, "optional_fields": fields, "context_fields": ["group_id", "cwd"]}
            for name, fields in points.items()
        ],
        "sinks": [{"name": "remote", "config": sink}],
    }
    return {"trace_session": session}


class Sink:
    """Listens in a bundle's directory, for one runsc."""

    def __init__(self, boot: BootSpec, directory: str) -> None:
        files.write_new(f"{directory}/{TRACE_SETTINGS}", json.dumps(_settings()).encode())
        self._findings = Findings(boot)
        self._lost = 0
        self._lock = threading.Lock()
        self._closing = system.Flag()
        self._connection: socket.socket | None = None
        self._listener = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        # Named through a descriptor, since a socket's path must be short.
        with forking.FileLock(directory) as opened:
            self._listener.bind(f"/proc/self/fd/{opened.fd}/{TRACE_SOCKET}")
        self._listener.listen(1)
        self._reader = system.Task(self._serve)

    def _wait_for(self, sock: socket.socket) -> bool:
        system.poll(dict.fromkeys((sock.fileno(), self._closing.fd), select.POLLIN), None)
        return not self._closing.is_set

    def _serve(self) -> None:
        if not self._wait_for(self._listener):
            return
        with self._listener.accept()[0] as connection:
            if not self._wait_for(connection):
                return
            connection.recv(_LONGEST)
            connection.setblocking(False)
            self._connection = connection
            try:
                connection.send(_HANDSHAKE)
                while self._wait_for(connection):
                    with self._lock:
                        if not self._take_events():
                            return
            finally:
                with self._lock:
                    self._connection = None

    def _take_events(self) -> bool:
        """Those that have arrived. False once gVisor has gone."""
        for _ in range(_MOST_AT_ONCE):
            try:
                packet = self._connection.recv(_LONGEST) if self._connection else b""
            except BlockingIOError:
                break
            if not packet:
                return False
            try:
                self._lost, event = events.decode(packet)
            except ValueError:
                continue
            if event:
                self._findings.add(event, time.monotonic())
        return True

    def catch_up(self) -> float:
        """A moment that is later than every event so far."""
        with self._lock:
            self._take_events()
            return time.monotonic()

    def report(self, since: float, plan: Plan) -> dict[str, Any]:
        with self._lock:
            self._take_events()
            dropped = self._lost + self._findings.dropped
            return findings.report(self._findings, since, dropped, plan)

    def close(self) -> None:
        self._closing.set()
        self._reader.join(1)
        self._listener.close()


class Trace(Attachment):
    """It reports what has happened since it was started."""

    def start(self, lease: Lease) -> None:
        assert lease.handle.sink
        self._sink, self._plan = lease.handle.sink, lease.plan
        self._began = self._sink.catch_up()

    def status(self, since: float) -> dict[str, Any]:
        return {"trace": self._sink.report(max(since, self._began), self._plan)}

    def finish(self, result: Result, ending: Ending) -> Result:
        return result.replace(**self.status(0))
