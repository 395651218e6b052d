"""A bounded walk over the host's directories, nearest first, and what the last one learnt."""

from __future__ import annotations

import os
import sys
import time

from .._sys import host
from .._wire import libc
from . import cache, secretnames

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Iterator

    Listing = tuple[list[str], list[str], int]

MOST_NAMES = 250_000
# Opening a directory takes about as long as reading this many names.
_DIRECTORY_COST = 10
# One directory of data must not use up what its neighbours need.
_SHARE_OF_ONE_DIRECTORY = 10
# These hold other people's files, and most of a project's.
_DEPENDENCIES = ("/node_modules", "/site-packages")
_GIT_STORES = frozenset(("objects", "refs", "lfs", "rr-cache"))


def is_skipped(parent: str, name: str) -> bool:
    if parent.endswith(_DEPENDENCIES):
        return name != ".cache"  # The project's own tools keep databases there.
    if name in _GIT_STORES:
        return os.path.isfile(parent + "/HEAD") and not parent.endswith("/logs")
    return name == "__pycache__"


class Search:
    """All of its walks share one budget. `stopped_at` is the first directory that it cut short."""

    def __init__(self, most_names: int = MOST_NAMES, *, skips: bool = True) -> None:
        self._left = most_names
        self._most_in_one = most_names // _SHARE_OF_ONE_DIRECTORY
        self._skips = skips
        self._failed_at: str | None = None
        self.stopped_at: str | None = None

    def walk(
        self, top: str, before_listing: Callable[[str], object] | None = None
    ) -> Iterator[tuple[str, list[str], list[str]]]:
        """Each directory, with the names of its files and directories. No symlink is followed."""
        pending = [top]
        for directory in pending:
            if self._left <= 0:
                self.stopped_at = self.stopped_at or directory
                return
            if before_listing:
                before_listing(directory)
            files, directories, count = self.listing(directory)
            self._left -= _DIRECTORY_COST + count
            yield directory, files, directories
            for name in directories:
                if not (self._skips and is_skipped(directory, name)):
                    pending.append(f"{directory}/{name}")

    def listing(self, directory: str) -> tuple[list[str], list[str], int]:
        """Its files, its directories, and the number of both."""
        files: list[str] = []
        directories: list[str] = []
        try:
            with os.scandir(directory) as entries:
                for _, entry in zip(range(self._most_in_one), entries, strict=False):
                    is_directory = entry.is_dir(follow_symlinks=False)
                    (directories if is_directory else files).append(entry.name)
                if next(entries, None):
                    self.stopped_at = self.stopped_at or directory
        except OSError:
            self._failed_at = directory  # It has gone, or the command cannot list it either.
        return files, directories, len(files) + len(directories)


# A change just after a listing could otherwise fall in the same tick of the file system's clock.
_SETTLED_NS = 2 * 10**9
# ext4, XFS, Btrfs, ZFS, F2FS, tmpfs and overlayfs. Network shares and FUSE may not.
_DATE_THEIR_DIRECTORIES = (
    *(0xEF53, 0x58465342, 0x9123683E, 0x2FC12FC1, 0xF2F52010, 0x01021994, 0x794C7630),
)
# Fewer are listed in a millisecond, and would only take a large project's place in the cache.
_FEWEST_DIRECTORIES = 50
_LARGEST_KEPT = 64 * 1024


def _release() -> int:
    """Another may judge otherwise. An installer, like git, replaces the files beside this one."""
    return os.stat(os.path.dirname(__file__)).st_ctime_ns


class QuickSearch(Search):
    """It gives only the files that `pick` wants, and lists only directories that have changed."""

    def __init__(self, trees: Iterable[str], pick: Callable[[str, list[str]], list[str]]) -> None:
        super().__init__()
        self._pick = pick
        self._key = "listings", "\0".join([pick.__name__, *trees]), _release()
        self._settled = time.time_ns() - _SETTLED_NS
        self._before: dict[str, tuple[object, Listing]] = cache.load(*self._key) or {}
        self._now: dict[str, tuple[object, Listing]] = {}
        self._is_dated: dict[int, bool] = {}

    def listing(self, directory: str) -> Listing:
        stamp, (was, found) = self._stamp(directory), self._before.get(directory, (None, None))
        if not (stamp and found and stamp == was):
            files, directories, count = super().listing(directory)
            found = self._pick(directory, files), directories, count
        if stamp and not self.stopped_at and directory != self._failed_at:
            self._now[directory] = stamp, found
        return found

    def _stamp(self, directory: str) -> object:
        """What changes whenever a name comes or goes there, or None if nothing is sure to."""
        status = host.status(directory)
        if not status or status.st_ctime_ns >= self._settled:
            return None
        if status.st_dev not in self._is_dated:
            self._is_dated[status.st_dev] = raises_events(directory)
        return (status.st_ino, status.st_ctime_ns) if self._is_dated[status.st_dev] else None

    def keep(self) -> None:
        if len(self._now) >= _FEWEST_DIRECTORIES and self._now != self._before:
            cache.store(*self._key, self._now)


def raises_events(path: str) -> bool:
    """Whether this is a local file system, on which no change goes without an event and a time."""
    answer = bytearray(256)
    try:
        libc.call("statfs", os.fsencode(path), answer)
    except OSError:
        return False
    return int.from_bytes(answer[:4], sys.byteorder) in _DATE_THEIR_DIRECTORIES


def without_credentials(path: str, content: bytes) -> bytes:
    """As in redaction.py, whose import takes longer than the whole search."""
    status, syntax = host.status(path), secretnames.syntax_of(path)
    key = _release(), syntax, status and status.st_ctime_ns, cache.checksum(content)
    kept: bytes | None = cache.load("redacted", path, key)
    if kept is None:
        from . import redaction

        kept = redaction.without_credentials(path, content)
        if len(kept) <= _LARGEST_KEPT and kept != content:
            cache.store("redacted", path, key, kept)
    return kept
