"""The system call filter that the worker puts on itself and so on every job.

It closes two holes. A new user namespace would escape the process limit and could mount its own
tmpfs. And a setuid or setgid mode reaches the host's file even through a `nosuid` mount.

A filter cannot tell a file from a directory, whose setgid bit is harmless and which `chmod` and
`cp -a` keep. So in a setgid project that one bit is let through, and a second filter, on runsc
itself, has the host judge each such call.

Root in an image needs set-id modes in its own layer. There the filter on runsc refuses them
instead, since that one sees only the calls that reach the host's files.

The OCI spec's own seccomp section will not do: runsc can only answer EPERM there, and C libraries
fall back from `clone3`, whose flags no filter can read, only on ENOSYS.
"""

from __future__ import annotations

import errno
import os
import sys

from .._config.errors import SandboxError

_NEW_USER = 0x10000000
_SET_UID, _SET_GID = 0o4000, 0o2000
_SET_ID = _SET_UID | _SET_GID
# Anyone may make the device 0:0. The worker does so in an overlay, where it marks a removal.
_DEVICE = 0o020000
_CREATES = os.O_CREAT | (os.O_TMPFILE & ~os.O_DIRECTORY)

# A call is refused when each listed argument has one of the listed bits.
_REFUSED = {
    "chmod": {1: _SET_ID},
    "fchmod": {1: _SET_ID},
    "fchmodat": {2: _SET_ID},
    "fchmodat2": {2: _SET_ID},
    "creat": {1: _SET_ID},
    "open": {1: _CREATES, 2: _SET_ID},
    "openat": {2: _CREATES, 3: _SET_ID},
    "mknod": {1: _SET_ID},
    "mknodat": {2: _SET_ID},
}
# clone3, openat2 and io_uring_setup take their arguments through memory.
_ABSENT = (435, 437, 425)
_NUMBERS = {
    "x86_64": (
        0xC000003E,
        {"clone": 56, "unshare": 272, "chmod": 90, "fchmod": 91, "fchmodat": 268, "fchmodat2": 452}
        | {"creat": 85, "open": 2, "openat": 257, "mknod": 133, "mknodat": 259},
    ),
    "aarch64": (
        0xC00000B7,
        {"clone": 220, "unshare": 97, "fchmod": 52, "fchmodat": 53, "fchmodat2": 452}
        | {"openat": 56, "mknodat": 33},
    ),
}
# Older builds answer this with EBADF for any link in a mount, which `ls -l` prints each time.
_LGETXATTR = {"x86_64": 192, "aarch64": 9}
_LGETXATTR_MENDED = 20241021
# In their overlay, a rename that must not replace a file fails where one has been deleted, and `mv`
# then goes wrong at random. Told that the flag is unknown, as on NFS, programs do without it.
_RENAMEAT2, _NO_REPLACE = {"x86_64": 316, "aarch64": 276}, {4: 1}
_NO_REPLACE_MENDED = 20250611
# chown and its kin.
_CHOWN = {"x86_64": (92, 93, 94, 260), "aarch64": (54, 55)}
_KILL = {"x86_64": 62, "aarch64": 129}
_LOAD, _IF_EQUAL, _IF_ANY_BIT, _RETURN = 0x20, 0x15, 0x45, 0x06
_ALLOW, _FAIL, _ASK = 0x7FFF0000, 0x00050000, 0x7FC00000
_SECCOMP = {"x86_64": 317, "aarch64": 277}
_PRETEND = _FAIL | 0
NEW_LISTENER = 8
_NUMBER_AT, _ARCHITECTURE_AT, _ARGUMENTS_AT = 0, 4, 16


def _step(code: int, value: int, if_true: int = 0, if_false: int = 0) -> bytes:
    """One classic BPF instruction. A jump counts the instructions to skip."""
    return (
        code.to_bytes(2, sys.byteorder)
        + bytes([if_true, if_false])
        + value.to_bytes(4, sys.byteorder)
    )


def _machine() -> str:
    machine = os.uname().machine
    if machine not in _NUMBERS:
        raise SandboxError(f"gVisor does not run on {machine}; use an x86-64 or ARM64 machine")
    return machine


def _rule(number: int, arguments: dict[int, int], action: int) -> list[bytes]:
    """Take `action` on this call if each listed argument has one of the listed bits."""
    checks = [_step(_RETURN, action), _step(_RETURN, _ALLOW)]
    for argument, bits in arguments.items():
        test = _step(_IF_ANY_BIT, bits, 0, len(checks) - 1)
        checks = [_step(_LOAD, _ARGUMENTS_AT + 8 * argument), test, *checks]
    return [_step(_IF_EQUAL, number, 0, len(checks)), *checks]


def _assemble(rules: list[bytes]) -> bytes:
    architecture = _NUMBERS[_machine()][0]
    steps = [_step(_LOAD, _ARCHITECTURE_AT), _step(_IF_EQUAL, architecture, 1)]
    steps += [_step(_RETURN, _FAIL | errno.ENOSYS), _step(_LOAD, _NUMBER_AT)]
    return b"".join([*steps, *rules, _step(_RETURN, _ALLOW)])


def _for_any_root(runsc_date: int | None, *, has_overlay: bool) -> list[bytes]:
    rules = [step for number in _ABSENT for step in _rule(number, {}, _FAIL | errno.ENOSYS)]
    if runsc_date and runsc_date < _LGETXATTR_MENDED:
        rules += _rule(_LGETXATTR[_machine()], {}, _FAIL | errno.ENOTSUP)
    if has_overlay and runsc_date and runsc_date < _NO_REPLACE_MENDED:
        rules += _rule(_RENAMEAT2[_machine()], _NO_REPLACE, _FAIL | errno.EINVAL)
    for name in ("clone", "unshare"):
        rules += _rule(_NUMBERS[_machine()][1][name], {0: _NEW_USER}, _FAIL | errno.EPERM)
    return rules


def _with_modes() -> list[tuple[str, int]]:
    return [(name, number) for name, number in _NUMBERS[_machine()][1].items() if name in _REFUSED]


def _against_modes(*, allows_setgid: bool, allows_devices: bool) -> list[bytes]:
    rules = []
    for name, number in _with_modes():
        arguments = _REFUSED[name]
        if allows_setgid and "chmod" in name:
            arguments = dict.fromkeys(arguments, _SET_UID)
        elif "mknod" in name and not allows_devices:
            arguments = dict.fromkeys(arguments, _SET_ID | _DEVICE)
        rules += _rule(number, arguments, _FAIL | errno.EPERM)
    return rules


def program(runsc_date: int | None, *, allows_setgid: bool, has_overlay: bool) -> bytes:
    rules = _for_any_root(runsc_date, has_overlay=has_overlay)
    return _assemble(
        rules + _against_modes(allows_setgid=allows_setgid, allows_devices=has_overlay)
    )


def program_for_image(runsc_date: int | None) -> bytes:
    """As on Linux, `kill 1` does nothing. gVisor would deliver root's signal.

    This only prevents an accident. `tgkill` must stay, since the worker's threads need it.
    """
    checks = [_step(_LOAD, _ARGUMENTS_AT), _step(_IF_EQUAL, 1, 0, 1)]
    checks += [_step(_RETURN, _PRETEND), _step(_RETURN, _ALLOW)]
    rules = [_step(_IF_EQUAL, _KILL[_machine()], 0, len(checks)), *checks]
    return _assemble(_for_any_root(runsc_date, has_overlay=True) + rules)


def call_number() -> int:
    """That of the call which installs a filter."""
    return _SECCOMP[_machine()]


def program_that_asks() -> bytes:
    """For runsc: the host is asked about each setgid mode."""
    # A process can have one listener. Told that the kernel has none, runsc does without its own.
    rules = _rule(call_number(), {1: NEW_LISTENER}, _FAIL | errno.EINVAL)
    for name, number in _with_modes():
        if "chmod" in name:
            action = _ASK if name == "fchmod" else _FAIL | errno.EPERM
            rules += _rule(number, dict.fromkeys(_REFUSED[name], _SET_GID), action)
    return _assemble(rules)


def program_against_root(*, allows_setgid: bool) -> bytes:
    """For runsc: no file of the host's gets a set-id mode, and each keeps its owner.

    A change of owner seems to work, or `tar -x` and `cp -a` would fail for root in a mount.
    """
    rules = [step for number in _CHOWN[_machine()] for step in _rule(number, {}, _PRETEND)]
    return _assemble(rules + _against_modes(allows_setgid=allows_setgid, allows_devices=False))
