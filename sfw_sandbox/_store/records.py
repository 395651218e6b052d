"""One record: a directory with `record.json`, and any logs, socket and change set.

Its owner holds a lock on the directory. The kernel drops that when the owner dies or the machine
restarts, so an unfinished record without a lock is lost, and no pid is ever remembered.
"""

from __future__ import annotations

import json
import os
import re
import time
from typing import Any

from .._model.errors import SandboxError
from .._model.result import Result
from .._plan import state
from .._sys import files, host
from .._sys.forking import FileLock

VERSION = 1
STREAMS = ("stdout", "stderr")
_NUMBER, _NULL = (int, float), type(None)
_FIELDS: dict[str, Any] = {
    "id": str,
    "kind": str,
    "state": str,
    "command": list,
    "created_at": _NUMBER,
}
_FIELDS |= dict.fromkeys(("started_at", "ended_at"), (*_NUMBER, _NULL))
_RESULT: dict[str, Any] = {"status": str, "exit_code": int, "message": (str, _NULL)}
_RESULT |= {"hints": (list, _NULL), "limits": (dict, _NULL), "changes": (dict, _NULL)}
# Room for the verdict, set aside at the start so that a full disk cannot swallow it.
_RESERVE = 32 * 1024
_OWN_FILES = re.compile(
    r"(record|changes|applied|reviewed)\.json|stdout|stderr|blobs|socket|reserve|spacer|lock"
    r"|superseded-\w+|\.sfw-\w+\.tmp"
)


def _is_sound(fields: dict[str, Any]) -> bool:
    def fits(values: dict[str, Any], types: dict[str, Any]) -> bool:
        return all(isinstance(values.get(name), kind) for name, kind in types.items())

    if not fits(fields, _FIELDS) or not all(isinstance(word, str) for word in fields["command"]):
        return False
    if fields["state"] != "ended":
        return True
    changes = fields["result"].get("changes")
    return fits(fields["result"], _RESULT) and (
        not changes or fits(changes, {"id": str, "count": int})
    )


class DamagedRecordError(SandboxError):
    pass


class Record:
    def __init__(self, path: str) -> None:
        self.path = path
        self.id = os.path.basename(path)
        self._lock: FileLock | None = None

    def read(self) -> dict[str, Any]:
        """The stored fields, with the state "lost" where due. May raise FileNotFoundError."""
        fields = self._load()
        if fields["state"] != "ended" and not self.is_owned():
            fields = self._load()  # It may have ended in between.
            if fields["state"] != "ended":
                fields["state"] = "lost"
        return fields

    def _load(self) -> dict[str, Any]:
        try:
            if os.path.islink(self.path):
                raise ValueError
            fields: dict[str, Any] = json.loads(state.read_stored(self.path + "/record.json"))
            if fields["version"] > VERSION:
                raise DamagedRecordError(f"{self.id} was stored by a newer sfw-sandbox; upgrade")
            if _is_sound(fields):
                return fields
        except (OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError):
            if not os.path.lexists(self.path):
                raise FileNotFoundError(self.path) from None
        raise DamagedRecordError(
            f"the record of {self.id} is damaged; remove it with `sfw-sandbox rm {self.id}`"
        )

    def is_owned(self) -> bool:
        try:
            lock = FileLock(self.path)
        except OSError:
            return False
        with lock:
            return not lock.acquire(shared=True, wait=False)

    def is_ours(self) -> bool:
        """Whether it holds only what we put in a record, which makes it safe to remove."""
        return all(map(_OWN_FILES.fullmatch, host.list_directory(self.path)))

    def log_path(self, stream: str) -> str:
        return f"{self.path}/{stream}"

    def log_size(self, stream: str) -> int:
        try:
            return os.lstat(self.log_path(stream)).st_size
        except OSError:
            return 0

    def begin(self, fields: dict[str, Any]) -> None:
        """Make the directory and become its owner."""
        os.mkdir(self.path, 0o700)
        self._lock = FileLock(self.path)
        self._lock.acquire()
        self._fields = {
            "version": VERSION,
            "state": "starting",
            "created_at": time.time(),
            **fields,
        }
        self.update()
        files.write_new(self.path + "/reserve", b" " * (len(self._encoded()) + _RESERVE))

    def update(self, **changes: Any) -> None:
        self._fields |= changes
        files.write_atomically(self.path + "/record.json", self._encoded(), durable=True)

    def end(self, result: Result) -> None:
        self._fields |= {"state": "ended", "ended_at": time.time(), "result": result.to_dict()}
        with open(self.path + "/reserve", "r+b") as file:
            file.write(self._encoded())
            file.truncate()
            os.fsync(file.fileno())
        os.rename(self.path + "/reserve", self.path + "/record.json")

    @property
    def created_at(self) -> float:
        """Of a record that we own."""
        return float(self._fields["created_at"])

    def release(self) -> None:
        if self._lock is not None:
            self._lock.close()
            self._lock = None

    def _encoded(self) -> bytes:
        return json.dumps(self._fields).encode() + b"\n"
