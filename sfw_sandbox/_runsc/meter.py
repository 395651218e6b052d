"""Measuring a whole sandbox from the host, without root or cgroups."""

from __future__ import annotations

import os
import time

from .._sys import host
from .._sys.cpython import Lock

FREEING_SECONDS = 0.25
_PAGE = os.sysconf("SC_PAGE_SIZE")


def _status_fields(pid: int) -> list[str]:
    return host.read_text(f"/proc/{pid}/stat", 1024).rpartition(")")[2].split()


def parent_of(pid: int) -> int:
    fields = _status_fields(pid)
    return int(fields[1]) if fields else 0


def start_of(pid: int) -> int:
    """In ticks since the machine started."""
    fields = _status_fields(pid)
    return int(fields[19]) if fields else 0


def is_stopped(pid: int) -> bool:
    return _status_fields(pid)[:1] in (["T"], ["t"])


def wait_until_still(pid: int, seconds: float) -> None:
    """After a stop, each thread first finishes the system call that it is in."""
    deadline = time.monotonic() + seconds
    for thread in map(int, host.list_directory(f"/proc/{pid}/task")):
        while _status_fields(thread)[:1] in (["R"], ["S"], ["D"]) and time.monotonic() < deadline:
            time.sleep(0.0005)


def open_memory_files(sentry: int, layer: str) -> list[int]:
    """The sentry's `statm`, the file that backs all memory, and any in `layer`; or nothing."""
    try:
        for name in sorted(os.listdir(f"/proc/{sentry}/fd"), key=int):
            path = f"/proc/{sentry}/fd/{name}"
            if os.path.islink(path) and os.readlink(path).startswith("/memfd:runsc-memory"):
                backing = [path, *(f"{layer}/{name}" for name in host.list_directory(layer))]
                statm = os.open(f"/proc/{sentry}/statm", os.O_RDONLY)
                return [statm, *(os.open(path, os.O_PATH) for path in backing)]
    except OSError:
        return []
    return []


class Meter:
    def __init__(self, runsc: int, memory_files: list[int]) -> None:
        self.runsc = runsc
        self.memory_files = memory_files
        # The most that jobs may keep in the upper layer, and the host's files that are there too.
        self.layer_limit = 1e30
        self.delivered_bytes = 0
        self._lock = Lock()
        self._sessions: dict[int, bool] = {}
        self._cpu: dict[int, float] = {}
        self._cpu_of_ended = 0.0
        self._last: list[int] = []

    def memory_bytes(self) -> int:
        """Processes, tmpfs and shared memory, plus the heap that holds pipes and inodes.

        RSS and PSS would miss pages that nothing maps, and count the mounted files' cache.
        """
        if not self.memory_files:
            return 0
        statm, backing, *_ = self.memory_files
        try:
            _, resident, shared, *_ = map(int, os.pread(statm, 256, 0).split())
        except (OSError, ValueError):
            return 0  # The sentry has gone.
        return os.fstat(backing).st_blocks * 512 + (resident - shared) * _PAGE

    def layer_bytes(self) -> int:
        """What jobs keep in the workspace, and in an image's root."""
        used = sum(os.fstat(fd).st_blocks * 512 for fd in self.memory_files[2:])
        return max(0, used - self.delivered_bytes)

    def room_for_layer(self) -> float:
        """Half of the free space, since all that is in the layer is also saved."""
        spaces = [os.fstatvfs(fd) for fd in self.memory_files[2:]]
        return self.layer_bytes() + min(
            (s.f_bavail * s.f_frsize // 2 for s in spaces), default=1e30
        )

    def await_freed_memory(self) -> None:
        """gVisor frees memory in its own time, and the next job would be charged for it."""
        deadline, before = time.monotonic() + FREEING_SECONDS, float("inf")
        while (now := self.memory_bytes()) < before - (1 << 20) and time.monotonic() < deadline:
            before = now
            time.sleep(0.005)

    def cpu_seconds(self, *, look_again: bool = True) -> float:
        """CPU time of all the sandbox's host processes. The figure seen inside is far too high."""
        with self._lock:
            current = {}
            if look_again or not self._last:
                self._processes()
            for pid in self._last:
                try:
                    # The clock that `clock_getcpuclockid` would give.
                    current[pid] = time.clock_gettime(~pid << 3 | 2)
                except OSError:
                    continue
            self._cpu_of_ended += sum(s for pid, s in self._cpu.items() if pid not in current)
            self._cpu = current
            return self._cpu_of_ended + sum(current.values())

    def known_processes(self) -> list[int]:
        """As of when they were last looked for."""
        return self._last

    def processes(self) -> list[int]:
        with self._lock:
            return self._processes()

    def _processes(self) -> list[int]:
        """runsc and its descendants.

        They all live in sessions that they made, so only session leaders need a look at their
        parent. That is ten times quicker than reading the whole process tree.
        """
        sessions = {}
        for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
            try:
                sessions[pid] = os.getsid(pid)
            except OSError:
                continue
        live = set(sessions.values())
        self._sessions = {sid: ours for sid, ours in self._sessions.items() if sid in live}
        ours = {sid for sid in live if self._owns(sid, sessions)}
        self._last = [pid for pid, sid in sessions.items() if sid in ours or pid == self.runsc]
        return self._last

    def _owns(self, session: int, sessions: dict[int, int]) -> bool:
        if session not in self._sessions:
            self._sessions[session] = False
            parent = parent_of(session) if session in sessions else 0
            self._sessions[session] = parent == self.runsc or (
                parent in sessions and self._owns(sessions[parent], sessions)
            )
        return self._sessions[session]
