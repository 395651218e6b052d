"""Making directories copy-on-write."""

import errno
import posix

from .._wire import layout, libc
from .._wire.writing import make_directories
from . import mounts

_MS_RDONLY, _MS_NOSUID, _MS_NODEV = 1, 2, 4
_BASE = layout.UPPER_LAYER.encode()


class Overlays:
    """`directories` maps a name in the change set to a directory. Mounts in `keep` stay on top.

    uppers: the open upper layer for each of those names.
    opaque: the attribute that marks a directory there as made anew.
    """

    def __init__(self, directories: dict[bytes, bytes], keep: list[bytes]) -> None:
        self.directories = directories
        self.opaque = "user.overlay.opaque"
        kept = {path: posix.open(path, posix.O_PATH) for path in keep}
        self.uppers = {
            name: self._mount(directory, b"%s/%d" % (_BASE, number))
            for number, (name, directory) in enumerate(directories.items())
        }
        for path, fd in kept.items():
            mounts.bind(b"/proc/self/fd/%d" % fd, path)
            posix.close(fd)
        self._marked = posix.open(_BASE, posix.O_RDONLY)
        posix.setxattr(self._marked, self.opaque, b"y")
        # Covered, so that a job that clears /tmp does not clear its own changes.
        libc.call("mount", b"tmpfs", _BASE, b"tmpfs", _MS_RDONLY, None)

    def _mount(self, directory: bytes, base: bytes) -> int:
        upper, work = base + b"/upper", base + b"/work"
        make_directories(upper)
        make_directories(work)
        posix.chmod(upper, posix.stat(directory).st_mode & 0o777 | 0o700)
        # Named by descriptor, since a comma or a colon in a path would split the options.
        lower = posix.open(directory, posix.O_PATH)
        options = b"lowerdir=/proc/self/fd/%d,upperdir=%s,workdir=%s" % (lower, upper, work)
        mount = (b"overlay", directory, b"overlay", _MS_NOSUID | _MS_NODEV)
        try:
            # Builds that know this option hide `trusted` attributes from a user namespace.
            libc.call("mount", *mount, options + b",userxattr")
        except OSError as error:
            if error.errno != errno.EINVAL:
                raise
            libc.call("mount", *mount, options)
            self.opaque = "trusted.overlay.opaque"
        posix.close(lower)
        return posix.open(upper, posix.O_RDONLY | posix.O_DIRECTORY)

    def check_marks(self) -> None:
        """Raises if the marks cannot be read, which would silently drop deletions from a set."""
        posix.getxattr(self._marked, self.opaque)
        posix.close(self._marked)
