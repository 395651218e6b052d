"""Moving the worker into an image, and leaving the host's system behind.

A chroot for each job would not do: root can leave one. After this, no mount of the host's system
is left in the sandbox, and the worker must load no more code, since that would be the image's.
"""

import _socket
import errno
import posix

from .._wire import layout, libc, messages
from . import mounts
from .mounts import DIRECTORY
from .upper import Upper

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .._wire.shapes import ImageSetup

_PR_SET_MM, _PR_SET_MM_EXE_FILE = 35, 13
_PIVOT_ROOT = {"x86_64": 155, "aarch64": 41}
_IMAGE, _NEW_ROOT, _STAGE = (
    name.encode() for name in (layout.IMAGE, layout.NEW_ROOT, layout.STAGE)
)
_PROVIDED = (b"/proc", b"/sys", b"/dev", layout.PRIVATE.encode())


class Image:
    """uppers: the layers that take what jobs write."""

    def __init__(self, setup: "ImageSetup", channel: _socket.socket) -> None:
        if posix.stat(_IMAGE).st_dev == posix.stat(b"/").st_dev:
            channel.send(messages.MOUNT_IMAGE)
            if channel.recv(64) != messages.MOUNT_IMAGE:
                raise OSError(errno.ENODEV, "the image was not mounted")
        self._setup = setup
        layer = _STAGE + layout.UPPER_LAYER.encode() + b"/root"
        self.uppers = [_lay_over(_IMAGE, layer, _NEW_ROOT, b"")]
        posix.umask(0o022)
        # No link in the image can lead into the old root, since none can guess this name.
        self._old = b"/." + posix.urandom(12).hex().encode()
        posix.mkdir(_NEW_ROOT + self._old)
        libc.call("syscall", _PIVOT_ROOT[posix.uname().machine], _NEW_ROOT, _NEW_ROOT + self._old)
        posix.chdir("/")
        self._place_files()
        self._mount_all()
        self._fix_ways()
        mounts.detach(self._old)
        posix.rmdir(self._old)
        _forget_program()

    def _place_files(self) -> None:
        """Before any mount, so that whatever a link leads to is in the image."""
        setup = self._setup
        for path in _PROVIDED:
            if posix.access(path, posix.F_OK, follow_symlinks=False) and not _is_directory(path):
                posix.unlink(path)
            _make_directories(path)
        if not posix.access(b"/tmp", posix.F_OK, follow_symlinks=False):
            _make_directories(b"/tmp")
            posix.chmod(b"/tmp", 0o1777)
        texts = {}
        for path in setup["files"]:
            with open(self._old + layout.STAGED_FILES.encode() + path, "rb") as file:
                texts[path] = file.read()
        for path, content in (*texts.items(), *setup["links"].items()):
            try:
                _replace(path, content, is_link=path not in texts)
            except OSError:
                continue  # The image has something else on the way, which is its own affair.
        for path in setup["workdirs"]:
            try:
                _make_directories(path)
            except OSError:
                continue  # A job that is to start there will say so.

    def _mount_all(self) -> None:
        sources = {path: self._old + path for path in _PROVIDED}
        for place, source in sources.items():
            mounts.bind_all(source, place)
        _give_to_owner_above(b"/dev")
        if size := self._setup["tmp_size"]:
            mounts.scratch(spare := self._old + _IMAGE, size)
            self.uppers.append(_lay_over(b"/tmp", spare + b"/tmp", b"/tmp", b"tmp"))
        for place in self._setup["places"]:
            sources[place] = source = self._old + _STAGE + place
            if _is_directory(source):
                _make_directories(place)
            elif not posix.access(place, posix.F_OK):
                _replace(place, b"", is_link=False)
            mounts.bind_all(source, place)
        # By way of the image's links, one mount could have landed on another, or on its guards.
        for place, source in sources.items():
            if posix.stat(place)[1:3] != posix.stat(source)[1:3]:
                raise OSError(errno.EEXIST, "the image's links put two mounts in one place", place)

    def _fix_ways(self) -> None:
        """Keep the directories and links that lead to mounts from being renamed or removed.

        Otherwise root could move a mount away from the path by which it is guarded. A mount point
        cannot be renamed through any mount, so these become some in a view that nobody can reach.
        Unlike a bind of each onto itself, that leaves renames across them possible.
        """
        hidden, ways = layout.WAYS.encode(), self._setup["ways"]
        for upper in reversed(self.uppers):
            top = upper.place.rstrip(b"/")
            mounts.bind(upper.place, hidden)
            for path in (path for path in ways if path.startswith(top + b"/")):
                _fix_way(path, hidden + path[len(top) :])
            ways = [path for path in ways if not path.startswith(top + b"/")]
            mounts.cover(hidden)


def _lay_over(lower: bytes, upper: bytes, place: bytes, name: bytes) -> Upper:
    below = posix.open(lower, posix.O_RDONLY | posix.O_DIRECTORY)
    opaque = mounts.overlay(below, upper, place, allows_suid=True)
    status = posix.fstat(below)
    posix.chown(place, status.st_uid, status.st_gid)
    posix.chmod(place, status.st_mode & 0o7777)
    return Upper(name, posix.open(upper, posix.O_RDONLY | posix.O_DIRECTORY), below, opaque)


def _fix_way(path: bytes, hidden: bytes) -> None:
    """Every user must also be able to pass, as through `/root` to a project there."""
    if not _is_directory(path):
        mounts.cover_link(hidden, layout.MARKER)
        return
    if not (mode := posix.stat(path).st_mode) & 0o001:
        posix.chmod(path, mode & 0o7777 | 0o001)
    mounts.bind(layout.PRIVATE.encode(), hidden)


def _is_directory(path: bytes) -> bool:
    return posix.lstat(path).st_mode >> 12 == DIRECTORY


def _give_to_owner_above(path: bytes) -> None:
    above = posix.stat(path.rpartition(b"/")[0] or b"/")
    posix.lchown(path, above.st_uid, above.st_gid)


def _make_directories(path: bytes) -> None:
    if path and not posix.access(path, posix.F_OK):
        above = path.rpartition(b"/")[0]
        _make_directories(above)
        try:
            posix.mkdir(path, 0o755)
        except FileExistsError:  # A link that leads nowhere yet.
            target = posix.readlink(path).rstrip(b"/")
            _make_directories(target if target.startswith(b"/") else above + b"/" + target)
        else:
            _give_to_owner_above(path)


def _replace(path: bytes, content: bytes, *, is_link: bool) -> None:
    _make_directories(path.rpartition(b"/")[0])
    if posix.access(path, posix.F_OK, follow_symlinks=False):
        posix.unlink(path)
    if is_link:
        posix.symlink(content, path)
    else:
        with open(path, "xb") as file:
            file.write(content)
    _give_to_owner_above(path)


def _forget_program() -> None:
    """Or a job whose program is `/proc/self/exe` would be given the host's Python."""
    fd = posix.open(layout.MARKER, posix.O_RDONLY)
    libc.call("prctl", _PR_SET_MM, _PR_SET_MM_EXE_FILE, fd, 0, 0)
    posix.close(fd)
