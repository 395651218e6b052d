"""The host's tree as the workspace sees it, which is through a second overlay.

An overlay holds on to a directory while anything in it is open or watched. If the host removes
that directory, it can no longer be listed, and so neither removed nor made anew inside. The second
overlay goes on giving its last listing, as long as it was listed once while it was held.
"""

import errno
import posix

from .._wire import libc
from .._wire.unpacking import TEMPORARY_PREFIX
from .mounts import DIRECTORY, FILE
from .overlay import Places, joined

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .overlay import Overlays

_DELETE_SELF = 0x400


class Lower:
    """A pin keeps a name of the workspace in gVisor's memory, which also makes it quick to find."""

    def __init__(self, overlays: "Overlays", view: Places) -> None:
        self._view = view
        self._host = Places(overlays.hosts)
        self._middle = Places(overlays.middles)
        self._scratch = Places(overlays.scratches)
        # A watch holds a name as a descriptor would, and there is no limit to their number.
        self._watches = libc.call("inotify_init1", posix.O_NONBLOCK | posix.O_CLOEXEC)
        self._pins: dict[bytes, int] = {}
        self._below: dict[bytes, set[bytes]] = {}
        # For each directory that was listed: the host's inode and mode, and the overlay's inode.
        self._listed: dict[bytes, tuple[int, int, int]] = {}
        self._outdated: dict[bytes, int] = {}
        self._listings: dict[bytes, set[bytes]] = {}

    def let_go(self) -> None:
        self._listings.clear()
        for places in (self._view, self._host, self._middle, self._scratch):
            places.let_go()

    def pin(self, name: bytes) -> None:
        fd = self._view.open(name, posix.O_PATH)
        try:
            path = b"/proc/self/fd/%d" % fd
            self._pins[name] = libc.call("inotify_add_watch", self._watches, path, _DELETE_SELF)
        finally:
            posix.close(fd)
        self._index(name)

    def _index(self, name: bytes) -> None:
        parent = name.rpartition(b"/")[0]
        while name and name not in self._below.setdefault(parent, set()):
            self._below[parent].add(name)
            name, parent = parent, parent.rpartition(b"/")[0]

    def hold(self, name: bytes, most_pins: int) -> None:
        """List a directory, and pin it too unless there are that many already."""
        if name in self._pins or self.is_outdated(name):
            return
        self._note(name)
        if len(self._listed) <= most_pins:
            self.pin(name)
        self._view.names_in(name)

    def _note(self, name: bytes) -> None:
        host, middle = self._host.status(name), self._middle.status(name)
        if not (host and middle and host.st_mode >> 12 == DIRECTORY):
            raise OSError(errno.ENOENT, "")
        self._listed[name] = host.st_ino, host.st_mode, middle.st_ino
        self._index(name)

    def vouch(self, name: bytes, facts: tuple[int, ...], may_have_grown: bool) -> None:
        """Raises unless the masks let this version through: EACCES if one stands in for a file."""
        # At its first look, runsc 20260817 gives a renamed file the size that it had before.
        status = self._host.status(name) and self._host.status(name)
        if not status or status.st_mode >> 12 != facts[0] >> 12:
            raise OSError(errno.ENOENT, "")
        has_grown = may_have_grown and status.st_size > facts[1]
        is_same = has_grown or (status.st_size, status.st_mtime_ns) == facts[1:3]
        if status.st_mode >> 12 == FILE and not is_same:
            raise OSError(errno.EACCES, "")

    def was_held(self, name: bytes) -> bool:
        return name in self._listed

    def unpin(self, top: bytes) -> list[bytes]:
        """With all that is below it. Returns those names."""
        names, before = [top], len(self._pins)
        for name in names:
            names += self._below.get(name, ())
            try:
                if name in self._pins:
                    libc.call("inotify_rm_watch", self._watches, self._pins.pop(name))
            except OSError:
                pass  # A job has removed it.
        while len(self._pins) < before:  # Each watch that goes leaves an event.
            try:
                posix.read(self._watches, 32 * 1024)
            except BlockingIOError:
                break
        return names

    def is_outdated(self, name: bytes) -> bool:
        """Whether a job still holds a directory that the host has removed or replaced."""
        if listed := self._listed.get(name):
            now = self._host.status(name)
            if not now or now.st_ino != listed[0] or now.st_mode >> 12 != DIRECTORY:
                self._forget(name)
            elif now.st_mode != listed[1]:  # Rights are checked against the mode that is held.
                self._listed[name] = listed[0], now.st_mode, listed[2]
                self.unpin(name)
        if name in self._outdated:
            middle = self._middle.status(name)
            if not middle or middle.st_ino != self._outdated[name]:
                del self._outdated[name]
        return name in self._outdated

    def _forget(self, top: bytes) -> None:
        names = self.unpin(top)
        self._clear_scratch(top)
        self.let_go()
        for name in names:
            self._below.pop(name, None)
            if listed := self._listed.pop(name, None):
                self._outdated[name] = listed[2]
                self.is_outdated(name)

    def _clear_scratch(self, name: bytes) -> None:
        if not (status := self._scratch.status(name)):
            return
        is_directory = status.st_mode >> 12 == DIRECTORY
        for leaf in self._scratch.names_in(name) if is_directory else ():
            self._clear_scratch(joined(name, leaf))
        directory, leaf = self._scratch.locate(name)
        (posix.rmdir if is_directory else posix.unlink)(leaf, dir_fd=directory)

    def relist(self, name: bytes) -> bool:
        """Bring the listing of a directory up to date. False if that is not possible."""
        hosts = self._host.kinds_in(name)
        if not (news := hosts.items() ^ self._middle.kinds_in(name).items()):
            return True
        for leaf, _ in news:
            self.is_outdated(joined(name, leaf))
        if self.is_outdated(name):
            return True
        directory, leaf = self._middle.locate(joined(name, TEMPORARY_PREFIX + b"lower"))
        posix.close(posix.open(leaf, posix.O_WRONLY | posix.O_CREAT, dir_fd=directory))
        posix.unlink(leaf, dir_fd=directory)
        listed = self._listings[name] = set(self._middle.names_in(name))
        above = name
        while above:
            self._note(above)
            above = above.rpartition(b"/")[0]
        return bool(listed) or hosts.keys().isdisjoint(self._host.names_in(name))

    def names_in(self, name: bytes) -> set[bytes]:
        if name not in self._listings:
            try:
                self._listings[name] = set(self._middle.names_in(name))
            except OSError:
                self._listings[name] = set()
        return self._listings[name]

    def shows(self, name: bytes) -> bool:
        parent, _, leaf = name.rpartition(b"/")
        return bool(self._middle.status(name)) or leaf in self.names_in(parent)
