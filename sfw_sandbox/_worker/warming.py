"""Keeping the workspace's directories and files at hand, as _cow/warmer.py asks."""

import posix

from .._wire import entries
from . import holders
from .mounts import FILE
from .overlay import joined

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable

    from .layer import Layer
    from .lower import Lower
    from .overlay import Places


class Warming:
    def __init__(
        self, directories: dict[bytes, bytes], view: "Places", layer: "Layer", lower: "Lower"
    ) -> None:
        self._directories = directories
        self._view = view
        self._layer = layer
        self._lower = lower

    def hold_what_is_open(self) -> None:
        """Jobs may be in directories that have no pin."""
        names = set()
        for path in holders.held_paths():
            for top, directory in self._directories.items():
                name = joined(top, path[len(directory) + 1 :])
                while path.startswith(directory + b"/") and name and name not in names:
                    names.add(name)
                    name = name.rpartition(b"/")[0]
        for name in sorted(names):
            try:
                self._lower.hold(name, 0)
            except OSError:
                continue  # It is a file, or the sandbox's own.

    def release_what_has_gone(self) -> None:
        """A directory that a job has moved shows its old place for as long as it is held."""
        while self._layer.gone:
            self._lower.unpin(self._layer.gone.pop())

    def keep_copies(self, names: list[bytes]) -> "Iterable[bytes]":
        """gVisor finds a file of its own layer several times sooner than one of the host's.

        Names those that were copied. A program that watches them would take that for an edit.
        """
        copied = []
        for name in () if holders.has_watchers() else names:
            try:
                copied += [name] if self._copy(name) else []
            except OSError:
                continue
        return [entries.Entry(entries.UNREAD, name).encode() for name in copied]

    def _copy(self, name: bytes) -> bool:
        self._layer.require_settled(name)
        before = self._view.status(name)
        if self._layer.has(name) or not before or before.st_mode >> 12 != FILE:
            return False
        posix.close(self._view.open(name, posix.O_WRONLY))
        self._layer.adopt(name)
        after = self._view.status(name)
        if not after or _outline(after) != _outline(before):
            self._layer.forget(name)  # A job may have written it meanwhile.
            return False
        self._lower.pin(name)
        return True


def _outline(status: posix.stat_result) -> tuple[int, ...]:
    return status.st_mode, status.st_size, status.st_mtime_ns
