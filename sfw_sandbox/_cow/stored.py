"""Finding the change set that a record holds."""

import os
from collections.abc import Callable
from contextlib import suppress
from io import FileIO

from .._model.errors import SandboxError, UnknownIdError
from .._store import unchanged
from .._store.records import DamagedRecordError, Fields, Record
from .._store.registry import Registry
from .changeset import DAMAGED, ChangeSet
from .journal import Journal
from .storage import Storage


def latest(directory: str) -> str:
    """The id of the last `--cow` run there."""
    found = []
    for record in Registry().records():
        with suppress(DamagedRecordError, UnknownIdError):
            fields = record.read()
            if _never_started(fields):
                continue
            if fields.get("cow") and directory in (fields.get("directory"), fields.get("project")):
                found.append((fields["created_at"], record.id))
    if last := unchanged.latest(directory):
        found.append((last.created_at, last.id))
    if not found:
        raise UnknownIdError(
            f"there is no change set for {directory}; run with --cow, or give an id"
        )
    return str(max(found)[1])


def _never_started(fields: Fields) -> bool:
    """Release 0.1.0 noted no start for a foreground run, whose record it made only afterwards."""
    return fields["kind"] != "changes" and fields["state"] == "ended" and "started_at" not in fields


def borrow(
    record: Record, read_fields: Callable[[Record], Fields], directory: str
) -> tuple[ChangeSet, FileIO | None]:
    """The set, and any file to close when done with its blobs."""
    try:
        return _borrow(record, read_fields(record))
    except UnknownIdError:
        last = unchanged.latest(directory)
        if last is None or last.id != record.id:
            raise
        return ChangeSet.empty(directory), None


def _borrow(record: Record, fields: Fields) -> tuple[ChangeSet, FileIO | None]:
    if not fields.get("cow"):
        raise SandboxError(f"{record.id} has no change set; run with --cow to get one")
    loss, storage = _loss(fields), Storage(record.path)
    if os.path.islink(storage.blobs.directory):
        raise SandboxError(DAMAGED)
    try:
        found, listing = storage.borrow()
    except FileNotFoundError:
        if loss:
            earlier = fields.get("base")
            fix = f"go back to {earlier}, which it started from" if earlier else "run it again"
            raise SandboxError(f"{record.id} was lost with its changes; {fix}") from None
        return ChangeSet.empty(fields["directory"]), None
    if loss and not Journal(record.path).is_snapshot_accepted():
        found = found.cut_off(loss)
    return found, listing


def _loss(fields: Fields) -> str | None:
    """Why whatever is stored cannot be the run's last word, going by its record."""
    if fields["state"] == "lost":
        return "its sandbox was lost, and this is an older snapshot"
    result = fields.get("result") or {}
    if summary := result.get("changes"):
        return str(summary["incomplete"]) if summary.get("incomplete") else None
    # Release 0.1.0, whose records have no `project`, left no sign of a failed save but this text.
    if "project" not in fields and "the changes were not kept: " in (result.get("message") or ""):
        return "it is an older snapshot, as the last save failed"
    return None
