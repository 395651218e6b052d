"""The times that a run gave its files. Build tools decide by them, so `apply` keeps them."""

import os
import time
from collections.abc import Iterable
from contextlib import suppress

from .._fs import gitindex
from .changeset import Change, ChangeSet, began, is_directory
from .hosttree import HostTree

# In nanoseconds. Finer steps are lost on some file systems.
_STEP = 1000


def is_due(change: Change, tree: HostTree) -> bool:
    """Whether the host has this very content, and should get the run's time for it.

    A time that the host has set since stays, unless the run's is later.
    """
    status = tree.status(change.path)
    if status is None or change.mtime is None or status.st_mtime_ns == change.mtime:
        return False
    is_behind = status.st_mtime_ns == change.old_mtime or status.st_mtime_ns < change.mtime
    return is_behind and tree.matches(change.path, tree.node(change.path, status), change.new)


def of_directories(changes: Iterable[Change], tree: HostTree) -> dict[str, int]:
    """The time that each directory should have once `apply`, which disturbs it, is done."""
    found = {}
    for change in changes:
        if is_directory(change.new) and change.mtime is not None:
            status = tree.status(change.path)
            node = status and tree.node(change.path, status)
            found[change.path] = change.mtime
            if status and is_directory(node) and status.st_mtime_ns != change.old_mtime:
                found[change.path] = max(change.mtime, status.st_mtime_ns)
    return found


def past_host_builds(changes: list[Change], found: ChangeSet, tree: HostTree) -> list[Change]:
    """The changes, with each source dated after whatever the host has built without it.

    Otherwise that build would pass for up to date. A source is a file that git tracks, and any
    other file may be a product. Sources keep their order.
    """
    edits = [c for c in changes if c.old and c.new and not is_directory(c.new)]
    tracked = _tracked(found) if edits else set()
    if not (sources := [change for change in edits if change.path in tracked]):
        return changes
    built = _last_product(found, tracked)
    behind = {
        change.path: change.mtime
        for change in sources
        if change.mtime is not None
        and built > max(change.mtime, began(change.makers[-1]))
        and not tree.matches(change.path, tree.node(change.path), change.new)
    }
    later = {old: built + step * _STEP for step, old in enumerate(sorted({*behind.values()}), 1)}
    return [c._replace(mtime=later[behind[c.path]]) if c.path in behind else c for c in changes]


def _tracked(found: ChangeSet) -> set[str]:
    """By their names in the set."""
    worktree = found.directory.removesuffix(found.prefix).rstrip("/")
    names, start = gitindex.Index.read(gitindex.git_directory(worktree)).names(), found.prefix + "/"
    if not found.prefix:
        return names
    return {name.removeprefix(start) for name in names if name.startswith(start)}


def _last_product(found: ChangeSet, tracked: set[str]) -> int:
    """The latest time among the untracked files, but for those that have theirs from this set."""
    ours = {change.path: change.mtime for change in (*found.changes, *found.touched)}
    latest, now = 0, time.time_ns()
    for directory, below, names in os.walk(found.directory):
        below[:] = [name for name in below if name != ".git"]
        for name in names:
            path = f"{directory}/{name}"[len(found.directory) + 1 :]
            if path not in tracked:
                with suppress(OSError):
                    mtime = os.lstat(f"{directory}/{name}").st_mtime_ns
                    if latest < mtime <= now and mtime != ours.get(path):
                        latest = mtime
    return latest
