"""Fetching a sandbox's copy-on-write changes into a record."""

from __future__ import annotations

import json
import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from .._launch.handle import Handle
from .._policy import files, host, paths
from .._policy.errors import SandboxError, describe
from .._policy.result import ended_by
from .._policy.units import MIB
from .._store.records import Record
from .._store.registry import Registry
from .._workspace.changeset import Blobs, Change, ChangeSet, listing_path
from .._workspace.collect import Collector
from .._workspace.hosttree import HostTree
from . import transfer

if TYPE_CHECKING:
    from .._policy.result import AnyResult

_MOST_FILES = 2_000_000
_APPLIED = "/applied.json"


def _applied_content(record: Record) -> dict[str, str]:
    """What `apply` has written so far, by path. A live sandbox may change those files again."""
    try:
        return dict(json.loads(host.read_text(record.folder + _APPLIED, 1 << 30))["paths"])
    except (ValueError, TypeError, KeyError):
        return {}


def note_applied(record: Record, changes: list[Change]) -> None:
    if record.is_owned():
        written = {change.path: change.new.content for change in changes if change.new}
        noted = {"version": 1, "paths": _applied_content(record) | written}
        files.write_atomically(record.folder + _APPLIED, json.dumps(noted).encode())


def save(handle: Handle, record: Record, began: int) -> dict[str, Any] | None:
    """Store the changes so far, and return their summary if there are any."""
    plan = handle.plan
    assert plan.cow
    hidden = [os.path.relpath(p, plan.cow) for p in plan.guarded if paths.within(p, plan.cow)]
    try:
        with HostTree(os.fsencode(plan.cow)) as tree:
            collector = Collector(
                tree, Blobs(record.folder), hidden, began, _applied_content(record)
            )
            # Hard links and sparse files can be larger in the stream than they were in /tmp.
            most = 4 * plan.limits.tmp_mib * MIB
            try:
                transfer.run_task(
                    handle,
                    ("changes",),
                    collector.read,
                    max_bytes=most,
                    max_files=_MOST_FILES,
                    cancellable=False,
                )
            except transfer.TooLargeError:
                reason = "the changes were too large to keep in full; raise --tmp-mib"
                collector.left_out.append({"path": "*", "reason": reason})
            changes = collector.changes()
        # Even `git status` rewrites the index.
        if all(change.path == ".git/index" for change in changes) and not collector.left_out:
            files.remove(listing_path(record.folder))
            return None
        prefix = plan.cow[len(plan.repository or plan.cow) + 1 :]
        found = ChangeSet(plan.cow, prefix, hidden, changes, collector.left_out)
        found.save(record.folder)
    except OSError as error:
        raise SandboxError(f"{describe(error)}; free some space") from None
    return found.summary(record.id)


def conclude(
    handle: Handle, result: AnyResult, began: int, command: Sequence[str], record: Record | None
) -> AnyResult:
    """Keep a finished run's changes: in its record, or in a new one if it has none."""
    own = None
    try:
        if not handle.is_alive():
            raise SandboxError("the sandbox had to be killed at once")
        if record is None:
            fields = {"id": handle.id, "kind": "changes", "command": list(command)}
            record = own = Registry().claim(fields | {"directory": handle.plan.cow, "cow": True})
        assert record
        result = result.replace(changes=save(handle, record, began))
    except SandboxError as error:
        message = "; ".join(filter(None, (result.message, f"the changes were not kept: {error}")))
        failed = ended_by("error", message)._asdict() if result.status == "exited" else {}
        result = result.replace(**{**failed, "message": message})
    if own:
        if result.changes:
            own.end(result)
        else:
            Registry().delete(own, bury=False)
        own.release()
    return result
