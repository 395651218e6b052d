"""The times that a run gave its files. Build tools decide by them, so `apply` keeps them."""

from collections.abc import Iterable

from .changeset import Change, is_directory
from .hosttree import HostTree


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
