"""Writing the host's files into the workspace: its edits as they come, and a kept change set.

The overlay remembers each open directory's listing and each open file, and what was once copied
to the upper layer hides the host's version. A write through the overlay mends all three, and
raises the events that a program which watches files is waiting for.
"""

import errno
import posix

from .._wire import entries
from .._wire.sparse import write_sparsely
from .._wire.unpacking import TEMPORARY_PREFIX
from . import holders
from .mounts import DIRECTORY, FILE
from .overlay import joined

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable

    from .layer import Layer
    from .lower import Lower
    from .overlay import Places

_TEMPORARY = TEMPORARY_PREFIX + b"host"
_NEW = posix.O_WRONLY | posix.O_CREAT | posix.O_EXCL


class Delivery:
    """Each step raises OSError with EBUSY if a job has written there and the host does not know."""

    def __init__(self, view: "Places", layer: "Layer", lower: "Lower") -> None:
        self._view = view
        self._layer = layer
        self._lower = lower
        self.begin()

    def begin(self) -> None:
        """Forget what the last request found."""
        self._lower.let_go()
        self._layer.upper.let_go()
        self._refreshed: set[bytes] = set()
        self._listings: dict[bytes, dict[bytes, int]] = {}
        self._is_watched: bool | None = None

    def relist(self, name: bytes, may_renew: bool) -> "Iterable[bytes]":
        """Names the directory if it had to be made anew, and so needs all of its content."""
        is_outdated = self._lower.is_outdated(name)
        status = self._view.status(name)
        if not status or status.st_mode >> 12 != DIRECTORY or self._layer.covers_the_host(name):
            return ()
        if is_outdated and may_renew:
            self.remove(name, True)
            self.put_directory(name, status.st_mode, False)
            return [entries.Entry(entries.UNREAD, name).encode()]
        if not (is_outdated or self._lower.relist(name)):
            raise OSError(errno.ETXTBSY, "")
        return ()

    def check(
        self, name: bytes, facts: tuple[int, ...] | None, in_place: bool, wants_event: bool
    ) -> "Iterable[bytes]":
        """Raises ESTALE unless jobs see the host's mode, size and two times, or its absence.

        Names a directory if all that it holds shows through, and nobody waits for events.
        """
        self._layer.require_settled(name)
        self._lower.is_outdated(name)
        status = self._view.status(name)
        if status and facts and facts[0] >> 12 == DIRECTORY:
            is_same = status.st_mode & 0o170777 == facts[0] & 0o170777
        elif status and facts:
            seen = status.st_mode, status.st_size, status.st_mtime_ns, status.st_ctime_ns
            # The host may have gone on writing it since it looked.
            is_same = seen == facts or (in_place and status.st_ctime_ns > facts[3])
            is_same = is_same and not self._layer.has(name)
        else:
            is_same = not (status or facts)
        if not is_same or (wants_event and self._has_watchers()):
            raise OSError(errno.ESTALE, "")
        parent, kind = name.rpartition(b"/")[0], facts[0] >> 12 if facts else None
        if self._listed_as(name) != kind and parent not in self._refreshed:
            self._refreshed.add(parent)
            self._refresh_listing(name)
        if self._listed_as(name) != kind:
            raise OSError(errno.ESTALE, "")
        if not (status and facts and facts[0] >> 12 == DIRECTORY) or self._layer.has(name):
            return ()
        is_unmasked = status.st_mtime_ns == facts[2]
        is_plain = is_unmasked and not self._lower.was_held(name) and not self._has_watchers()
        return [entries.Entry(entries.UNREAD, name).encode()] if is_plain else ()

    def _listed_as(self, name: bytes) -> int | None:
        parent, _, leaf = name.rpartition(b"/")
        if parent not in self._listings:
            try:
                self._listings[parent] = self._view.kinds_in(parent)
            except OSError:
                self._listings[parent] = {}
        return self._listings[parent].get(leaf)

    def _has_watchers(self) -> bool:
        """Without one, nothing need be copied only for the sake of its event."""
        if self._is_watched is None:
            self._is_watched = holders.has_watchers()
        return self._is_watched

    def _adopt_parent(self, name: bytes) -> None:
        """Our own write there has had it copied to the upper layer."""
        if not self._layer.has(parent := name.rpartition(b"/")[0]):
            self._layer.adopt(parent)

    def put_file(
        self, name: bytes, mode: int, time: int, in_place: bool, chunks: "Iterable[bytes]"
    ) -> None:
        self._make_way(name)
        try:
            fd, is_beside = self._view.open(name, _NEW), False
        except FileExistsError:
            fd, is_beside = self._open_existing(name, in_place)
        try:
            write_sparsely(fd, chunks)
            posix.fchmod(fd, mode & 0o777)
            posix.utime(fd, ns=(time, time))
        except OSError:
            posix.close(fd)
            if is_beside:
                self._unlink(_beside(name))
            else:
                self._layer.adopt(name)  # Half a file must not pass for a job's work.
            raise
        posix.close(fd)
        if is_beside:
            self._move_into_place(name)
        self._layer.adopt(name)

    def _open_existing(self, name: bytes, in_place: bool) -> tuple[int, bool]:
        """As the host wrote it, since a program may have it open. True for a new one beside."""
        status = self._view.status(name)
        if in_place and status and status.st_mode >> 12 == FILE == self._listed_as(name):
            try:
                return self._view.open(name, posix.O_WRONLY | posix.O_TRUNC), False
            except OSError:
                pass  # It is being run, or the host has replaced it again.
        return self._view.open(_beside(name), posix.O_WRONLY | posix.O_CREAT | posix.O_TRUNC), True

    def put_link(self, name: bytes, target: bytes, time: int) -> None:
        self._make_way(name)
        directory, _ = self._view.locate(name)
        posix.symlink(target, _TEMPORARY, dir_fd=directory)
        posix.utime(_TEMPORARY, ns=(time, time), dir_fd=directory, follow_symlinks=False)
        self._move_into_place(name)
        self._layer.adopt(name)

    def put_hard_link(self, name: bytes, first: bytes) -> None:
        self._make_way(name)
        held, existing = self._view.locate(first)
        source = posix.dup(held)
        try:
            directory, _ = self._view.locate(name)
            places = {"src_dir_fd": source, "dst_dir_fd": directory}
            posix.link(existing, _TEMPORARY, **places, follow_symlinks=False)
        finally:
            posix.close(source)
        self._move_into_place(name)
        self._layer.adopt(first)
        self._layer.adopt(name)

    def _make_way(self, name: bytes) -> None:
        self._layer.require_settled(name)
        if (status := self._view.status(name)) and status.st_mode >> 12 == DIRECTORY:
            self.remove(name, True)

    def _move_into_place(self, name: bytes) -> None:
        try:
            self._adopt_parent(name)
            self._layer.require_settled(name)
            directory, leaf = self._view.locate(name)
            posix.rename(_TEMPORARY, leaf, src_dir_fd=directory, dst_dir_fd=directory)
        except OSError:
            self._unlink(_beside(name))
            raise

    def put_directory(self, name: bytes, mode: int, is_new: bool) -> None:
        self._layer.require_settled(name)
        status = self._view.status(name)
        if status and status.st_mode >> 12 != DIRECTORY:
            self._unlink(name)
        elif status and is_new and not self._layer.has(name) and self._has_watchers():
            self._cover(name)  # A watcher goes into a new directory only if it hears it being made.
            if self._view.status(name):  # A job holds it, so the overlay has not seen the whiteout.
                self._uncover(name)
        directory, leaf = self._view.locate(name)
        try:
            posix.mkdir(leaf, 0o700, dir_fd=directory)
        except FileExistsError:
            if self._listed_as(name) != DIRECTORY:
                self._refresh_listing(name)
        fd = self._view.open(name, posix.O_DIRECTORY)
        try:
            posix.fchmod(fd, mode & 0o777)
        finally:
            posix.close(fd)
        self._layer.adopt(name)

    def _refresh_listing(self, name: bytes) -> None:
        """Of the directory that holds this name. It leaves a whiteout under our temporary name."""
        posix.close(self._view.open(_beside(name), posix.O_WRONLY | posix.O_CREAT))
        self._unlink(_beside(name))
        self._adopt_parent(name)
        self._listings.pop(name.rpartition(b"/")[0], None)

    def _cover(self, name: bytes) -> None:
        """Put a whiteout straight into the upper layer, as a second name for one that is there."""
        self._refresh_listing(name)
        directory, leaf = self._layer.upper.locate(name)
        try:
            posix.link(_TEMPORARY, leaf, src_dir_fd=directory, dst_dir_fd=directory)
        except FileNotFoundError:
            posix.mknod(leaf, 0o020000, 0, dir_fd=directory)

    def _uncover(self, name: bytes) -> None:
        directory, leaf = self._layer.upper.locate(name)
        posix.unlink(leaf, dir_fd=directory)

    def remove(self, name: bytes, with_all_below: bool) -> None:
        status = self._view.status(name)
        is_directory = bool(status and status.st_mode >> 12 == DIRECTORY)
        self._layer.require_settled(name, with_all_below=is_directory)
        parent = self._view.status(name.rpartition(b"/")[0])
        if not parent or parent.st_mode >> 12 != DIRECTORY:
            return
        try:
            if not status:  # It may still be listed, and no watcher has heard it go.
                posix.close(self._view.open(name, _NEW))
            self._remove(name, is_directory, with_all_below)
        finally:
            self._layer.adopt(name)

    def _remove(self, name: bytes, is_directory: bool, with_all_below: bool) -> bool:
        """False if a mount keeps it there."""
        try:
            if not is_directory:
                self._unlink(name)
            elif not with_all_below or self._empty(name):
                directory, leaf = self._view.locate(name)
                posix.rmdir(leaf, dir_fd=directory)
            else:
                return False
        except OSError as error:
            if error.errno == errno.EBUSY:
                return False
            is_held = is_directory and error.errno == errno.ENOENT
            raise OSError(errno.ETXTBSY, "") if is_held else error from None
        self._keep_absent(name)
        return True

    def _empty(self, name: bytes) -> bool:
        is_empty = True
        for leaf in self._view.names_in(name):
            if status := self._view.status(child := joined(name, leaf)):
                is_empty &= self._remove(child, status.st_mode >> 12 == DIRECTORY, True)
            else:
                self._keep_absent(child)
            self._layer.adopt(child)
        return is_empty

    def _keep_absent(self, name: bytes) -> None:
        """With a whiteout only if need be: one would have all that comes there later copied."""
        is_shown, is_covered = self._lower.shows(name), self._layer.upper.status(name)
        if is_shown and not is_covered:
            self._cover(name)
            self._refresh_listing(name)
        elif is_covered and not is_shown and not self._layer.covers_the_host(name):
            self._uncover(name)

    def _unlink(self, name: bytes) -> None:
        directory, leaf = self._view.locate(name)
        posix.unlink(leaf, dir_fd=directory)

    def set_times(self, times: list[tuple[bytes, int]]) -> None:
        self._layer.set_times(times, self._view)

    def listing(self, name: bytes) -> "Iterable[bytes]":
        for leaf in self._view.names_in(name):
            if entries.is_safe_name(child := joined(name, leaf)):
                yield entries.Entry(entries.UNREAD, child).encode()


def _beside(name: bytes) -> bytes:
    return joined(name.rpartition(b"/")[0], _TEMPORARY)
