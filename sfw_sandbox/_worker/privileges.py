"""Keeping the worker out of its jobs' reach, and its privileges out of their hands.

Jobs run as user 0, which is the caller outside. The worker keeps 0 as its effective user and
takes another as its real and saved one, so jobs can neither signal nor trace it.
"""

import posix
import sys

from .._wire import libc

_WORKER_USER = 65533
_PR_SET_DUMPABLE = 4
_PR_SET_SECCOMP = 22
_PR_CAPBSET_DROP = 24
_PR_SET_NO_NEW_PRIVS = 38
_SECCOMP_MODE_FILTER = 2
_CAPABILITY_VERSION_3 = 0x20080522


def lock_down(capabilities: list[int], system_call_filter: bytes) -> None:
    """Make sure that no program executed from now on has any privilege."""
    # On exec, user 0 gains the bounding set, so it must be empty.
    for capability in capabilities:
        libc.call("prctl", _PR_CAPBSET_DROP, capability, 0, 0, 0)
    libc.call("prctl", _PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    instructions = bytearray(system_call_filter)
    fields = (len(instructions) // 8, libc.address(instructions))
    program = b"".join(field.to_bytes(8, sys.byteorder) for field in fields)
    libc.call("prctl", _PR_SET_SECCOMP, _SECCOMP_MODE_FILTER, program, 0, 0)
    become_worker()
    libc.call("prctl", _PR_SET_DUMPABLE, 0, 0, 0, 0)


def become_worker() -> None:
    posix.setresuid(_WORKER_USER, 0, _WORKER_USER)


def become_job_user() -> None:
    posix.setresuid(0, 0, 0)


def drop_capabilities() -> None:
    """For a forked child that runs the worker's own code with only a job's rights."""
    libc.call("capset", _CAPABILITY_VERSION_3.to_bytes(4, sys.byteorder) + bytes(4), bytes(24))
