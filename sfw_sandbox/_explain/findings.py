"""Sorting events into bounded lists, so that noise crowds nothing out, and summing those up."""

import errno
import os
from collections.abc import Iterable, Iterator
from typing import Any

from .._config.errors import first_few, printable, shortened
from .._fs import stores
from .._fs.masks import EMPTY, Mask
from .._fs.mounts import Bind
from .._runsc.plan import BootSpec, Plan
from .._wire import layout
from .advisor import Advisor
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
            if not self._boot.process.is_long_lived:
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


_MOST_SHOWN = 5
_WIDEST = 100
_LOOK_UPS = ("127.0.0.1:53", "[::1]:53", f"{layout.RESOLVER}:53")


def report(findings: Findings, since: float, dropped: int, plan: Plan) -> dict[str, Any]:
    def subjects(kind: str) -> list[str]:
        return [subject for subject, _ in findings.since(since, kind)]

    advisor = Advisor(plan)
    read_only = [path for path, error in findings.since(since, "forbidden") if error == "EROFS"]
    unmounted = list(filter(advisor.is_worth_mounting, subjects("unmounted")))
    places = [place for place in subjects("connections") if place not in _LOOK_UPS]
    if len(places) < len(subjects("connections")):
        places.append("a name server")
    lines = [
        _line("looked for credentials", subjects("credentials")),
        _line("opened hidden paths", subjects("hidden")),
        _line("could not write", read_only, read_only and advisor.for_write(read_only[0])),
        _line("was denied", [path for path in subjects("forbidden") if path not in read_only]),
        _line("missed files of the host", unmounted, "if it needs one, add --ro PATH"),
        _line("dialled", places),
        _line("ran", [path.rpartition("/")[2] for path in subjects("programs")], most=12),
        f"{dropped} more events were not kept" if dropped else "",
    ]
    return {
        "refused": [{"path": p, "error": error} for p, error in findings.since(since, *REFUSALS)],
        "programs": subjects("programs"),
        "connections": subjects("connections"),
        "dropped": dropped,
        "summary": list(filter(None, lines)),
    }


def _line(what: str, items: Iterable[str], advice: object = None, most: int = _MOST_SHOWN) -> str:
    if not (items := list(dict.fromkeys(items))):
        return ""
    text = first_few([shortened(printable(item), _WIDEST) for item in items], most)
    return f"{what}: {text}" + (f" ({printable(str(advice))})" if advice else "")
