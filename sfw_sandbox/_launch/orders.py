"""A job as the worker needs to hear it."""

from __future__ import annotations

import os

from .._model.errors import SandboxError
from .._wire import layout

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence
    from typing import Any

    from .._plan.plan import JobSpec
    from .._wire.shapes import Order
    from .inputs import Input
    from .outputs import Output

# What gVisor's exec takes, counting a NUL after each string. Arguments and variables each have
# their own total.
_LONGEST_STRING = 128 * 1024
_LARGEST_TOTAL = 2 * 1024 * 1024


def order_for(job: JobSpec, sandbox_id: str, stdin: Input, outputs: Sequence[Output]) -> Order:
    env = {**job.env, layout.ID_VARIABLE: sandbox_id}
    _check_sizes("argument", dict(enumerate(job.argv)))
    if not job.task:
        _check_sizes("variable", {name: f"{name}={value}" for name, value in env.items()})
    return {
        "argv": [os.fsencode(word) for word in job.argv],
        "env": {os.fsencode(name): os.fsencode(value) for name, value in env.items()},
        "workdir": os.fsencode(job.workdir),
        "umask": job.umask,
        "alone": job.alone,
        "task": list(job.task),
        "folders": [os.fsencode(directory) for directory in job.directories],
        "files": {os.fsencode(path): content for path, content in job.files.items()},
        "watch": os.fsencode(job.watch) if job.watch else None,
        "terminal": stdin.terminal(),
        "stdin": stdin.mode,
        "outputs": [output.numbers for output in outputs],
    }


def _check_sizes(kind: str, strings: Mapping[Any, str]) -> None:
    """gVisor's own error would be "File name too long", whichever string is at fault."""
    sizes = {name: len(os.fsencode(string)) + 1 for name, string in strings.items()}
    largest = max(sizes, key=sizes.__getitem__, default=None)
    named = f"{kind} {str(largest)[:100]}"
    if sizes.get(largest, 0) > _LONGEST_STRING:
        raise SandboxError(f"{named} is too long: the limit is 128 KiB; pass it in a file")
    if sum(sizes.values()) > _LARGEST_TOTAL:
        raise SandboxError(
            f"the {kind}s are over 2 MiB together, and {named} is the longest; pass data in a file"
        )
