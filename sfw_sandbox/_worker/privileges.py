"""Keeping the worker out of its jobs' reach, and its privileges out of their hands."""

import errno
import sys

from .._wire import libc
from . import identity

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .._wire.shapes import Setup

_PR_SET_DUMPABLE = 4
_PR_SET_SECCOMP = 22
_PR_CAPBSET_DROP = 24
_PR_SET_NO_NEW_PRIVS = 38
_SECCOMP_MODE_FILTER = 2
_CAPABILITY_VERSION_3 = 0x20080522


def lock_down(setup: "Setup") -> None:
    """Make sure that no program executed from now on has any privilege, beyond an image's root."""
    image = setup["image"]
    _limit_bounding_set(image["capabilities"] if image else [])
    keep_capabilities(setup["capabilities"])  # A new user namespace has granted all of them.
    if not (image and image["allows_suid"]):
        libc.call("prctl", _PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    instructions = bytearray(setup["filter"])
    fields = (len(instructions) // 8, libc.address(instructions))
    program = b"".join(field.to_bytes(8, sys.byteorder) for field in fields)
    libc.call("prctl", _PR_SET_SECCOMP, _SECCOMP_MODE_FILTER, program, 0, 0)
    identity.become_worker()
    libc.call("prctl", _PR_SET_DUMPABLE, 0, 0, 0, 0)


def _limit_bounding_set(kept: list[int]) -> None:
    """On exec, user 0 gains that set. The first number that names no capability ends the loop."""
    for capability in sorted(set(range(64)).difference(kept)):
        try:
            libc.call("prctl", _PR_CAPBSET_DROP, capability, 0, 0, 0)
        except OSError as error:
            if error.errno != errno.EINVAL:
                raise
            return


def keep_capabilities(capabilities: list[int]) -> None:
    """Give up all others. These are all among the first 32."""
    bits = sum(1 << capability for capability in capabilities).to_bytes(4, sys.byteorder)
    header = _CAPABILITY_VERSION_3.to_bytes(4, sys.byteorder) + bytes(4)
    libc.call("capset", header, bits + bits + bytes(16))  # Effective, permitted, and the rest.
