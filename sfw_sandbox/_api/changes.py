"""Reviewing and applying what a copy-on-write run wrote."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from .._policy.caller import Caller
from .._policy.config import as_list
from .._policy.errors import SandboxError, UnknownIdError, describe, printable
from .._store.records import DamagedRecordError, Record
from .._store.registry import Registry
from .._workspace import apply, changeset, patch
from .._workspace.changeset import Blobs, Change, Node
from .._workspace.hosttree import HostTree
from . import saving, supervised


class Changes:
    """A change set: that of `id`, or else the latest for the working directory.

    For a live sandbox it holds the changes up to the moment when this object is made.
    """

    def __init__(self, id: str | None = None) -> None:
        registry = Registry()
        record = _latest(registry) if id is None else registry.record(id)
        self.id = record.id
        self._record = record
        self._blobs = Blobs(record.folder)
        try:
            fields = record.read()
        except FileNotFoundError:
            raise registry.unknown(record.id) from None
        if not fields.get("cow"):
            raise SandboxError(f"{self.id} has no change set; run with --cow to get one")
        if fields["state"] == "running":
            supervised.ask(record, "save", timeout=None)
        try:
            self._set = changeset.load(record.folder)
        except FileNotFoundError:
            if fields["state"] == "lost":
                raise SandboxError(f"{self.id} was lost with its changes; run it again") from None
            self._set = changeset.ChangeSet(fields["directory"], "", [], [], [])
        self.directory = self._set.directory

    def to_dict(self) -> dict[str, Any]:
        """The object that `diff --json` prints."""

        def side(node: Node | None) -> dict[str, Any] | None:
            if node is None or node.type == "link":
                return node and {"type": "link", "target": node.content}
            return {"type": node.type, "mode": f"{node.mode:04o}", "size": node.size}

        listed = [
            {
                "path": change.path,
                "change": change.verb,
                "old": side(change.old),
                "new": side(change.new),
            }
            | {"protected": self._set.guard_of(change.path) is not None}
            for change in self._set.significant()
        ]
        summary = {"version": changeset.VERSION, **self._set.summary(self.id)}
        return summary | {
            "directory": self.directory,
            "changes": listed,
            "left_out": self._set.left_out,
        }

    def patch(self) -> bytes:
        """A patch that `git apply` accepts. Like `apply`, it leaves out protected paths."""
        return b"".join(line for _, lines in self._patches(binary=True) for line in lines)

    def _patches(self, *, binary: bool) -> Iterator[tuple[Change, Iterator[bytes]]]:
        for change in self._set.significant():
            if not self._set.guard_of(change.path):
                yield change, patch.lines(change, self._set.prefix, self._content, binary=binary)

    def _content(self, path: str, node: Node) -> Iterator[bytes]:
        if node.type == "link":
            yield os.fsencode(node.content)
        elif node.content:
            yield from self._blobs.chunks(node.content)
        else:
            with self._tree() as tree:
                if tree.node(path) != node:
                    raise SandboxError(
                        f"the original of {printable(path)} has changed since; use --stat"
                    )
                yield from tree.chunks(path)

    def _tree(self) -> HostTree:
        if os.path.realpath(self.directory) != self.directory or not os.path.isdir(self.directory):
            raise SandboxError(f"{self.directory} has been moved or replaced; put it back first")
        return HostTree(os.fsencode(self.directory), self.id.encode())

    def apply(self, only: Sequence[str] = (), *, force: bool = False) -> dict[str, Any]:
        """Write the changes, or those that match the globs in `only`, to the host.

        Raises `ConflictError`, having written nothing, if a target has changed since the run
        began and `force` is false. Returns the paths `applied`, and those `left_out` with reasons.
        """
        selected, guarded = apply.select(self._set, as_list(only, "only"))
        try:
            with self._tree() as tree:
                application = apply.Application(tree, self._blobs, selected, force=force)
                saving.note_applied(self._record, application.pending)
                application.write()
        except OSError as error:
            raise SandboxError(
                f"cannot apply ({printable(describe(error))}); fix that, and apply again to finish"
            ) from None
        kept = {item["path"] for item in application.left_out}
        counted = {change.path for change in self._set.significant()} - kept
        return {
            "id": self.id,
            "applied": [change.path for change in application.pending if change.path in counted],
            "left_out": [*self._set.left_out, *guarded, *application.left_out],
        }


def _latest(registry: Registry) -> Record:
    directory = Caller().cwd
    found = []
    for record in registry.records():
        with suppress(DamagedRecordError, FileNotFoundError):
            fields = record.read()
            listing = changeset.listing_path(record.folder)
            has_some = fields["state"] == "running" or os.path.exists(listing)
            if fields.get("cow") and fields.get("directory") == directory and has_some:
                found.append((fields["created_at"], record.id))
    if not found:
        raise UnknownIdError(
            f"there is no change set for {directory}; run with --cow, or give an id"
        )
    return registry.record(max(found)[1])
