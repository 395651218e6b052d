"""Making directories copy-on-write."""

import errno
import posix

from .._wire import layout
from .._wire.unpacking import Tree
from .._wire.writing import make_directories
from . import mounts
from .mounts import DIRECTORY, FILE, LINK

_BASE = layout.UPPER_LAYER.encode()


class Overlays:
    """`directories` maps a name in the change set to a directory. Mounts in `keep` stay on top.

    For each of those names, these are open: the `hosts` directory itself, the overlay in the
    middle (see lower.py) and its `scratches`, and the upper layer that holds the jobs' work.
    `opaque` is the attribute that marks a directory there as made anew.
    """

    def __init__(self, directories: dict[bytes, bytes], keep: list[bytes]) -> None:
        self.directories = directories
        self.opaque = "user.overlay.opaque"
        self.hosts: dict[bytes, int] = {}
        self.middles: dict[bytes, int] = {}
        self.scratches: dict[bytes, int] = {}
        self.uppers: dict[bytes, int] = {}
        kept = {path: posix.open(path, posix.O_PATH) for path in keep}
        for number, (name, directory) in enumerate(directories.items()):
            base = b"%s/%d" % (_BASE, number)
            make_directories(middle := base + b"/middle")
            self.hosts[name] = posix.open(directory, posix.O_PATH)
            self.scratches[name] = self._mount(self.hosts[name], base + b"/scratch", middle)
            self.middles[name] = posix.open(middle, posix.O_PATH)
            self.uppers[name] = self._mount(self.middles[name], base + b"/upper", directory)
            # It has none of the masks that are mounts, so no path may lead to it.
            mounts.detach(middle)
        for path, fd in kept.items():
            mounts.bind(b"/proc/self/fd/%d" % fd, path)
            posix.close(fd)
        self._marked = posix.open(_BASE, posix.O_RDONLY)
        posix.setxattr(self._marked, self.opaque, b"y")
        # Covered, since a write behind the overlay's back would confuse it.
        mounts.cover(_BASE)

    def _mount(self, lower: int, upper: bytes, place: bytes) -> int:
        self.opaque = mounts.overlay(lower, upper, place)
        return posix.open(upper, posix.O_RDONLY | posix.O_DIRECTORY)

    def check_marks(self) -> None:
        """Raises if the marks cannot be read, which would silently drop deletions from a set."""
        posix.getxattr(self._marked, self.opaque)
        posix.close(self._marked)


class Places:
    """Finds a name of the change set below one of some directories, following no symlink.

    Neighbours come one after another, so the last directory stays open until `let_go`.
    """

    def __init__(self, tops: dict[bytes, int]) -> None:
        self._trees = {name: Tree(fd) for name, fd in tops.items()}
        self._last: tuple[bytes, int] | None = None

    def locate(self, name: bytes) -> tuple[int, bytes]:
        """The directory that holds a name, and its name there."""
        parent, _, leaf = name.rpartition(b"/")
        if name in self._trees:
            self._last = None
            return self._trees[name].locate(b".")
        if not self._last or self._last[0] != parent:
            top, _, below = name.partition(b"/")
            tree, path = (
                (self._trees[top], below) if top in self._trees else (self._trees[b""], name)
            )
            self._last = None
            self._last = parent, tree.locate(path)[0]
        return self._last[1], leaf

    def status(self, name: bytes) -> posix.stat_result | None:
        try:
            directory, leaf = self.locate(name)
            return posix.lstat(leaf, dir_fd=directory)
        except OSError as error:
            if error.errno in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP):
                return None
            raise

    def open(self, name: bytes, flags: int, mode: int = 0o600) -> int:
        directory, leaf = self.locate(name)
        return posix.open(leaf, flags | posix.O_NOFOLLOW | posix.O_NONBLOCK, mode, dir_fd=directory)

    def names_in(self, name: bytes) -> list[bytes]:
        fd = self.open(name, posix.O_DIRECTORY)
        try:
            return [child.encode(errors="surrogateescape") for child in posix.listdir(fd)]
        finally:
            posix.close(fd)

    def kinds_in(self, name: bytes) -> dict[bytes, int]:
        """Each name's type as the listing has it, which programs take on trust."""
        fd = self.open(name, posix.O_DIRECTORY)
        try:
            return {
                entry.name.encode(errors="surrogateescape"): (
                    LINK if entry.is_symlink() else DIRECTORY if entry.is_dir() else FILE
                )
                for entry in posix.scandir(fd)
            }
        finally:
            posix.close(fd)

    def let_go(self) -> None:
        """The overlay remembers the listing of a directory for as long as it is open."""
        self._last = None
        for tree in self._trees.values():
            tree.hold(None)


def joined(parent: bytes, leaf: bytes) -> bytes:
    return parent + b"/" + leaf if parent else leaf
