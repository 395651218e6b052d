"""Ending a run and removing its record, without losing its changes."""

import os
import signal
import time
from contextlib import suppress

from .._config.errors import SandboxError, UnknownIdError
from .._store.connection import Connection
from .._store.records import DamagedRecordError, Record
from .._store.registry import Registry
from .._sys import system
from . import client


def remove(registry: Registry, record: Record, *, force: bool, keeps_changes: bool = False) -> bool:
    """False if the record is kept, because it holds the changes of a run that was live.

    With `keeps_changes`, so are those of one that has ended, if only a moment ago.
    """
    has_changes = force and _secure_changes(record)
    if force:
        # Before the stop, so that a start that is on its way finds it.
        registry.add_tombstone(record)
    elif not os.path.lexists(record.path) and not record.has_tombstone():
        raise record.unknown()
    live = record.is_owned()
    if live:
        with suppress(DamagedRecordError, UnknownIdError):
            live = record.is_live()
        if live and not force:
            raise SandboxError(f"{record.id} is still running; kill it first, or add --force")
        _stop(record, has_changes=has_changes)
    if (live or has_changes or keeps_changes) and record.holds_final_changes():
        return False
    registry.delete(record)
    return True


def close(record: Record) -> None:
    """End a sandbox, and keep its record."""
    _stop(record, has_changes=_secure_changes(record))


def _secure_changes(record: Record) -> bool:
    """Save a live run's changes while it can still try again. Whether it is such a run."""
    try:
        fields = record.read()
    except (DamagedRecordError, UnknownIdError):
        return False
    if not fields.get("cow") or fields["state"] != "running":
        return False
    client.require_supervisor(record, fields)
    if (pidfd := _open_daemon(record)) is not None:
        system.signal_pidfd(pidfd, signal.SIGCONT)
        os.close(pidfd)
    try:
        with suppress(UnknownIdError):
            client.save_changes(record)
    except SandboxError as error:
        raise _not_saved(record, f"{error}. It is still running: try again") from None
    return True


def _not_saved(record: Record, why: str) -> SandboxError:
    return SandboxError(
        f"{why}, or give up the unsaved changes with `sfw-sandbox kill -s KILL {record.id}`"
    )


def _stop(record: Record, *, has_changes: bool) -> None:
    """Return when the record is final."""
    if (pidfd := _open_daemon(record)) is None:
        return
    try:
        for number in (signal.SIGTERM, signal.SIGCONT):
            system.signal_pidfd(pidfd, number)
        if has_changes:
            has_ended = _ends_after_saving(record, pidfd)
        else:
            has_ended = system.readable(pidfd, client.PATIENCE)
        if not has_ended:
            system.signal_pidfd(pidfd, signal.SIGKILL)
            system.readable(pidfd, client.PATIENCE)
    finally:
        os.close(pidfd)


def _ends_after_saving(record: Record, pidfd: int) -> bool:
    """Raises if the last work does not fit, since the supervisor then stays until it does."""
    deadline = time.monotonic() + client.SAVING_PATIENCE
    while not system.readable(pidfd, 1):
        if time.monotonic() > deadline:
            return False
        try:
            trouble = client.progress(record).get("message")
        except SandboxError:
            continue
        if trouble:
            raise _not_saved(record, f"{record.id} is ending, but {trouble}; free some space")
    return True


def _open_daemon(record: Record) -> int | None:
    """A pidfd for the record's owner, if it is there."""
    try:
        with Connection.connect(record.path, client.PATIENCE) as connection:
            pidfd = system.open_pidfd(connection.peer())
    except OSError:
        return None
    # The kernel named the listener's pid. While it still holds its lock, that pid is its own.
    if record.is_owned():
        return pidfd
    os.close(pidfd)
    return None
