"""A change set on disk: `changes.json`, and content under `blobs/` by SHA-256."""

from __future__ import annotations

import hashlib
import json
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from .._policy import files, host, paths
from .._policy.errors import SandboxError
from .._wire import entries
from .._wire.writing import write_all

VERSION = 1
_CHUNK = 1 << 20


class Node(NamedTuple):
    """What is at a path. `content` is a file's SHA-256 or a link's target.

    An original that was too large to keep, or is hidden, has `stamp` instead of content.
    """

    type: str  # "file", "link", "folder" or "other"
    mode: int = 0
    size: int = 0
    content: str = ""
    stamp: str = ""


def is_folder(node: Node | None) -> bool:
    return node is not None and node.type == "folder"


class Change(NamedTuple):
    path: str
    old: Node | None
    new: Node | None
    # The host's file had been touched since the run began when `old` was read.
    stale: bool = False

    @property
    def verb(self) -> str:
        return "added" if self.old is None else "deleted" if self.new is None else "changed"


class Blobs:
    def __init__(self, folder: str) -> None:
        self._folder = folder + "/blobs"

    def add(self, chunks: Iterable[bytes | memoryview]) -> str:
        os.makedirs(self._folder, 0o700, exist_ok=True)
        digest, temporary = hashlib.sha256(), f"{self._folder}/.{host.new_id()}"
        with open(temporary, "xb", 0) as file:
            for chunk in chunks:
                digest.update(chunk)
                write_all(file.fileno(), chunk)
        os.rename(temporary, f"{self._folder}/{digest.hexdigest()}")
        return digest.hexdigest()

    def chunks(self, name: str) -> Iterator[bytes]:
        """Damage is reported before the end, so no file is ever finished from a bad blob."""
        digest = hashlib.sha256()
        try:
            with open(f"{self._folder}/{name}", "rb", 0) as file:
                while chunk := file.read(_CHUNK):
                    digest.update(chunk)
                    yield chunk
        except FileNotFoundError:
            digest.update(b"missing")
        if digest.hexdigest() != name:
            raise SandboxError("the change set's content is damaged; discard it with `rm`")


class ChangeSet(NamedTuple):
    """hidden: relative paths that the run could not see. prefix: the directory's place in its
    repository. left_out: what could not be kept, each with a `path` and a `reason`.
    """

    directory: str
    prefix: str
    hidden: list[str]
    changes: list[Change]
    left_out: list[dict[str, str]]

    def guard_of(self, path: str) -> str | None:
        return guard_of(path, self.hidden)

    def summary(self, set_id: str) -> dict[str, Any]:
        """Folders count only where nothing below them does."""
        verbs = [change.verb for change in self.significant()]
        counts = {verb: verbs.count(verb) for verb in ("added", "changed", "deleted")}
        return {"id": set_id, "count": len(verbs), **counts}

    def significant(self) -> list[Change]:
        parents = {change.path.rpartition("/")[0] for change in self.changes}
        return [
            change
            for change in self.changes
            if change.path not in parents
            or (change.old and change.new)
            or not is_folder(change.old or change.new)
        ]

    def save(self, folder: str) -> None:
        changes = [
            change._asdict()
            | {side: node._asdict() for side in ("old", "new") if (node := getattr(change, side))}
            for change in self.changes
        ]
        fields = {"version": VERSION, **self._asdict(), "changes": changes}
        files.write_atomically(listing_path(folder), json.dumps(fields).encode(), durable=True)


def listing_path(folder: str) -> str:
    return folder + "/changes.json"


def guard_of(path: str, hidden: Sequence[str]) -> str | None:
    """The git folder or hidden path that holds `path`, if any."""
    parts = path.split("/")
    for index, part in enumerate(parts):
        if part.lower() == ".git":
            return "/".join(parts[: index + 1])
    return next((top for top in hidden if paths.within(path, top)), None)


def load(folder: str) -> ChangeSet:
    """Raises FileNotFoundError if there is none. Nothing in the file is taken on trust."""
    with open(listing_path(folder), "rb") as file:
        data = file.read()
    try:
        fields = json.loads(data)
        if fields["version"] > VERSION:
            raise SandboxError("the change set was stored by a newer sfw-sandbox; upgrade")
        changes = [
            Change(item["path"], _node(item["old"]), _node(item["new"]), bool(item["stale"]))
            for item in fields["changes"]
        ]
        if not all(entries.is_safe_name(os.fsencode(c.path)) and (c.old or c.new) for c in changes):
            raise ValueError
        if any(
            change.new and (change.new.type == "other" or change.new.stamp) for change in changes
        ):
            raise ValueError
        left_out = [
            {key: str(item[key]) for key in ("path", "reason")} for item in fields["left_out"]
        ]
        hidden = [str(path) for path in fields["hidden"]]
        return ChangeSet(str(fields["directory"]), str(fields["prefix"]), hidden, changes, left_out)
    except (ValueError, LookupError, TypeError, RecursionError):
        raise SandboxError("the change set is damaged; discard it with `sfw-sandbox rm`") from None


def _node(fields: Any) -> Node | None:
    if fields is None:
        return None
    node = Node(**fields)
    patterns = {"file": "[0-9a-f]{64}", "link": "[^\0]+", "folder": "", "other": ""}
    sound = re.fullmatch("" if node.stamp else patterns[node.type], node.content)
    if not sound or type(node.size) is not int or type(node.mode) is not int:
        raise ValueError
    os.fsencode(node.content)
    return node._replace(mode=node.mode & 0o777)
