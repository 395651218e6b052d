"""The state of a stored run, sandbox or change set."""

import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from .._config.errors import SandboxError
from .._config.result import REPORT_VERSION, STREAMS, without_absent_parts
from .._config.value import Value
from .._daemon import client
from .._store.records import Record

_FIGURES = (
    *("cpu_seconds", "peak_memory_mib", "memory_mib"),
    *("denied_hosts", "contacted_hosts", "trace", "message", "secrets", "allow_net"),
)


class Status(Value):
    """Where a run stands. Fields that `Result` has too mean the same.

    status: "running", a final verdict, "lost" (the process that ran it died, or the machine
        restarted), or in `ps` "damaged".
    kind: "run", "sandbox", "job", "changes" or "spare". A job has its `sandbox`.
    created_at, ended_at: seconds since 1970.
    memory_mib: the memory in use now, while it runs.
    allow_net: the allow-list as it is now, while it runs.
    ports: the `port`, `host_address` and `host_port` of each that is published, while it runs.
    """

    id: str
    status: str
    kind: str = "run"
    command: Sequence[str] = ()
    directory: str | None = None
    created_at: float | None = None
    ended_at: float | None = None
    exit_code: int | None = None
    signal: int | None = None
    message: str | None = None
    wall_seconds: float | None = None
    cpu_seconds: float | None = None
    peak_memory_mib: float | None = None
    memory_mib: float | None = None
    stdout_bytes: int = 0
    stderr_bytes: int = 0
    limits: dict[str, Any] | None = None
    hints: Sequence[str] = ()
    denied_hosts: Sequence[str] | None = None
    changes: dict[str, Any] | None = None
    trace: dict[str, Any] | None = None
    contacted_hosts: Sequence[str] | None = None
    ports: Sequence[dict[str, Any]] | None = None
    sandbox: str | None = None
    truncated: bool = False
    secrets: dict[str, Any] | None = None
    allow_net: Sequence[str] | None = None

    def to_dict(self) -> dict[str, Any]:
        """The object that `status --json` prints."""
        return without_absent_parts({"version": REPORT_VERSION, **self._asdict()})


def of(record: Record) -> Status:
    fields = record.read()
    if fields["state"] != "running":
        fields.pop("ports", None)
    if fields["state"] == "ended":
        return Status._from_fields({**fields, **fields["result"], "id": record.id})
    facts: dict[str, object] = {f"{stream}_bytes": record.log_size(stream) for stream in STREAMS}
    if fields["state"] == "lost":
        facts |= {"status": "lost", "message": client.lost_message(record)}
    else:
        elapsed = time.time() - fields.get("started_at", time.time())
        facts |= {"status": "running", "wall_seconds": round(elapsed, 3)}
        with suppress(SandboxError):
            progress = client.progress(record, timeout=1)
            facts |= {name: progress.get(name) for name in _FIGURES}
    return Status._from_fields({**fields, **facts, "id": record.id})
