"""Sorting events into bounded lists. Each kind has its own, so that noise crowds nothing out."""

import errno
import os
from collections.abc import Iterator

from .._model.errors import shortened
from .._plan import stores
from .._plan.masks import EMPTY, Mask
from .._plan.mounts import Bind
from .._plan.plan import BootSpec
from .._wire import layout
from .events import Event

MOST_OF_A_KIND = 100
# In the order of the report.
REFUSALS = ("credentials", "forbidden", "hidden", "unmounted", "missing")
_FORBIDDEN = (errno.EROFS, errno.EACCES, errno.EPERM)
_WORKER = 1
# Our own proxy, and the cache that the C library asks before each look-up of a user or host.
_ROUTINE = (f"127.0.0.1:{layout.PROXY_PORT}", "/var/run/nscd/socket")


class Findings:
    def __init__(self, boot: BootSpec) -> None:
        self._boot = boot
        self._view = boot.view()
        # For each subject, its error and when it was last seen.
        self._kinds: dict[str, dict[str, tuple[str, float]]] = {
            kind: {} for kind in (*REFUSALS, "programs", "connections")
        }
        self.dropped = 0

    def add(self, event: Event, now: float) -> None:
        kind = self._kind_of(event)
        if kind is None:
            return
        seen, subject = self._kinds[kind], shortened(event.subject)
        if seen.pop(subject, None) is None and len(seen) >= MOST_OF_A_KIND:
            if kind != "missing":
                self.dropped += 1
            if not self._boot.process.lasting:
                return
            del seen[next(iter(seen))]  # Its later jobs need the room.
        seen[subject] = errno.errorcode.get(event.errno, "hidden"), now

    def _kind_of(self, event: Event) -> str | None:
        if event.pid == _WORKER:
            return None
        if event.kind == "execute":
            return "programs"
        if event.kind == "connect":
            return None if event.subject in _ROUTINE else "connections"
        path = event.subject
        # No real path is this deep, and looking at each of its parents would be slow.
        mount = self._view.covering(shortened(path))
        is_masked = isinstance(mount, Mask) and mount.form == EMPTY
        if event.errno not in (errno.ENOENT, *_FORBIDDEN) and (event.errno or not is_masked):
            return None
        if stores.is_credential_store(path, self._boot.guards.credential_stores):
            return "credentials"
        if is_masked:
            return "hidden"
        if event.errno in _FORBIDDEN:
            # Python tries this for each module, and carries on.
            return None if "/__pycache__/" in path else "forbidden"
        if isinstance(mount, Bind):
            return None  # The host lacks it too.
        return "unmounted" if os.path.lexists(path) else "missing"

    def since(self, moment: float, *kinds: str) -> Iterator[tuple[str, str]]:
        """Each subject with its error."""
        for kind in kinds:
            for subject, (error, when) in self._kinds[kind].items():
                if when >= moment:
                    yield subject, error
