"""A bounded walk over the host's directories, nearest to the top first."""

from __future__ import annotations

import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator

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
