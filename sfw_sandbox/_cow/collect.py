"""Reading what the worker sends of the upper layer, and storing its content."""

import errno
import os
from collections.abc import Callable, Iterable

from .._sys import paths
from .._wire import entries
from .blobs import Blobs
from .changeset import SPECIAL_FILE, Node, is_directory
from .indexmarks import IndexMarks

_GAPS = {
    errno.EFBIG: "the files are too large together",
    errno.ENAMETOOLONG: f"it is more than {entries.MAX_DEPTH} levels deep, or its path too long",
}


class Collector:
    """`seen_below` gives the paths that jobs could see below one, as of the last collection.

    wanted: what is at each path now, and `times` its time.
    retimed: directories of which only the time is news.
    left_out: the reason for each path that is missing.
    unstored: those of them that did not fit, with the `error`.
    """

    def __init__(
        self, blobs: Blobs, marks: IndexMarks, seen_below: Callable[[str], Iterable[str]]
    ) -> None:
        self._blobs = blobs
        self._marks = marks
        self._seen_below = seen_below
        self._children: dict[str, set[str]] = {}
        self._emptied: set[str] = set()
        self.wanted: dict[str, Node | None] = {}
        self.times: dict[str, int] = {}
        self.retimed: set[str] = set()
        self.left_out: dict[str, str] = {}
        self.unstored: set[str] = set()
        self.error: OSError | None = None

    def read(self, reader: entries.Reader) -> None:
        for entry in reader:
            path = os.fsdecode(entry.name)
            if entry.kind == entries.FAILURE:
                self.left_out[path] = _GAPS.get(entry.mode) or os.strerror(entry.mode)
            elif path:
                self._take(path, entry, reader)

    def _take(self, path: str, entry: entries.Entry, reader: entries.Reader) -> None:
        mode = entry.mode & 0o777
        self.times[path] = entry.time
        if entry.kind == entries.UNREAD:
            if path not in self.wanted:
                self._want(path, Node("folder", mode), merges=True)
                self.retimed.add(path)
        elif entry.kind in (entries.DIRECTORY, entries.REPLACED):
            self._want(path, Node("folder", mode), merges=entry.kind == entries.DIRECTORY)
        elif entry.kind == entries.FILE:
            self._take_file(path, mode, entry.size, reader)
        elif entry.kind == entries.HARD_LINK:
            self._take_hard_link(path, os.fsdecode(reader.link_target()))
        elif entry.kind == entries.LINK:
            self._want(path, Node("link", content=os.fsdecode(reader.link_target())))
        elif entry.kind == entries.REMOVED:
            self._want(path, None)
        else:
            self.wanted.pop(path, None)
            self.left_out[path] = SPECIAL_FILE

    def _take_file(self, path: str, mode: int, size: int, reader: entries.Reader) -> None:
        try:
            content = self._blobs.add(self._marks.removed(path, size, reader.chunks()))
        except OSError as error:
            self.error, self.left_out[path] = error, str(error.strerror)
            self.unstored.add(path)
        else:
            self._want(path, Node("file", mode, size, content))

    def _take_hard_link(self, path: str, first: str) -> None:
        node = self.wanted.get(first)
        if node and node.type == "file":
            self.wanted[first] = node = node._replace(link_group=first)
            self._want(path, node)
        else:
            self.left_out[path] = "it is a hard link to a file that was left out"
            self.unstored.add(path)

    def _want(self, path: str, node: Node | None, *, merges: bool = False) -> None:
        parent = path.rpartition("/")[0]
        if parent in self.wanted and not is_directory(self.wanted[parent]):
            self.left_out[path] = "it is not in a directory"
            return
        if not merges:
            self._empty(path)
        self.wanted[path] = node
        self.retimed.discard(path)
        self.left_out.pop(path, None)
        paths.note_below(self._children, path)

    def _empty(self, top: str) -> None:
        """All that was below it has gone, whether it was there before or came in this stream."""
        pending = [top]
        while pending:
            directory = pending.pop()
            below = self._children.pop(directory, set())
            if directory not in self._emptied:
                self._emptied.add(directory)
                below.update(self._seen_below(directory))
            self.wanted |= dict.fromkeys(below)
            self.retimed -= below
            pending += below
