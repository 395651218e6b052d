"""What each of several jobs uses. The host can only measure the whole sandbox."""

import posix
import time

from . import members

_PAGE = posix.sysconf("SC_PAGE_SIZE")
_MILLISECONDS_A_TICK = 10
_MOST_NOTES = 30
# In /proc/PID/stat, counted from the field after the name.
_TIMES, _RESIDENT = slice(11, 15), 21


def by_tag() -> dict[str, tuple[int, int]]:
    """Bytes of memory, and milliseconds of CPU time."""
    found: dict[str, tuple[int, int]] = {}
    for pid in members.processes():
        try:
            with open(f"/proc/{pid}/stat", "rb", 0) as file:
                fields = file.read(1024).rpartition(b")")[2].split()
        except OSError:
            continue
        if fields and (tag := members.tag_of(pid)):
            memory, cpu = found.get(tag, (0, 0))
            ticks = sum(map(int, fields[_TIMES]))
            found[tag] = (
                memory + int(fields[_RESIDENT]) * _PAGE,
                cpu + ticks * _MILLISECONDS_A_TICK,
            )
    return found


class MemoryHistory:
    """Tells who took the sandbox over its limit, which is often not its largest job."""

    def __init__(self, spared: str | None) -> None:
        self._spared = spared
        self._notes: list[dict[str, int]] = []
        self._last_culprit: str | None = None
        self._ended_at = 0.0

    def _now(self) -> dict[str, int]:
        return {tag: memory for tag, (memory, _) in by_tag().items() if tag != self._spared}

    def note(self) -> None:
        self._notes = [*self._notes[-_MOST_NOTES:], self._now()]

    def culprit(self, step: int, grown_since: float) -> str | None:
        """The job that has brought most of the last `step` bytes or more, and is to be ended now.

        None if the growth, seen from that time on, may have been the last culprit's.
        """
        if grown_since < self._ended_at:
            return None
        now = self._now()
        if self._last_culprit not in now:  # Or it is still on its way out.
            for note in [*reversed(self._notes), {}]:
                growth = {tag: memory - note.get(tag, 0) for tag, memory in now.items()}
                if sum(max(grown, 0) for grown in growth.values()) >= step:
                    break
            self._last_culprit = max(growth, key=growth.__getitem__, default=None)
        self._ended_at = time.time()
        return self._last_culprit
