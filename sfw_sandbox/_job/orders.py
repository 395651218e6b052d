"""A job as the worker needs to hear it."""

from __future__ import annotations

import os

from .._config.errors import SandboxError
from .._config.limits import LARGEST_STACK_MIB
from .._config.units import MIB
from .._fs.system import PROMPT
from .._wire import layout

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence

    from .._runsc.plan import JobSpec
    from .._wire.shapes import Order
    from .inputs import Input
    from .outputs import Output

# What gVisor's exec takes, counting a NUL after each string. Arguments and variables each have
# their own total.
_LONGEST_STRING = 128 * 1024
_LARGEST_TOTAL = 2 * 1024 * 1024
_SHELLS = ("sh", "ash", "bash", "dash", "ksh", "mksh", "zsh")
# These do not read PS1.
_OTHER_SHELLS = ("fish", "tcsh", "csh", "nu", "xonsh", "pwsh")


def is_interactive_shell(argv: Sequence[str]) -> bool:
    """Whether it is a shell with neither a script nor `-c`."""
    options = all(w.startswith("--") or (w[:1] == "-" and "c" not in w) for w in argv[1:])
    return os.path.basename(argv[0]) in (*_SHELLS, *_OTHER_SHELLS) and options


def order_for(
    job: JobSpec, sandbox_id: str, inputs: Mapping[int, Input], outputs: Sequence[Output]
) -> Order:
    argv = [os.fsencode(word) for word in job.argv]
    variables = {**job.env, layout.ID_VARIABLE: sandbox_id}
    terminal = inputs[0].terminal()
    if terminal and os.path.basename(job.argv[0]) in _SHELLS:
        variables.setdefault("PS1", PROMPT)
    env = {os.fsencode(name): os.fsencode(value) for name, value in variables.items()}
    _check_sizes("argument", range(len(argv)), [len(word) + 1 for word in argv])
    _check_sizes("variable", list(variables), [len(k) + len(v) + 2 for k, v in env.items()])
    return {
        "argv": argv,
        "env": env,
        "workdir": os.fsencode(job.workdir),
        "umask": job.umask,
        "user": os.fsencode(job.user),
        "is_only_job": job.is_only_job,
        "task": list(job.task),
        "directories": [os.fsencode(directory) for directory in job.directories],
        "files": {os.fsencode(path): content for path, content in job.files.items()},
        "watch": os.fsencode(job.watch) if job.watch else None,
        "terminal": terminal,
        "stdin": inputs[0].mode,
        "inputs": [number for number in inputs if number],
        "offsets": {n: source.offset for n, source in inputs.items() if source.offset is not None},
        "rlimits": dict(job.rlimits),
        "kills_leftovers": job.kills_leftovers,
        "is_standby": job.is_standby,
        "handover": job.handover,
        "outputs": [output.numbers for output in outputs],
        "stack": (job.limits.stack_mib or LARGEST_STACK_MIB) * MIB,
    }


def _check_sizes(kind: str, names: Sequence[object], sizes: list[int]) -> None:
    """gVisor's own error would be "File name too long", whichever string is at fault."""
    if sum(sizes) <= _LONGEST_STRING:
        return
    named = f"{kind} {str(names[sizes.index(max(sizes))])[:100]}"
    if max(sizes) > _LONGEST_STRING:
        raise SandboxError(f"{named} is too long: the limit is 128 KiB; pass it in a file")
    if sum(sizes) > _LARGEST_TOTAL:
        raise SandboxError(
            f"the {kind}s are over 2 MiB together, and {named} is the longest; pass data in a file"
        )
