"""What jobs have changed in an image: reading it for a commit, and undoing it for a pool."""

import errno
import posix

from .._wire import entries, layout
from .._wire.entries import Entry
from .._wire.packing import with_content
from .mounts import DEVICE, DIRECTORY, FIFO, FILE, LINK

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

_OPEN = posix.O_RDONLY | posix.O_NOFOLLOW | posix.O_NONBLOCK
_NETWORK_FILES = frozenset(path[1:].encode() for path in layout.NETWORK_FILES)


class Change:
    """One name in the upper layer. `before` is what the image has there, if that still counts."""

    def __init__(
        self,
        name: bytes,
        directory: int,
        status: posix.stat_result,
        before: "posix.stat_result | None",
    ) -> None:
        self.name, self.directory, self.status, self.before = name, directory, status, before
        self.leaf = name.rpartition(b"/")[2]
        self.kind = status.st_mode >> 12
        # Whether it is a directory that shows the image's files too.
        self.is_merged = self.has_attributes = False

    def mark(self) -> tuple[int, ...]:
        """Equal for as long as it is unchanged, apart from what is in a directory."""
        status = self.status
        moment = () if self.kind == DIRECTORY else (status.st_ctime_ns,)
        return (*_rights(status), status.st_ino, *moment)


def _rights(status: posix.stat_result) -> tuple[int, ...]:
    return status.st_mode, status.st_uid, status.st_gid


class Upper:
    """An overlay's two layers, open. `name` is its place below the root.

    `opaque` is the attribute that marks a directory as made anew.
    """

    def __init__(self, name: bytes, upper: int, lower: int, opaque: str) -> None:
        self._name, self._opaque = name, opaque
        self.place = b"/" + name
        self.descriptors = upper, lower
        self._ours: dict[bytes, tuple[int, ...]] = {}

    def note_ours(self) -> None:
        """All that is there before the first job is the sandbox's own doing."""
        self._ours = {change.name: change.mark() for change in self._changes()}
        self._top = _rights(posix.fstat(self.descriptors[0]))

    def _changes(self) -> "Iterator[Change]":
        """Each directory comes before what is in it."""
        return self._walk(self._name, *self.descriptors)

    def _walk(
        self, above: bytes, upper: int, lower: int | None, *, skips_deep: bool = False
    ) -> "Iterator[Change]":
        for leaf in sorted(name.encode(errors="surrogateescape") for name in posix.listdir(upper)):
            name = above + b"/" + leaf if above else leaf
            if not entries.is_safe_name(name):
                if skips_deep:
                    continue
                raise OSError(errno.ENAMETOOLONG, "", above)
            if not (status := _status(leaf, upper)):
                continue
            change = Change(name, upper, status, _status(leaf, lower))
            if change.kind == DIRECTORY:
                yield from self._descend(change, lower, skips_deep)
            elif change.kind != DEVICE or change.before:  # gVisor marks every removal.
                yield change

    def _descend(self, change: Change, lower: int | None, skips_deep: bool) -> "Iterator[Change]":
        opened = [posix.open(change.leaf, _OPEN | posix.O_DIRECTORY, dir_fd=change.directory)]
        try:
            attributes = posix.listxattr(opened[0])
            change.has_attributes = any(".overlay." not in name for name in attributes)
            change.is_merged = _was_directory(change) and not self._is_opaque(opened[0])
            if change.is_merged:
                opened.append(posix.open(change.leaf, _OPEN, dir_fd=lower))
            yield change
            below = opened[1] if change.is_merged else None
            yield from self._walk(change.name, opened[0], below, skips_deep=skips_deep)
        finally:
            for fd in opened:
                posix.close(fd)

    def _is_opaque(self, directory: int) -> bool:
        try:
            return posix.getxattr(directory, self._opaque) == b"y"
        except OSError as error:
            if error.errno != errno.ENODATA:
                raise
            return False

    def as_entries(self) -> "Iterator[bytes]":
        """Each entry follows one with its owner. What is ours is left out, unless it holds more."""
        waiting: list[tuple[bytes, bytes]] = []
        sent: dict[int, bytes] = {}
        for change in self._changes():
            waiting = [each for each in waiting if change.name.startswith(each[0] + b"/")]
            if self._is_ours(change):
                if change.is_merged and change.before:
                    change.status = change.before  # We may have opened it for passing through.
                waiting += [(change.name, _directory(change))] * (change.kind == DIRECTORY)
            elif change.name not in _NETWORK_FILES:
                yield from (header for _, header in waiting)
                waiting = []
                yield from _encoded(change, sent)

    def _is_ours(self, change: Change) -> bool:
        return self._ours.get(change.name) == change.mark()

    def written(self) -> "Iterator[bytes]":
        """The jobs' files without their content. Each outermost new path comes as a `REPLACED`."""
        inside = b"/"
        for change in self._walk(self._name, *self.descriptors, skips_deep=True):
            # A directory of ours may lead to a mount, whatever a job has done to it since.
            is_way = change.kind == DIRECTORY and change.name in self._ours
            if change.is_merged or is_way or self._is_ours(change):
                continue
            if not change.name.startswith(inside):
                inside = change.name + b"/"
                yield Entry(entries.REPLACED, change.name).encode()
            if change.kind == FILE:
                size, time = change.status.st_size, change.status.st_mtime_ns
                yield Entry(entries.UNREAD, change.name, 0, size, time).encode()

    def additions(self) -> list[bytes]:
        """The outermost paths that jobs have added. Raises if they have changed anything else."""
        added: list[bytes] = []
        ours = 0
        for change in self._changes():
            if added and (b"/" + change.name).startswith(added[-1] + b"/"):
                continue
            if change.name in self._ours:
                ours += self._is_ours(change) and not change.has_attributes
            elif not change.before:
                added.append(b"/" + change.name)
            elif not change.is_merged or change.has_attributes or _differs(change):
                raise OSError(errno.ESTALE, "the image was changed")
        if ours != len(self._ours) or self._top != _rights(posix.fstat(self.descriptors[0])):
            raise OSError(errno.ESTALE, "our files were changed")
        return added


def _status(leaf: bytes, directory: int | None) -> "posix.stat_result | None":
    try:
        return None if directory is None else posix.lstat(leaf, dir_fd=directory)
    except FileNotFoundError:
        return None


def _differs(change: Change) -> bool:
    return change.before is None or _rights(change.before) != _rights(change.status)


def _was_directory(change: Change) -> bool:
    return change.before is not None and change.before.st_mode >> 12 == DIRECTORY


def _header(change: Change, kind: str, size: int = 0) -> tuple[bytes, Entry]:
    status = change.status
    owner = Entry(entries.OWNER, size=status.st_uid, time=status.st_gid).encode()
    return owner, Entry(kind, change.name, status.st_mode, size, status.st_mtime_ns)


def _whole(change: Change, kind: str, content: bytes = b"") -> bytes:
    owner, entry = _header(change, kind, len(content))
    return owner + entry.encode() + content


def _directory(change: Change) -> bytes:
    is_anew = _was_directory(change) and not change.is_merged
    return _whole(change, entries.REPLACED if is_anew else entries.DIRECTORY)


def _encoded(change: Change, sent: dict[int, bytes]) -> "Iterator[bytes]":
    """`sent` has the first name of each file that has several. A socket is left out."""
    status = change.status
    if change.kind == DIRECTORY:
        yield _directory(change)
    elif change.kind == LINK:
        yield _whole(change, entries.LINK, posix.readlink(change.leaf, dir_fd=change.directory))
    elif change.kind == FILE and status.st_ino in sent:
        yield _whole(change, entries.HARD_LINK, sent[status.st_ino])
    elif change.kind == FILE:
        if status.st_nlink > 1:
            sent[status.st_ino] = change.name
        fd = posix.open(change.leaf, _OPEN, dir_fd=change.directory)
        owner, entry = _header(change, entries.FILE, status.st_size)
        yield owner
        yield from with_content(entry, fd)
    elif change.kind == FIFO:
        yield _whole(change, entries.SPECIAL)
    elif change.before:
        yield _whole(change, entries.REMOVED)
