"""Finding the change set that a record holds."""

import os
from collections.abc import Callable, Container
from contextlib import suppress
from io import FileIO

from .._config.errors import SandboxError, UnknownIdError
from .._store import unchanged
from .._store.records import DamagedRecordError, Fields, Record
from .._store.registry import Registry
from .changeset import DAMAGED, ChangeSet, decode, maker
from .journal import Journal
from .storage import Storage


def _runs_in(
    directory: str, shells: Container[str], last: unchanged.UnchangedRun | None
) -> list[tuple[float, str]]:
    found = [(last.created_at, last.id)] if last else []
    for record in Registry().records():
        with suppress(DamagedRecordError, UnknownIdError):
            fields = record.read()
            if _never_started(fields):
                continue
            is_here = directory in (fields.get("directory"), fields.get("project"))
            if fields.get("cow") and (is_here or record.id in shells):
                found.append((fields["created_at"], record.id))
    return found


def runs_in(directory: str, shells: Container[str] = ()) -> list[tuple[float, str]]:
    """The start and id of each `--cow` run there. The `shells` count wherever they started."""
    return _runs_in(directory, shells, unchanged.latest(directory))


def latest(directory: str, shells: Container[str] = ()) -> str:
    """The id of the last of those."""
    last = unchanged.latest(directory)
    if not (found := _runs_in(directory, shells, last)):
        raise UnknownIdError(
            f"there is no change set for {directory}; run with --cow, or give an id"
        )
    if last and last.pruned and max(found) == last[:2]:
        raise UnknownIdError(
            f"the latest change set here, {last.id}, was pruned; give the id of an earlier one, "
            "which `sfw-sandbox ps` lists"
        )
    return str(max(found)[1])


def note_pruning(record: Record, fields: Fields) -> None:
    """Or a set that the user had passed over would become the one that `apply` takes."""
    if fields.get("cow") and not _never_started(fields):
        for directory in filter(None, {fields.get("directory"), fields.get("project")}):
            with suppress(OSError):  # On a full disk, pruning matters more.
                run = unchanged.UnchangedRun(fields["created_at"], record.id, directory)
                unchanged.note(run._replace(pruned=True))


def stack(record: Record) -> list[tuple[Record, Fields]]:
    """The record and those that it went on from, as far as they are kept, the earliest first."""
    found: list[tuple[Record, Fields]] = []
    with suppress(SandboxError):
        fields = record.read()
        # A later record under the base's id is another run's.
        while not found or fields["created_at"] < found[0][1]["created_at"]:
            found.insert(0, (record, fields))
            if not (base := fields.get("base")):
                break
            record = Registry().record(base)
            fields = record.read()
    return found


def makers(record: Record) -> tuple[str, ...]:
    return tuple(maker(each.id, fields["created_at"]) for each, fields in stack(record))


def relies_on(record: Record) -> list[str]:
    """The records that a set needs. Only one from an earlier release, without makers, needs any."""
    with suppress(SandboxError, OSError):
        found = Storage(record.path).load()
        if not found or (not found.undone and all(change.makers for change in found.changes)):
            return []
    return [each.id for each, _ in stack(record)[:-1]]


def completed(record: Record, found: ChangeSet) -> ChangeSet:
    """The set, with what an earlier release did not store made up from its records."""
    if all(c.makers and (c.mtime is not None or not c.new) for c in found.changes):
        return found
    fields, runs = record.read(), makers(record)
    # No later than the true time, so that what the host has edited since is still the newer.
    began = int((fields.get("started_at") or fields["created_at"]) * 1e9)
    twins = {c.new.link_group: c.mtime for c in found.changes if c.new and c.mtime is not None}
    changes = []
    for change in found.changes:
        if change.new and change.mtime is None:
            group = change.new.link_group
            change = change._replace(mtime=twins.get(group, began) if group else began)
        changes.append(change._replace(makers=change.makers or runs))
    return found._replace(changes=changes)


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
        if last is None or last.id != record.id or last.pruned:
            raise
        return decode(last.listing.encode()) if last.listing else ChangeSet.empty(directory), None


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
            raise SandboxError(f"{record.id} was lost before it saved any change; {fix}") from None
        return ChangeSet.empty(fields["directory"]), None
    is_up_to_date = fields["state"] == "lost" and found.version >= 3
    if loss and not is_up_to_date and not Journal(record.path).is_snapshot_accepted():
        found = found.cut_off(loss)
    return completed(record, found), listing


def _loss(fields: Fields) -> str | None:
    """The reason that this record gives for its set being incomplete, or None."""
    if fields["state"] == "lost":
        return "its sandbox was lost, and this is an older snapshot"
    result = fields.get("result") or {}
    if summary := result.get("changes"):
        return str(summary["incomplete"]) if summary.get("incomplete") else None
    # Release 0.1.0, whose records have no `project`, left no sign of a failed save but this text.
    if "project" not in fields and "the changes were not kept: " in (result.get("message") or ""):
        return "it is an older snapshot, as the last save failed"
    return None
