"""Runs that outlive their caller."""

from __future__ import annotations

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

from .._daemon import client
from .._engine import cancellation
from .._engine.sources import prepare
from .._launch import job
from .._model.config import Config, signal_number
from .._model.errors import SandboxError, WaitTimeoutError
from .._model.limits import parse_limit
from .._model.result import Result, from_report
from .._plan import state
from .._runsc import bundle
from .._store import unchanged
from .._store.records import STREAMS, DamagedRecordError
from .._store.registry import Registry
from . import status
from .status import Status

if TYPE_CHECKING:
    from .._launch.job import Argv

_POLL = 0.02
_CHUNK = 1 << 20


def start(argv: Argv, config: Config | None = None, *, id: str | None = None) -> Run:
    """Start a command in the background, and return once it has started.

    Starting the same `id` again returns the same run, so a retry never runs the command twice.
    """
    words = job.checked_argv(argv)
    launched = client.launch(*prepare(config), words, id)
    if launched.link:
        launched.link.close()
    log_notices(launched.notices)
    return Run(launched.record.id)


def log_notices(notices: list[str]) -> None:
    if notices:
        import logging

        for notice in notices:
            logging.getLogger("sfw_sandbox").warning(notice)


class Run:
    """A background run, long-lived sandbox or change set, named by its id.

    Every method but `remove(force=True)` raises `UnknownIdError` if there is none.
    """

    def __init__(self, id: str) -> None:
        self.id = id
        self._registry = Registry()
        self._record = self._registry.record(id)

    def __repr__(self) -> str:
        return f"Run({self.id!r})"

    @contextmanager
    def _existing(self) -> Iterator[None]:
        try:
            yield
        except FileNotFoundError:
            raise self._registry.unknown(self.id) from None

    def _state(self) -> str:
        with self._existing():
            return str(self._record.read()["state"])

    def _is_live(self) -> bool:
        return self._state() not in ("ended", "lost")

    def status(self) -> Status:
        with self._existing():
            return status.of(self._record)

    def logs(
        self, stream: str = "stdout", *, offset: int = 0, max_bytes: int | None = None
    ) -> bytes:
        """What the command has written so far, from `offset` on."""
        return b"".join(data for _, data in self._read((stream,), offset, max_bytes, follow=False))

    def follow(self, stream: str = "stdout", *, offset: int = 0) -> Iterator[bytes]:
        """Yield the output as it is written, until the run has ended."""
        return (data for _, data in self._read((stream,), offset, None, follow=True))

    def _read(
        self, streams: tuple[str, ...], offset: int, max_bytes: int | None, *, follow: bool
    ) -> Iterator[tuple[str, bytes]]:
        if not set(streams) <= set(STREAMS):
            raise SandboxError(f"invalid stream {streams[0]!r}: use stdout or stderr")
        if offset < 0 or (max_bytes or 0) < 0:
            raise SandboxError("an offset or a size is negative; count from 0")
        positions = dict.fromkeys(streams, offset)
        end = 1 << 62 if max_bytes is None else offset + max_bytes
        while True:
            # Asked first, so that nothing written before the end is missed.
            live = self._is_live()
            for stream in streams:
                stop = min(end, self._record.log_size(stream))
                while positions[stream] < stop:
                    with (
                        self._existing(),
                        open(
                            self._record.log_path(stream), "rb", 0, opener=state.open_stored
                        ) as log,
                    ):
                        size = min(_CHUNK, stop - positions[stream])
                        data = os.pread(log.fileno(), size, positions[stream])
                    positions[stream] += len(data) or size
                    yield stream, data
            if not (follow and live) or min(positions.values()) >= end:
                return
            cancellation.sleep(_POLL)

    def wait(self, timeout: float | str | None = None, *, output: bool = True) -> Result:
        """The final result, with the logs as its output unless `output` is false.

        Raises `WaitTimeoutError` if the run is still going after `timeout`, and leaves it going.
        """
        seconds = None if timeout is None else parse_limit("delay", timeout, "--timeout")
        deadline = float("inf") if seconds is None else time.monotonic() + seconds
        while self._is_live():
            if time.monotonic() >= deadline:
                raise WaitTimeoutError(f"{self.id} is still running; wait again, or kill it")
            cancellation.sleep(_POLL)
        if self._state() == "lost":
            raise SandboxError(self.status().message)
        with self._existing():
            result = from_report(self._record.read()["result"])
        return result.replace(stdout=self.logs(), stderr=self.logs("stderr")) if output else result

    def kill(self, signal: str | int = "TERM") -> bool:
        """Signal every process of the run. False if it had already ended."""
        number = signal_number(signal, "signal")
        if not self._is_live():
            return False
        with self._existing():
            client.require_supervisor(self._record, self._record.read())
        return client.ask(self._record, "signal", number) is not None

    def remove(self, *, force: bool = False) -> bool:
        """Remove the record, and keep the id from starting anything for an hour.

        A live run needs `force`, which also takes an id that has not started yet. A live run
        that has copy-on-write changes is ended but its record is kept, and this returns False.
        If they cannot be saved, it goes on running and this raises.
        """
        registry, record = self._registry, self._record
        had_changes = force and self._secure_changes()
        if force:
            registry.add_tombstone(
                self.id
            )  # Before the stop, so that a start that is on its way finds it.
        elif not os.path.lexists(record.path) and not registry.has_tombstone(self.id):
            raise registry.unknown(self.id)
        live = False
        if record.is_owned():
            live = True
            with suppress(DamagedRecordError, FileNotFoundError):
                live = record.read()["state"] != "ended"
            if live and not force:
                raise SandboxError(f"{self.id} is still running; kill it first, or add --force")
            client.stop(record, has_changes=had_changes)
        if (live or had_changes) and self._keeps_changes():
            return False
        registry.delete(record)
        return True

    def _secure_changes(self) -> bool:
        """Save a live run's changes while it can still try again. Whether it is such a run."""
        try:
            fields = self._record.read()
            if not fields.get("cow") or fields["state"] != "running":
                return False
            client.require_supervisor(self._record, fields)
        except (DamagedRecordError, FileNotFoundError):
            return False
        client.resume(self._record)
        try:
            with suppress(FileNotFoundError):
                client.save_changes(self._record)
        except SandboxError as error:
            raise SandboxError(
                f"{error}. It is still running: try again, or give up the unsaved changes with "
                f"`sfw-sandbox kill -s KILL {self.id}`"
            ) from None
        return True

    def _keeps_changes(self) -> bool:
        """Whether the run is over, and its record is all that there is of its work."""
        with suppress(DamagedRecordError, FileNotFoundError):
            fields = self._record.read()
            if fields["state"] == "lost":
                return os.path.exists(self._record.path + "/changes.json")
            return bool(fields.get("result", {}).get("changes"))
        return False


def ps() -> list[Status]:
    """Every stored run, sandbox and change set, oldest first."""
    found = []
    for record in Registry().records():
        try:
            found.append(status.of(record))
        except DamagedRecordError as error:
            found.append(Status(record.id, "damaged", message=str(error)))
        except FileNotFoundError:
            continue
    return sorted(found, key=lambda entry: entry.created_at or 0)


def prune(older_than: float | str = 0) -> list[str]:
    """Remove spares, and what ended at least this long ago, change sets too. Returns the ids."""
    latest = time.time() - parse_limit("delay", older_than, "--older-than")
    registry = Registry()
    removed = []
    for record in registry.records():
        with suppress(DamagedRecordError, FileNotFoundError):
            fields = record.read()
            ended = fields.get("ended_at", fields["created_at"])
            if fields["state"] in ("ended", "lost") and ended <= latest:
                if record.is_ours():
                    registry.delete(record)
                    removed.append(record.id)
            elif fields["kind"] == "spare" and ended <= latest:
                client.retire(record)
                removed.append(record.id)
    unchanged.forget_all_but(entry.directory or "" for entry in ps())
    registry.tidy()
    bundle.sweep()
    return removed
