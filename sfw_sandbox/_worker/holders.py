"""What the running jobs hold open."""

import posix

from . import members

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator


def _jobs() -> list[bytes]:
    return [b"/proc/%d" % pid for pid in members.processes()]


def _targets(process: bytes) -> "Iterator[bytes]":
    try:
        links = [b"cwd", *(b"fd/" + fd for fd in posix.listdir(process + b"/fd"))]
    except OSError:
        return
    for link in links:
        try:
            yield posix.readlink(process + b"/" + link)
        except OSError:
            continue


def has_watchers() -> bool:
    return any(b"inotify" in target for process in _jobs() for target in _targets(process))


def held_paths() -> set[bytes]:
    found: set[bytes] = set()
    for process in _jobs():
        found.update(_targets(process))
        try:
            with open(process + b"/maps", "rb") as maps:
                found.update(line[line.find(b"/") : -1] for line in maps)
        except OSError:
            continue
    return found
