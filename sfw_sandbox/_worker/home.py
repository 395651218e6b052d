"""Covering the home's path with an empty or a kept directory. See _fs/home.py for the plan."""

import posix

from .._wire import layout
from .._wire.writing import make_directories
from . import mounts

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .._wire.shapes import HomeSetup

_BELOW = layout.BELOW_HOME.encode()


class Home:
    """uppers: the open upper directory of each layer."""

    def __init__(self, setup: "HomeSetup") -> None:
        self._setup = setup
        self.uppers: list[int] = []
        path = setup["path"]
        if setup["kind"] == "named":
            return
        make_directories(path)
        below = posix.open(path, posix.O_PATH)

        def earlier(source: bytes) -> bytes:
            return self._moved(source, b"/proc/self/fd/%d" % below)

        if setup["programs"]:
            mounts.bind_all(path, _BELOW)
        if setup["layered"]:
            # The home's own path will do for the upper layers, since it is covered next.
            mounts.scratch(path, setup["size"])
            layers = posix.open(path, posix.O_PATH)
        if setup["kind"] == "kept":
            mounts.bind(layout.KEPT_HOME.encode(), path)
        else:
            mounts.scratch(path, setup["size"])
        for place, source in setup["carried"].items():
            _make_like(place, earlier(source))
            mounts.bind_all(earlier(source), place)
        for place in setup["copied"]:
            try:
                _copy(earlier(place), place)
            except OSError:
                continue  # The kept home has one already, or something else in the way.
        for number, (place, source) in enumerate(setup["layered"].items()):
            make_directories(place)
            self._lay_over(earlier(source), b"/proc/self/fd/%d/%d" % (layers, number), place)
        if setup["layered"]:
            posix.close(layers)
        posix.close(below)

    def _moved(self, source: bytes, earlier_home: bytes) -> bytes:
        home = self._setup["path"]
        return (
            earlier_home + source[len(home) :]
            if (source + b"/").startswith(home + b"/")
            else source
        )

    def _lay_over(self, source: bytes, upper: bytes, place: bytes) -> None:
        lower = posix.open(source, posix.O_PATH)
        mounts.overlay(lower, upper, place)
        posix.close(lower)
        self.uppers.append(posix.open(upper, posix.O_RDONLY))

    def link_programs(self) -> None:
        for directory, source in self._setup["programs"].items():
            hosts = self._moved(source, _BELOW)
            make_directories(directory)
            for name in set(posix.listdir(hosts)) - set(posix.listdir(directory)):
                posix.symlink(hosts + b"/" + name, directory + b"/" + name)


def _copy(source: bytes, place: bytes) -> None:
    make_directories(place.rpartition(b"/")[0])
    status = posix.lstat(source)
    if status.st_mode >> 12 == mounts.LINK:
        posix.symlink(posix.readlink(source), place)
    elif status.st_mode >> 12 == mounts.FILE:
        with open(place, "xb") as copy, open(source, "rb") as original:
            while chunk := original.read(1 << 20):
                copy.write(chunk)
            posix.fchmod(copy.fileno(), status.st_mode & 0o777)


def _make_like(place: bytes, model: bytes) -> None:
    if posix.stat(model).st_mode >> 12 == mounts.DIRECTORY:
        make_directories(place)
    else:
        make_directories(place.rpartition(b"/")[0])
        posix.close(posix.open(place, posix.O_CREAT, 0o600))
