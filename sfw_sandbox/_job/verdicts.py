"""The wording of each way that a job can end."""

from __future__ import annotations

import errno
import os

from .._config.errors import printable
from .._config.limits import Limits
from .._config.result import CANNOT_EXECUTE, NOT_FOUND, RAISE_TIMEOUT, Verdict, ended_by, signaled
from .._config.units import format_duration, format_size
from .._runsc.plan import JobSpec

DIED = ended_by("error", "the sandbox died while the command ran; run `sfw-sandbox doctor`")


def timed_out(limits: Limits) -> Verdict:
    limit = format_duration(limits.timeout or 0)
    return ended_by("timeout", f"timeout running program: stopped after {limit}{RAISE_TIMEOUT}")


def too_much_output(limits: Limits) -> Verdict:
    limit = format_size(limits.max_output or 0)
    return ended_by("output", f"output too large: stopped after {limit}; raise --max-output")


def out_of_memory(limits: Limits, who: str = "the sandbox") -> Verdict:
    limit = limits.total_memory_mib
    return ended_by(
        "memory", f"out of memory: {who} went over {limit} MiB; raise --total-memory-mib"
    )


def out_of_cpu_time(limits: Limits, who: str = "the sandbox") -> Verdict:
    limit = format_duration(limits.cpu_time or 0)
    return ended_by("cpu", f"out of CPU time: {who} used over {limit}; raise --cpu-time")


def out_of_disk(most: float) -> Verdict:
    limit = format_size(int(most) >> 20 << 20)
    return ended_by("disk", f"out of disk: the changes went over {limit}; raise --disk")


def too_many_processes(limits: Limits) -> Verdict:
    limit = limits.max_processes
    return ended_by(
        "error", f"too many processes: its users together ran over {limit}; raise --max-processes"
    )


EVICTED = ended_by(
    "memory",
    "out of memory: this job took the sandbox over its limit and was ended; use less, or give a "
    "new sandbox a higher --total-memory-mib",
)


def undelivered(number: int, error: BaseException) -> Verdict:
    reason = getattr(error, "strerror", None) or error
    stream = {1: "stdout", 2: "stderr"}.get(number, f"descriptor {number}")
    return ended_by(
        "error", f"cannot write the command's {stream}: {reason}; free space or write elsewhere"
    )


def reported(event: str, number: int, job: JobSpec) -> Verdict:
    """The verdict for the worker's last event, whose number is a wait status or an errno."""
    if event == "exited":
        if number & 0x7F:
            return signaled(number & 0x7F)
        return Verdict("exited", number >> 8 & 0xFF)
    if event == "no-directory":
        return ended_by(
            "error",
            f"cannot start in {printable(job.workdir)}: {os.strerror(number)}; "
            "choose a directory that exists inside the sandbox, or mount it with --ro",
        ).replace(_lacked="directory")
    if event == "no-user":
        return ended_by(
            "error",
            f"the sandbox has no user or group {printable(job.user)}; name one in its /etc/passwd "
            "and /etc/group, or give a number",
        ).replace(_lacked="user")
    program = printable(job.argv[0]) if job.argv else "the file task"
    if number == errno.ENOENT:
        return Verdict("exited", NOT_FOUND, None, f"{program}: command not found in the sandbox")
    return Verdict(
        "exited", CANNOT_EXECUTE, None, f"{program}: cannot execute: {os.strerror(number)}"
    )
