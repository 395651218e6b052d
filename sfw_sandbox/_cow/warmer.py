"""Having the worker pin the project's directories, and copy its tracked files, in idle moments.

A pinned directory can be followed when the host removes it under a job (see _worker/lower.py).
Pins and copies together make a repeated walk, such as `git status`, several times quicker.
"""

import os
import resource
import stat
from collections import deque
from contextlib import suppress

from .._fs import search
from .._fs.gitindex import Index, git_directory
from .._runsc.handle import Handle
from .._wire import entries
from .hosttree import HostTree
from .link import Link, Order
from .lookout import Lookout
from .seen import Seen
from .veil import Veil

_PINS_AT_ONCE, _COPIES_AT_ONCE = 50, 40
_MOST_PINS, _MOST_COPIES = 5_000, 20_000
_LARGEST_COPY, _MOST_COPIED_BYTES = 256 << 10, 256 << 20
# Each pin and copy takes some of gVisor's memory, which counts against the sandbox's limit.
_PINS_PER_MIB, _COPIES_PER_MIB = 4, 8


class Warmer:
    def __init__(
        self,
        handle: Handle,
        link: Link,
        tree: HostTree,
        lookout: Lookout,
        veil: Veil,
        seen: Seen,
    ) -> None:
        assert handle.boot.workspace
        self._workspace, process = handle.boot.workspace, handle.boot.process
        self._link, self._tree, self._veil, self._seen = link, tree, veil, seen
        self._directories = lookout.found
        self._skipped: set[str] = set()
        memory = process.limits.total_memory_mib or 1 << 20
        # A pin keeps two of the sentry's descriptors on the host.
        descriptors = resource.getrlimit(resource.RLIMIT_NOFILE)[1] // 6
        self._most_pins = min(_MOST_PINS, descriptors, memory * _PINS_PER_MIB)
        self._most_copies = min(_MOST_COPIES, memory * _COPIES_PER_MIB)
        self._room = min(_MOST_COPIED_BYTES, handle.meter.room_for_layer() / 20)
        # A job's own count of them is as of its start, so they must stay a small part of its limit.
        self._room = min(self._room, handle.meter.layer_limit / 20)
        # A single command would be over before the copies had paid.
        self._files: deque[str] | None = None if process.is_long_lived else deque()

    @property
    def is_due(self) -> bool:
        return bool(self._directories or self._files or self._files is None)

    def step(self) -> None:
        if self._directories:
            self.pin_some()
        elif self._files is None:
            tracked = Index.read(git_directory(self._workspace.directory)).names()
            self._files = deque(sorted(tracked)[: self._most_copies])
        else:
            self._copy(_take(self._files, _COPIES_AT_ONCE))

    def pin_some(self) -> None:
        wanted: list[Order] = []
        while self._directories and len(wanted) < _PINS_AT_ONCE:
            path = self._directories.popleft()
            is_skipped = search.is_skipped(*os.path.split(self._workspace.path_of(path)))
            if is_skipped or os.path.dirname(path) in self._skipped:
                self._skipped.add(path)
            elif self._is_shown(path, is_directory=True):
                wanted.append(("hold", os.fsencode(path), self._most_pins))
        if wanted:
            self._link.give(wanted)

    def _copy(self, paths: list[str]) -> None:
        sizes = {}
        for path in paths:
            with suppress(OSError):
                status = entries.is_safe_name(os.fsencode(path)) and self._tree.status(path)
                is_wanted = self._room > 0 and self._is_shown(path, is_directory=False)
                if status and is_wanted and _is_worth_a_copy(status):
                    sizes[path] = -(-status.st_size // 4096) * 4096
                    self._room -= sizes[path]
        _, copied = self._link.give([("keep_copies", [*map(os.fsencode, sizes)])])
        for path in sizes.keys() & copied:
            self._seen.note_size(path, sizes[path])

    def _is_shown(self, path: str, *, is_directory: bool) -> bool:
        veil = self._veil
        return not (veil.is_closed(path) or veil.is_suspect(path, is_directory=is_directory))


def _is_worth_a_copy(status: os.stat_result) -> bool:
    """A write through another name would raise no event for this one."""
    return stat.S_ISREG(status.st_mode) and status.st_size <= _LARGEST_COPY and status.st_nlink == 1


def _take(queue: deque[str], count: int) -> list[str]:
    return [queue.popleft() for _ in range(min(count, len(queue)))]
