"""A change set, and its listing as JSON."""

from __future__ import annotations

import hashlib
import json
import os
import re
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from .._config.errors import SandboxError
from .._fs import guards
from .._wire import entries

VERSION = 3
DAMAGED = "the change set is damaged; discard it with `sfw-sandbox rm`"
SPECIAL_FILE = "a special file"
VERBS = ("added", "changed", "deleted")
# Even `git status` rewrites this.
GIT_INDEX = re.compile(r"(.*/)?\.git/((worktrees|modules)/.+/)?index")
# What git keeps of its own work, as opposed to its settings and hooks.
GIT_HISTORY = re.compile(
    r"\.git/(worktrees/[^/]+/)?(index|sharedindex\.\w+|packed-refs|shallow|gc\.\w+|[A-Z_]+"
    r"|(objects|refs|logs|reftable|rr-cache|rebase-merge|rebase-apply|sequencer)(/.*)?)|\.git/info/refs",
    re.DOTALL,
)
GIT_REFERENCE = re.compile(r"\.git/(worktrees/[^/]+/)?(packed-refs|(refs|logs)(/.*)?)", re.DOTALL)
LISTS = ("changes", "put_back", "touched")
_MAKER = re.compile(r"[\w.-]{1,128}@\d{1,12}(\.\d{1,20})?", re.ASCII)
_CONTENT = {
    kind: re.compile(pattern)
    for kind, pattern in (
        ("file", "[0-9a-f]{64}"),
        ("link", "[^\0]+"),
        ("folder", ""),
        ("other", ""),
    )
}


class Node(NamedTuple):
    """What is at a path. `content` is a file's SHA-256 or a link's target.

    An original that was too large to keep, or is hidden, has `stamp` instead of content, and so
    does a directory. Files that are hard links to each other have the same `link_group`.
    """

    type: str  # "file", "link", "folder" or "other"
    mode: int = 0
    size: int = 0
    content: str = ""
    stamp: str = ""
    link_group: str = ""


def essence(node: Node | None) -> Node | None:
    """A node without what only says where it was found."""
    return node and Node(node.type, node.mode, node.size, node.content)


def is_directory(node: Node | None) -> bool:
    return node is not None and node.type == "folder"


class Change(NamedTuple):
    path: str
    old: Node | None
    new: Node | None
    # The host had changed this path since the run began, when `old` was read.
    stale: bool = False
    # The time that the run left at this path, in nanoseconds.
    mtime: int | None = None
    # The host's time, unless the host has touched the path since the run began.
    old_mtime: int | None = None
    # The runs of a stack that each made a version of this path, the earliest first.
    makers: tuple[str, ...] = ()

    @property
    def verb(self) -> str:
        return "added" if self.old is None else "deleted" if self.new is None else "changed"


def maker(run_id: str, created_at: float) -> str:
    """Names a run for good, which its id does not: that can be used again."""
    return f"{run_id}@{created_at}"


def began(run: str) -> int:
    """When a maker's record was created, in nanoseconds."""
    return int(float(run.rpartition("@")[2]) * 1e9)


def in_order(changes: Iterable[Change]) -> list[Change]:
    """Each directory just before what is in it."""
    return sorted(changes, key=lambda change: change.path.split("/"))


class ChangeSet(NamedTuple):
    """hidden: relative paths that are protected. prefix: the directory's place in its repository.
    left_out: what could not be kept, each with a `path` and a `reason`. incomplete: why this is
    not all that the run did, if it is not. git_directory: in a worktree, where `.git` leads.
    """

    directory: str
    prefix: str
    hidden: list[str]
    changes: list[Change]
    left_out: list[dict[str, str]]
    incomplete: str | None = None
    git_directory: str | None = None
    # From earlier releases: the bare paths of what is now in `put_back`.
    undone: Sequence[str] = ()
    # What a set before it changed, and a later run put back. It matters if that set is applied.
    put_back: Sequence[Change] = ()
    # Paths that got only a new time. Their content is not stored.
    touched: Sequence[Change] = ()
    # Those of `hidden` that are project secrets, which nothing makes `apply` write.
    secrets: Sequence[str] = ()
    # From version 3 on, a set was saved as its run went along.
    version: int = VERSION

    @classmethod
    def empty(cls, directory: str) -> ChangeSet:
        return cls(directory, "", [], [], [])

    def guard_of(self, path: str) -> str | None:
        return guards.guard_of(path, self.hidden)

    def cut_off(self, reason: str) -> ChangeSet:
        """The set marked as incomplete. A deletion may be half of a move, so none is kept."""
        deleting = {
            change.path
            for change in self.changes
            if change.new is None or (is_directory(change.old) and not is_directory(change.new))
        }
        dropped = [
            {"path": path, "reason": "an incomplete set deletes nothing"}
            for path in sorted(deleting)
            if path.rpartition("/")[0] not in deleting
        ]
        return self._replace(
            changes=[change for change in self.changes if change.path not in deleting],
            left_out=self.left_out + dropped,
            incomplete=reason,
            put_back=(),
            touched=(),
        )

    def digest(self) -> str:
        """The same for two sets exactly when they would do the same."""
        # Git on the host rewrites its own files all the time, and those are not shown for review.
        steps = [
            (path, None if self.guard_of(path) else essence(old), essence(new))
            for path, old, new, *_ in self.changes
        ]
        text = json.dumps([self.directory, self.incomplete is None, steps])
        return hashlib.sha256(text.encode()).hexdigest()

    def blob_names(self) -> set[str]:
        nodes = [node for change in self.changes for node in (change.old, change.new)]
        nodes += (change.new for change in self.put_back)
        return {node.content for node in nodes if node and node.type == "file"}

    def summary(self, set_id: str) -> dict[str, Any]:
        """Directories count only where nothing below them does."""
        counted = self.significant()
        verbs = [change.verb for change in counted]
        counts = {verb: verbs.count(verb) for verb in VERBS}
        if history := sum(bool(GIT_HISTORY.fullmatch(change.path)) for change in counted):
            counts["history"] = history
        mark = {"incomplete": self.incomplete} if self.incomplete else {}
        return {"id": set_id, "count": len(verbs), **counts, **mark}

    def significant(self) -> list[Change]:
        parents = {change.path.rpartition("/")[0] for change in self.changes}
        return [
            change
            for change in self.changes
            if change.path not in parents
            or (change.old and change.new)
            or not is_directory(change.old or change.new)
        ]

    def encode(self, **more: object) -> bytes:
        lists = {name: [_plain(change) for change in getattr(self, name)] for name in LISTS}
        return json.dumps({**self._asdict(), **lists, **more}).encode() + b"\n"

    def encode_update(self, paths: Iterable[str]) -> bytes:
        """A line to add to a listing. Of its changes, this set holds just those at `paths`."""
        return self.encode(paths=list(paths))


def _latest(data: bytes) -> Any:
    """The fields of a listing after its updates. A kill may have cut the last one short."""
    first, *lines = data.split(b"\n")
    fields = json.loads(first)
    if not lines[:-1]:
        return fields
    lists = {name: {item["path"]: item for item in fields[name]} for name in LISTS}
    for line in lines[:-1]:
        try:
            fields = json.loads(line)
        except ValueError:
            if line is not lines[-2]:
                raise
            break
        for name, items in lists.items():
            for path in fields["paths"]:
                items.pop(path, None)
            items |= {item["path"]: item for item in fields[name]}
    for name, items in lists.items():
        fields[name] = sorted(items.values(), key=lambda item: item["path"].split("/"))
    return fields


def _plain(change: Change) -> dict[str, Any]:
    sides = {side: node._asdict() for side in ("old", "new") if (node := getattr(change, side))}
    return change._asdict() | sides


def decode(data: bytes) -> ChangeSet:
    """Nothing in the listing is taken on trust."""
    try:
        fields = _latest(data)
        if fields["version"] > VERSION:
            raise SandboxError("the change set was stored by a newer sfw-sandbox; upgrade")
        changes = [_change(item) for item in fields["changes"]]
        left_out = [
            {key: str(item[key]) for key in ("path", "reason")} for item in fields["left_out"]
        ]
        hidden = [str(path) for path in fields["hidden"]]
        found = ChangeSet(
            str(fields["directory"]), str(fields["prefix"]), hidden, changes, left_out
        )
        found = found._replace(
            version=int(fields["version"]),
            undone=tuple(map(str, fields.get("undone", ()))),
            secrets=tuple(map(str, fields.get("secrets", ()))),
            put_back=[_change(item) for item in fields.get("put_back", ())],
            touched=[_change(item) for item in fields.get("touched", ())],
        )
        if git_directory := fields.get("git_directory"):
            found = found._replace(git_directory=str(git_directory))
        if fields["version"] == 1:
            # It had no mark, but its notes tell.
            gaps = [item["reason"] for item in left_out if item["reason"] != SPECIAL_FILE]
            return found.cut_off(gaps[0]) if gaps else found
        return found.cut_off(str(fields["incomplete"])) if fields["incomplete"] else found
    except (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError):
        raise SandboxError(DAMAGED) from None


def _change(item: Any) -> Change:
    old, new, makers = _node(item["old"]), _node(item["new"]), tuple(item.get("makers", ()))
    # Before there were makers, 0 stood for no time.
    mtime = item.get("mtime") if "makers" in item else item.get("mtime") or None
    times = mtime, item.get("old_mtime")
    is_sound = (
        entries.is_safe_name(os.fsencode(item["path"]))
        and (old or new)
        and not (new and (new.type == "other" or new.stamp))
        and all(time is None or (type(time) is int and abs(time) < 1 << 63) for time in times)
        and all(map(_MAKER.fullmatch, makers))
    )
    if not is_sound:
        raise ValueError
    return Change(item["path"], old, new, bool(item["stale"]), *times, makers)


def _node(fields: Any) -> Node | None:
    if fields is None:
        return None
    node = Node(**fields)
    sound = not node.content if node.stamp else _CONTENT[node.type].fullmatch(node.content)
    if not sound or type(node.size) is not int or type(node.mode) is not int:
        raise ValueError
    if not (text := node.content + node.link_group).isascii():
        os.fsencode(text)
    return node._replace(mode=node.mode & 0o777) if node.mode >> 9 else node
