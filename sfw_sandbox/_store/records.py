"""One record: a directory with `record.json`, and any logs, socket and change set.

Its owner holds a lock on the directory. The kernel drops that when the owner dies or the machine
restarts, so an unfinished record without a lock is lost, and no pid is ever remembered.
"""

import json
import os
import re
import time
from contextlib import suppress
from typing import Any, TypedDict

from .._config.errors import SandboxError, UnknownIdError
from .._config.result import Result
from .._fs import state
from .._sys import files, host
from .._sys.forking import FileLock

VERSION = 1
TOMBSTONE_SECONDS = 3600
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
    r"(record|changes|applied|reviewed|accepted)\.json|stdout|stderr|blobs|socket|reserve|spacer"
    r"|lock|holders|updating|superseded-\w+|\.sfw-\w+\.tmp"
)


class Fields(TypedDict, total=False):
    """docs/formats.md says which of these a record has when."""

    version: int
    id: str
    kind: str
    state: str
    command: list[str]
    directory: str
    project: str | None
    cow: bool
    base: str | None
    sandbox: str
    role: str
    options: dict[str, Any]
    ports: list[dict[str, object]]
    limits: dict[str, float | None]
    reach: dict[str, Any]
    created_at: float
    started_at: float
    ended_at: float
    result: dict[str, Any]


def _is_sound(fields: Any) -> bool:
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

    def read(self) -> Fields:
        """The stored fields, with the state "lost" where due. May raise UnknownIdError."""
        fields = self._load()
        if fields["state"] != "ended" and not self.is_owned():
            fields = self._load()  # It may have ended in between.
            if fields["state"] != "ended":
                fields["state"] = "lost"
        return fields

    def _load(self) -> Fields:
        try:
            if os.path.islink(self.path):
                raise ValueError
            fields: Fields = json.loads(state.read_stored(self.path + "/record.json"))
            if fields["version"] > VERSION:
                raise DamagedRecordError(f"{self.id} was stored by a newer sfw-sandbox; upgrade")
            if _is_sound(fields):
                return fields
        except (OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError):
            if not os.path.lexists(self.path):
                raise self.unknown() from None
        raise DamagedRecordError(
            f"the record of {self.id} is damaged; remove it with `sfw-sandbox rm {self.id}`"
        )

    def unknown(self) -> UnknownIdError:
        why = ": it was removed" if self.has_tombstone() else ""
        return UnknownIdError(f"unknown id {self.id}{why}; `sfw-sandbox ps` lists those that exist")

    @property
    def tombstone(self) -> str:
        return os.path.normpath(f"{self.path}/../../tombstones/{self.id}")

    def has_tombstone(self) -> bool:
        try:
            return time.time() - os.lstat(self.tombstone).st_mtime < TOMBSTONE_SECONDS
        except FileNotFoundError:
            return False

    def is_live(self) -> bool:
        return self.read()["state"] not in ("ended", "lost")

    def holds_final_changes(self) -> bool:
        """Whether the run is over, and this record is all that there is of its work."""
        with suppress(DamagedRecordError, UnknownIdError):
            fields = self.read()
            if fields["state"] == "lost":
                return os.path.exists(self.path + "/changes.json")
            return bool(fields.get("result", {}).get("changes"))
        return False

    def is_owned(self) -> bool:
        try:
            lock = FileLock(self.path)
        except OSError:
            return False
        with lock:
            return not lock.acquire(shared=True, wait=False)

    def lock(self, name: str) -> FileLock:
        """One of its lock files, not yet acquired."""
        return FileLock(f"{self.path}/{name}", os.O_RDWR | os.O_CREAT)

    def is_ours(self) -> bool:
        """Whether it holds only what we put in a record, which makes it safe to remove."""
        return all(map(_OWN_FILES.fullmatch, host.list_directory(self.path)))

    def log_path(self, stream: str) -> str:
        return f"{self.path}/{stream}"

    def read_log(self, stream: str, offset: int, size: int) -> bytes:
        try:
            with open(self.log_path(stream), "rb", 0, opener=state.open_stored) as log:
                return os.pread(log.fileno(), size, offset)
        except FileNotFoundError:
            raise self.unknown() from None

    def log_size(self, stream: str) -> int:
        try:
            return os.lstat(self.log_path(stream)).st_size
        except OSError:
            return 0

    def begin(self, fields: Fields) -> None:
        """Make the directory and become its owner."""
        os.mkdir(self.path, 0o700)
        self._lock = FileLock(self.path)
        self._lock.acquire()
        self._fields: Fields = {
            "version": VERSION,
            "state": "starting",
            "created_at": time.time(),
            **fields,
        }
        self.update({})
        files.write_new(self.path + "/reserve", b" " * (len(self._encoded()) + _RESERVE))

    def update(self, changes: Fields) -> None:
        self._fields |= changes
        files.write_atomically(self.path + "/record.json", self._encoded(), durable=True)

    def end(self, result: Result) -> None:
        # Fetched files, and a snippet's value and artifacts, are for the caller alone.
        verdict = Result(**{name: getattr(result, name) for name in Result._fields})
        report = verdict.replace(files=None).to_dict()
        self._fields |= {"state": "ended", "ended_at": time.time(), "result": report}
        try:
            self._fill_reserve()
        except OSError:
            self._fields["result"].pop("trace", None)  # The one part that can outgrow it.
            self._fill_reserve()
        os.rename(self.path + "/reserve", self.path + "/record.json")

    def _fill_reserve(self) -> None:
        with open(self.path + "/reserve", "r+b") as file:
            file.write(self._encoded())
            file.truncate()
            os.fsync(file.fileno())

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
