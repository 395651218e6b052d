"""Telling the host what jobs have written to the upper layer since it last asked.

Each directory of the layer has a watch, so the work is in proportion to what has changed.
"""

import errno
import posix
import sys

from .._wire import entries, libc
from .._wire.entries import Entry
from .._wire.packing import failure
from .._wire.sparse import filled_ranges
from .._wire.unpacking import TEMPORARY_PREFIX
from .mounts import DEVICE, DIRECTORY, FILE, LINK
from .overlay import Places, joined

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

    from .overlay import Overlays

_CHUNK = 256 * 1024
_CLOSE_WRITE, _IGNORED = 0x8, 0x8000
# MODIFY, ATTRIB, CLOSE_WRITE, MOVED_FROM, MOVED_TO, CREATE and DELETE.
_EVENTS = 0x3CE
_HEADER = 16
_WHITEOUT, _UNSEEN = (), (0,)
_MOST_PASSES = 4
# ENXIO is from opening the whiteout that a removal leaves.
_REPLACED_MEANWHILE = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.EINVAL, errno.ENXIO)


class _Known:
    """What the host knows of a name. Only a directory has `children`."""

    __slots__ = ("children", "stamp")

    def __init__(self, stamp: tuple[int, ...], *, is_directory: bool = False) -> None:
        self.stamp = stamp
        self.children: dict[bytes, _Known] | None = {} if is_directory else None


def _stamp(status: posix.stat_result | None) -> tuple[int, ...]:
    if status is None or (status.st_mode >> 12 == DEVICE and not status.st_rdev):
        return _WHITEOUT
    if status.st_mode >> 12 == DIRECTORY:
        return status.st_ino, status.st_mode
    return status.st_ino, status.st_mode, status.st_size, status.st_mtime_ns, status.st_ctime_ns


class Layer:
    """`events` is readable when a job has written something."""

    def __init__(self, overlays: "Overlays") -> None:
        self.upper = Places(overlays.uppers)
        self.events = libc.call("inotify_init1", posix.O_NONBLOCK | posix.O_CLOEXEC)
        self._opaque = overlays.opaque
        self._watched: dict[int, bytes] = {}
        # With True for a file that may have been written through a mapping, which leaves no sign.
        self.dirty: dict[bytes, bool] = {}
        self._names_of: dict[int, tuple[bytes, ...]] = {}
        self._planted: list[bytes] = []
        self._tops: dict[bytes, _Known] = {}
        # What jobs have removed or replaced, until somebody takes it from here.
        self.gone: list[bytes] = []
        for top in overlays.uppers:
            self._tops[top] = _Known(_stamp(self.upper.status(top)), is_directory=True)
            self.dirty |= dict.fromkeys((joined(top, leaf) for leaf in self._watch(top)), False)

    def _watch(self, name: bytes) -> list[bytes]:
        """Returns what is in the directory by now."""
        fd = self.upper.open(name, posix.O_DIRECTORY)
        try:
            self._add_watch(name, fd)
            return [leaf.encode(errors="surrogateescape") for leaf in posix.listdir(fd)]
        finally:
            posix.close(fd)

    def _add_watch(self, name: bytes, fd: int) -> None:
        watch = libc.call("inotify_add_watch", self.events, b"/proc/self/fd/%d" % fd, _EVENTS)
        self._watched[watch] = name

    def take_events(self) -> None:
        while True:
            try:
                data = posix.read(self.events, 32 * 1024)
            except BlockingIOError:
                return
            at = 0
            while at < len(data):
                watch = int.from_bytes(data[at : at + 4], sys.byteorder)
                kinds = int.from_bytes(data[at + 4 : at + 8], sys.byteorder)
                size = int.from_bytes(data[at + 12 : at + _HEADER], sys.byteorder)
                at += _HEADER + size
                leaf = data[at - size : at].rstrip(b"\0")
                if kinds & _IGNORED:
                    self._watched.pop(watch, None)
                elif watch in self._watched and not leaf.startswith(TEMPORARY_PREFIX):
                    name = joined(self._watched[watch], leaf) if leaf else self._watched[watch]
                    self.dirty[name] = self.dirty.get(name) or bool(kinds & _CLOSE_WRITE)

    def _known(self, name: bytes) -> _Known | None:
        top = name.partition(b"/")[0]
        top = top if top in self._tops else b""
        known: _Known | None = self._tops[top]
        for leaf in filter(None, name[len(top) :].split(b"/")):
            known = known.children.get(leaf) if known and known.children else None
        return known

    def has(self, name: bytes) -> bool:
        return self._known(name) is not None

    def require_settled(self, name: bytes, *, with_all_below: bool = False) -> None:
        """Raises EBUSY unless the host knows of all that jobs have done to it and above it."""
        self.take_events()
        names = [name]
        while b"/" in names[-1]:
            names.append(names[-1].rpartition(b"/")[0])
        if with_all_below:
            names += [other for other in self.dirty if other.startswith(name + b"/")]
        if any(self._is_news(each) for each in names if each in self.dirty):
            raise OSError(errno.EBUSY, "")

    def _is_news(self, name: bytes) -> bool:
        status, known = self.upper.status(name), self._known(name)
        is_due = self.dirty[name] and status is not None and status.st_mode >> 12 == FILE
        return is_due or (known and known.stamp) != (status and _stamp(status))

    def adopt(self, name: bytes) -> None:
        """What is there now came from the host, as did the directories that were copied for it."""
        self.take_events()
        self._adopt(name)
        self.dirty.pop(name, None)

    def _adopt(self, name: bytes) -> None:
        parent, _, leaf = name.rpartition(b"/")
        if name in self._tops:
            return
        if not (holder := self._known(parent)) or holder.children is None:
            self._adopt(parent)
            holder = self._known(parent)
        if not holder or holder.children is None:
            return
        if not (status := self.upper.status(name)):
            holder.children.pop(leaf, None)
            return
        stamp, was = _stamp(status), holder.children.get(leaf)
        if was and was.children is not None and was.stamp[:1] == stamp[:1]:
            was.stamp = stamp
        elif status.st_mode >> 12 == DIRECTORY:
            holder.children[leaf] = _Known(stamp, is_directory=True)
            for child in self._watch(name):
                self.dirty.setdefault(joined(name, child), False)
        else:
            holder.children[leaf] = _Known(stamp)
            self._note_name(name, status)

    def adopt_planted(self, name: bytes, fd: int, leaves: list[bytes]) -> None:
        """A new directory, with the files that the host has put there. They are not looked at."""
        parent, _, leaf = name.rpartition(b"/")
        holder, known = self._known(parent), _Known(_stamp(posix.fstat(fd)), is_directory=True)
        assert holder and holder.children is not None
        holder.children[leaf] = known
        known.children = {child: _Known(_UNSEEN) for child in leaves}
        self._add_watch(name, fd)
        self._planted.append(name)

    def set_times(self, times: list[tuple[bytes, int]], view: Places) -> None:
        """The last step of a restore. No job has run, so all that has happened was the host's."""
        for name, time in times:
            try:
                is_known = self.has(name)
                directory, leaf = (self.upper if is_known else view).locate(name)
                posix.utime(leaf, ns=(time, time), dir_fd=directory, follow_symlinks=False)
                if not is_known:
                    self.adopt(name)
            except OSError:
                continue  # The host has removed it meanwhile.
        self.take_events()
        self.dirty.clear()

    def forget(self, name: bytes) -> None:
        """The host could not store it, so it is to be sent again."""
        parent, _, leaf = name.rpartition(b"/")
        if (holder := self._known(parent)) and holder.children:
            holder.children.pop(leaf, None)
        self.dirty[name] = True

    def changes(self, room: int) -> "Iterator[bytes]":
        """`room` bounds the sizes of all files together, since even a hole takes time to read."""
        self._room = room
        for _ in range(_MOST_PASSES):
            self.take_events()
            self.upper.let_go()
            dirty, self.dirty = self.dirty, {}
            self._has_removed = False
            self._sent: set[bytes] = set()
            self._first_names: dict[int, bytes] = {}
            for name in sorted(dirty, key=lambda name: name.split(b"/")):
                parent = name.rpartition(b"/")[0]
                if (holder := self._known(parent)) and holder.children is not None and name:
                    yield from self._visit(holder.children, name, dirty[name])
            for name in {name.rpartition(b"/")[0] for name in self._sent} - self._sent:
                if status := self.upper.status(name):
                    yield Entry(
                        entries.UNREAD, name, status.st_mode, 0, status.st_mtime_ns
                    ).encode()
            # What has gone may have been moved during this pass, and must not be in neither place.
            if not self._has_removed:
                return

    def _visit(self, siblings: dict[bytes, _Known], name: bytes, is_due: bool) -> "Iterator[bytes]":
        leaf = name.rpartition(b"/")[2]
        if name in self._sent or leaf.startswith(TEMPORARY_PREFIX):
            return
        if not entries.is_safe_name(name):
            yield failure(name.rpartition(b"/")[0], errno.ENAMETOOLONG).encode()
            return
        try:
            status = self.upper.status(name)
            stamp, was = _stamp(status), self._tops.get(name) or siblings.get(leaf)
            if status and was and was.children is not None and was.stamp[:1] == stamp[:1]:
                kind = entries.UNREAD if was.stamp == stamp else entries.DIRECTORY
                was.stamp = stamp
                yield Entry(kind, name, status.st_mode, 0, status.st_mtime_ns).encode()
            elif (was and was.stamp == stamp and not (is_due and stamp)) or not (was or status):
                return
            elif not (status and stamp):
                siblings[leaf], self._has_removed = _Known(_WHITEOUT), True
                self._sent.add(name)
                self.gone.append(name)
                yield Entry(entries.REMOVED, name).encode()
            else:
                siblings[leaf] = _Known(stamp, is_directory=status.st_mode >> 12 == DIRECTORY)
                self._sent.add(name)
                if siblings[leaf].children is None:
                    self.gone.append(name)
                yield from self._send(name, status, siblings[leaf], replaces=was is not None)
        except OSError as error:
            siblings[leaf] = _Known(_UNSEEN)
            # If it has just been moved or replaced, an event about that is on its way.
            if error.errno not in _REPLACED_MEANWHILE:
                yield failure(name, error.errno).encode()

    def _send(
        self, name: bytes, status: posix.stat_result, known: _Known, *, replaces: bool
    ) -> "Iterator[bytes]":
        entry = Entry(entries.SPECIAL, name, status.st_mode, 0, status.st_mtime_ns)
        if known.children is not None:
            children = self._watch(name)
            is_new = replaces or self._is_opaque(name)
            if is_new:
                self.gone.append(name)
            entry.kind = entries.REPLACED if is_new else entries.DIRECTORY
            yield entry.encode()
            for leaf in sorted(children):
                yield from self._visit(known.children, joined(name, leaf), True)
        elif status.st_mode >> 12 == LINK:
            directory, leaf = self.upper.locate(name)
            target = posix.readlink(leaf, dir_fd=directory)
            entry.kind, entry.size = entries.LINK, len(target)
            yield entry.encode() + target
        elif status.st_mode >> 12 == FILE:
            yield from self._send_file(entry, status)
            twins = self._note_name(name, status)
            for twin in twins if self._first_names.get(status.st_ino) == name else ():
                if (holder := self._known(twin.rpartition(b"/")[0])) and holder.children:
                    yield from self._visit(holder.children, twin, True)
        else:
            yield entry.encode()

    def covers_the_host(self, name: bytes) -> bool:
        """Whether a directory, or one above it, was made anew, so that nothing shows through."""
        while name not in self._tops:
            if self.has(name) and self._is_opaque(name):
                return True
            name = name.rpartition(b"/")[0]
        return False

    def _is_opaque(self, name: bytes) -> bool:
        try:
            fd = self.upper.open(name, posix.O_DIRECTORY)
        except OSError:
            return False
        try:
            return posix.getxattr(fd, self._opaque) == b"y"
        except OSError:
            return False
        finally:
            posix.close(fd)

    def _note_name(self, name: bytes, status: posix.stat_result) -> tuple[bytes, ...]:
        """Returns the file's other names, which no event tells of when it is written."""
        while status.st_nlink > 1 and self._planted:
            self._note_names_in(self._planted.pop())
        others = self._names_of.get(status.st_ino, ()) if status.st_nlink > 1 else ()
        self._names_of[status.st_ino] = others if name in others else (*others, name)
        return others

    def _note_names_in(self, directory: bytes) -> None:
        try:
            fd = self.upper.open(directory, posix.O_DIRECTORY)
        except OSError:
            return
        try:
            for entry in posix.scandir(fd):
                name = joined(directory, entry.name.encode(errors="surrogateescape"))
                if name not in (names := self._names_of.get(entry.inode(), ())):
                    self._names_of[entry.inode()] = (*names, name)
        finally:
            posix.close(fd)

    def _send_file(self, entry: Entry, status: posix.stat_result) -> "Iterator[bytes]":
        if first := self._first_names.get(status.st_ino):
            entry.kind, entry.size = entries.HARD_LINK, len(first)
            yield entry.encode() + first
            return
        if status.st_size > self._room:
            yield failure(entry.name, errno.EFBIG).encode()
            return
        self._room -= status.st_size
        fd = self.upper.open(entry.name, posix.O_RDONLY) if status.st_size else -1
        try:
            if status.st_nlink > 1:
                self._first_names[status.st_ino] = entry.name
            entry.kind, entry.size = entries.SPARSE, status.st_size
            yield entry.encode()
            yield from _runs(fd, status.st_size)
        finally:
            if fd >= 0:
                posix.close(fd)


def _runs(fd: int, size: int) -> "Iterator[bytes]":
    """A file that shrinks meanwhile ends in a hole, and is sent again next time."""
    sent = position = 0
    while position < size and (data := _read(fd, min(size - position, _CHUNK), position)):
        for start, end in filled_ranges(data):
            yield entries.encode_run(position + start - sent, data[start:end])
            sent = position + end
        position += len(data)
    if sent < size:
        yield entries.encode_run(size - sent, b"")


def _read(fd: int, size: int, position: int) -> bytes:
    try:
        return posix.pread(fd, size, position)
    except OSError as error:
        raise RuntimeError(error) from None  # Half of an entry has gone out, so none can follow.
