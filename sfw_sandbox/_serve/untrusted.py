"""Jobs from a client that is not trusted: what it may ask for, and what it may be told."""

import math
from typing import Any

from .._code import compiling
from .._config import limits as rules
from .._config.config import Config
from .._config.limits import Limits
from .._config.result import Result
from . import encoding
from .requests import Settings

# These can name the host's files, or say which of them exist.
_ABOUT_THE_HOST = ("secrets", "trace", "changes", "kept_out")
_OUTPUT_OF_GRADED = 16 << 20
# For each verdict: the limit behind it, its unit, and the operator's flag.
_ENDED_BY = {
    "timeout": ("timeout", "s", "-t"),
    "cpu": ("cpu_time", "s of CPU time", "--cpu-time"),
    "memory": ("total_memory_mib", "MiB of memory", "-m"),
}


class Ceilings:
    """A job gets the lower of what it asks for, and what it would get by asking for nothing.

    A grader's client was written for a server without our defaults for code. So its jobs are held
    only by what the operator chose, and by what protects the host.
    """

    def __init__(self, config: Config, settings: Settings, jobs: int) -> None:
        self.chosen = rules.chosen_in(config.limits)
        # With one memory limit, every waiting sandbox fits commands and code alike.
        shared = {"total_memory_mib": rules.CODE_MEMORY_MIB} | self.chosen
        self.config = config.replace(limits=Limits(**shared))
        self._of_commands = _in_force({"max_output": rules.CAPTURED_OUTPUT} | shared)
        self._of_code = _in_force(rules.CODE_DEFAULTS | shared)
        # A client's own code can run in a compiler's place, so the operator's limits bind it too.
        times = ("timeout", "cpu_time") if settings.compile_limits else ()
        binding = {name: n for name, n in self.chosen.items() if n and name not in times}
        self._of_compilers = self._of_commands | compiling.LIMITS | binding
        self._of_compilers |= settings.compile_limits
        share = (Limits().total_memory_mib or 0) // jobs
        roomy = {
            "total_memory_mib": max(share, compiling.MEMORY_MIB),
            "stack_mib": rules.stack_within(self.chosen.get("memory_mib"), rules.LARGEST_STACK_MIB),
            "max_output": _OUTPUT_OF_GRADED,
        }
        self._of_graded = _in_force(roomy | self.chosen)

    def applied_to(self, job: dict[str, Any], *, is_graded: bool) -> dict[str, Any]:
        """`job` is a checked one."""
        job = dict(job)
        asked = job.get("limits", {}) | (
            {"timeout": job.pop("timeout")} if "timeout" in job else {}
        )
        usual = self._of_code if "code" in job else self._of_commands
        job["limits"] = _lowered(asked, self._of_graded if is_graded else usual)
        if "code" in job:
            asked = dict.fromkeys(compiling.LIMITS) | job.get("compile_limits", {})
            job["compile_limits"] = _lowered(asked, self._of_compilers)
        return job


def _in_force(chosen: dict[str, Any]) -> dict[str, Any]:
    return rules.in_force(chosen)._asdict()


def _lowered(asked: dict[str, Any], ceilings: dict[str, Any]) -> dict[str, Any]:
    return {
        name: min(filter(None, (value, ceilings[name])), default=None)
        for name, value in rules.chosen_in(asked).items()
    }


def ceiling_met(result: Result, asked: dict[str, Any], time_flag: str = "-t") -> str:
    """Says so if the verdict, or the output, comes from our limit and not from the client's."""
    limits = result.limits._asdict() if result.limits else {}

    def is_lowered(name: str) -> bool:
        return bool(limits.get(name)) and limits[name] < (asked.get(name) or math.inf)

    if result.status in _ENDED_BY and is_lowered((row := _ENDED_BY[result.status])[0]):
        (name, unit, flag), effect = row, "ended this job"
    elif not result.ok and is_lowered("memory_mib"):
        name, unit, flag = "memory_mib", "MiB of address space", "--memory-mib"
        effect = "may have made this job fail"
    elif result.truncated:
        name, unit, flag, effect = "max_output", "bytes", "--max-output", "cut this job's output"
    else:
        return ""
    return (
        f"the server's ceiling of {limits[name]:.12g} {unit} {effect}, not the request's limit; "
        f"raise {time_flag if flag == '-t' else flag} of sfw-sandbox serve"
    )


def told(result: Result) -> dict[str, Any]:
    fields = encoding.with_output(result)
    for part in filter(None, (fields, fields.get("compile"))):
        part["hints"] = []
        for name in _ABOUT_THE_HOST:
            part.pop(name, None)
    return fields
