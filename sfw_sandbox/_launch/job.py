"""What belongs to one job, as opposed to the sandbox that it runs in."""

from __future__ import annotations

import os

from .._model.config import as_list, path_text, system_text, variable_list
from .._model.errors import SandboxError
from .._model.value import Value
from .._plan import environment
from .._wire import layout

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence
    from typing import Any

    from .._model.limits import Limits
    from .._plan.plan import Plan

    Argv = Sequence[str | bytes | os.PathLike[str]]

# What gVisor's exec takes, counting a NUL after each string. Arguments and variables each have
# their own total.
_LONGEST_STRING = 128 * 1024
_LARGEST_TOTAL = 2 * 1024 * 1024


class JobSpec(Value):
    argv: Sequence[str]
    env: Mapping[str, str]
    workdir: str
    limits: Limits
    stop_signal: int
    kill_after: float
    # Whether no other job shares the sandbox. If so, nothing that it starts outlives it.
    alone: bool = True
    # One of the worker's own file tasks, to run in place of `argv`.
    task: Sequence[Any] = ()
    # Made before the job starts; and a directory whose being empty is reported at its end.
    directories: Sequence[str] = ()
    files: Mapping[str, bytes] = {}
    watch: str | None = None

    def order(self, sandbox_id: str, umask: int) -> dict[str, Any]:
        env = {**self.env, layout.ID_VARIABLE: sandbox_id}
        if not self.task:
            _check_sizes("argument", dict(enumerate(self.argv)))
            _check_sizes("variable", {name: f"{name}={value}" for name, value in env.items()})
        return {
            "argv": [os.fsencode(word) for word in self.argv],
            "env": {os.fsencode(name): os.fsencode(value) for name, value in env.items()},
            "workdir": os.fsencode(self.workdir),
            "umask": umask,
            "alone": self.alone,
            "task": list(self.task),
            "folders": [os.fsencode(directory) for directory in self.directories],
            "files": {os.fsencode(path): content for path, content in self.files.items()},
            "watch": self.watch and os.fsencode(self.watch),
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


def checked_argv(argv: Argv) -> list[str]:
    words = as_list(argv, "the command")
    if not words:
        raise SandboxError("no command was given; name one, as in: sfw-sandbox run -- ls -l")
    if all(isinstance(word, str | bytes | os.PathLike) for word in words):
        words = list(map(system_text, words))
        if not any("\0" in word for word in words):
            return words
    raise SandboxError("each word of the command must be text without NUL; check the arguments")


def from_plan(plan: Plan, argv: Sequence[str], env: Any = None, workdir: Any = None) -> JobSpec:
    """A job with the sandbox's defaults, and any variables or directory of its own."""
    variables = plan.env | environment.chosen(variable_list(env or ()), os.environ)
    start = "." if workdir is None else path_text(workdir, "working directory")
    start = os.path.normpath(os.path.join(plan.workdir, start))
    return JobSpec(argv, variables, start, plan.limits, plan.stop_signal, plan.kill_after)
