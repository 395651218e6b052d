"""Merging a file that both a run and the host have changed."""

import hashlib
import os
import tempfile
import time
from collections.abc import Callable, Container
from contextlib import suppress
from typing import NamedTuple

from .._config.errors import SandboxError
from .._fs.gitindex import Index
from . import owngit
from .blobs import Blobs
from .changeset import GIT_INDEX, Change, Node
from .hosttree import HostTree

_LARGEST = 16 << 20


class Merged(NamedTuple):
    """`change` leads from what the host has now, `hosts`, to the `content` that has both edits."""

    change: Change
    hosts: bytes
    content: bytes


def merge(
    change: Change, tree: HostTree, read: Callable[[str], bytes], own: Container[str]
) -> Merged | None:
    """None for a real conflict. `read` gives a blob, and `own` has all that the run changed."""
    path, old, new, now = change.path, change.old, change.new, tree.node(change.path)
    if not (old and new and now and old.content) or change.stale:
        return None
    if any(node.type != "file" or node.size > _LARGEST for node in (old, new, now)):
        return None
    if len({old.mode, new.mode, now.mode}) == 3:
        return None
    try:
        base, runs, hosts = read(old.content), read(new.content), b"".join(tree.chunks(path))
        if GIT_INDEX.fullmatch(path):
            content = _merged_index(path, tree, own, base, runs, hosts)
        else:
            content = _merged_text(base, runs, hosts)
    except (OSError, SandboxError):
        return None
    if content is None or tree.node(path) != now:
        return None
    mode = now.mode if new.mode == old.mode else new.mode
    old, new = _node(now.mode, hosts), _node(mode, content)
    return Merged(
        Change(path, old, new, mtime=time.time_ns(), makers=change.makers), hosts, content
    )


def _node(mode: int, content: bytes) -> Node:
    return Node("file", mode, len(content), hashlib.sha256(content).hexdigest())


def _merged_text(base: bytes, runs: bytes, hosts: bytes) -> bytes | None:
    if base == runs or runs == hosts:
        return hosts
    if base == hosts:
        return runs
    with tempfile.TemporaryDirectory(prefix="sfw-merge-") as directory:
        for name, content in (("host", hosts), ("base", base), ("run", runs)):
            with open(f"{directory}/{name}", "wb") as file:
                file.write(content)
        # It fails on a conflict, and on a binary file.
        done = owngit.run(directory, "merge-file", "-p", "host", "base", "run", check=False)
    return None if done.returncode else done.stdout


def _merged_index(
    path: str, tree: HostTree, own: Container[str], base: bytes, runs: bytes, hosts: bytes
) -> bytes | None:
    """A run that has committed or switched branch keeps the index that goes with its own HEAD."""
    directory = path.rpartition("/")[0]
    branch = os.fsdecode(next(tree.chunks(directory + "/HEAD"), b"")).removeprefix("ref:").strip()
    if directory + "/HEAD" in own or f"{directory.partition('/worktrees/')[0]}/{branch}" in own:
        return None
    real = tree.real_path(directory)
    return Index(real, hosts).with_changes(Index(real, base), Index(real, runs))


def stages_the_same(index: Change, blobs: Blobs, tree: HostTree) -> bool:
    """Whether git has only refreshed the times in it, as `git status` does."""
    old, new = index.old, index.new
    if old and new and old.content and old.type == new.type == "file":
        real = tree.real_path(index.path.rpartition("/")[0])
        with suppress(SandboxError):
            first, second = (Index(real, blobs.content(node.content)) for node in (old, new))
            return first.stages_the_same_as(second)
    return False
