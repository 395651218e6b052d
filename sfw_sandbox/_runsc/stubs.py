"""The host processes in which gVisor runs a sandbox's programs. It keeps them for later ones.

To map memory in one, the sentry wakes its first thread and then sleeps. In runsc 20240729 that
thread spins until the sentry is asleep. If it has taken the sentry's core as it woke, it spins for
a whole time slice, and that is a sixth of what a small job costs.
"""

import os
from contextlib import suppress

from .._sys import host
from . import meter
from .handle import Handle

# The latest build that is known to spin so. 20260817 does not.
_SPINS_UNTIL = 20240729


class Stubs:
    def __init__(self, handle: Handle) -> None:
        self._meter = handle.meter
        self._do_spin = handle.boot.runsc.is_no_later_than(_SPINS_UNTIL)
        self._seen: set[int] = set()

    def make_patient(self) -> None:
        """Under the batch policy, a thread that wakes takes no core from another.

        On a machine that is overloaded, it then waits longer and programs start more slowly. So
        this is only for a sandbox that is reused, and not for the threads that run a job's code.
        """
        if not self._do_spin or self._seen.issuperset(self._meter.known_processes()):
            return
        found = set(self._meter.processes())
        # A stub has unmapped its command line. Its threads that run code pass for its children.
        bare = {pid for pid in found if not host.read_text(f"/proc/{pid}/cmdline").strip("\0")}
        stubs = sorted((p for p in bare if meter.parent_of(p) not in bare), key=meter.start_of)
        self._seen = found
        # The others are copies of the first, and all of their threads would inherit its policy.
        for pid in stubs[1:]:
            with suppress(OSError):
                if os.sched_getscheduler(pid) == os.SCHED_OTHER:
                    os.sched_setscheduler(pid, os.SCHED_BATCH, os.sched_param(0))
