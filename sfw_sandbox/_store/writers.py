"""Which other sandboxes use a writable mount. The locks that a command takes stay in its own.

Each sandbox that can write to the host leaves a claim, which counts for as long as it is locked.
"""

import os
from contextlib import suppress

from .._config.errors import SandboxError, printable
from .._fs import state
from .._runsc.lease import Attachment, Lease
from .._runsc.plan import Plan
from .._sys import host, paths
from .._sys.files import remove
from .._sys.forking import FileLock
from .._wire.writing import write_all

# The version is part of the name. The content is the paths, each ended by a NUL.
_SUFFIX = ".claim1"


def _sources(plan: Plan) -> list[str]:
    return [bind.source for bind in plan.boot.view().writable_mounts()]


class Claim(Attachment):
    """It only serves a notice, so a failure to store it is no reason not to run."""

    def __init__(self, plan: Plan) -> None:
        self.path = ""
        self._lock: FileLock | None = None
        with suppress(OSError, SandboxError):
            self.path = f"{state.directory('writers')}/{host.new_id()}{_SUFFIX}"
            self._lock = FileLock(self.path, os.O_WRONLY | os.O_CREAT | os.O_EXCL)
            self._lock.acquire()
            write_all(self._lock.fd, b"".join(os.fsencode(path) + b"\0" for path in _sources(plan)))

    def start(self, lease: Lease) -> None:
        if lease.plan.guards_locks:
            lease.notices += _notices(lease.plan, self)

    def close(self, *, failed: bool) -> None:
        if self._lock:
            remove(self.path)
            self._lock.close()


def claimed_paths(own: Claim | None = None) -> list[str]:
    """Those of all other sandboxes. Claims that killed launchers left are removed on the way."""
    directory = f"{os.path.realpath(state.path())}/writers"
    found: list[str] = []
    for name in [] if os.path.islink(directory) else host.list_directory(directory):
        path = f"{directory}/{name}"
        if not name.endswith(_SUFFIX) or (own and path == own.path):
            continue
        with suppress(OSError), FileLock(path, os.O_RDONLY | os.O_NONBLOCK) as lock:
            # An empty one may be about to be locked.
            claimed = state.read_stored(path).split(b"\0")[:-1]
            if not lock.acquire(shared=True, wait=False):
                found += map(os.fsdecode, claimed)
            elif claimed:
                remove(path)
    return found


def _notices(plan: Plan, own: Claim) -> list[str]:
    for other in claimed_paths(own):
        if shared := [source for source in _sources(plan) if paths.overlap(source, other)]:
            return [
                f"warning: another sandbox can write {printable(max(other, shared[0], key=len))} "
                "too, and only SQLite's locks pass between them; wait for it, or use --cow"
            ]
    return []
