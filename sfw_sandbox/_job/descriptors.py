"""The caller's descriptors beyond the first three. Like those, each is relayed, never handed on."""

import fcntl
import os
import re
import stat
from collections.abc import Iterable, Sequence

from .._config.errors import SandboxError
from .._sys import system
from . import inputs
from .outputs import Output, ToDescriptor

# A whole argument, or an option's value. Shell text does not count: it may be untrusted code.
_NAMED = re.compile(r"(?:-\w|[\w.:-]*[=:@]@?)?/(?:dev|proc/self)/fd/(\d{1,4})")


def named_in(argv: Iterable[str]) -> list[int]:
    """The inherited descriptors that arguments name, as process substitution does."""
    numbers = [int(named[1]) for word in argv if (named := _NAMED.fullmatch(word))]
    return list(filter(system.is_inherited, numbers))


def relay(
    numbers: Sequence[int], outputs: Sequence[Output]
) -> tuple[dict[int, inputs.Input], list[Output]]:
    """The inputs among these descriptors, and the job's outputs with the others added."""
    sources, outputs = {}, list(outputs)
    for number in numbers:
        reads, writes = _directions(number)
        if reads:
            source = inputs.from_descriptor(number).seekable()
            sources[number] = source if source.mode == "passed" else inputs.Chunks([])
        if writes:
            # One pipe serves all that lead to the same file, which keeps their order.
            twin = None if reads else next((o for o in outputs if o.leads_to(number)), None)
            if twin:
                twin.numbers.append(number)
            else:
                outputs.append(ToDescriptor([number], number))
    return sources, outputs


def _directions(fd: int) -> tuple[bool, bool]:
    """Only a socket is relayed both ways. Anything else would be fed its own output."""
    flags, status = fcntl.fcntl(fd, fcntl.F_GETFL), os.fstat(fd)
    if flags & os.O_PATH or stat.S_ISDIR(status.st_mode) or not stat.S_IFMT(status.st_mode):
        raise SandboxError(f"descriptor {fd} is not a stream; mount a directory with --ro or --rw")
    if stat.S_ISSOCK(status.st_mode):
        return True, True
    reads = flags & os.O_ACCMODE == os.O_RDONLY
    if flags & os.O_ACCMODE == os.O_RDWR and stat.S_ISREG(status.st_mode):
        reads = not flags & os.O_APPEND and os.lseek(fd, 0, os.SEEK_CUR) < status.st_size
    return reads, not reads
