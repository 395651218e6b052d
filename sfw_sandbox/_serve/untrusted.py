"""Jobs from a client that is not trusted: what it may ask for, and what it may be told."""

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


class Ceilings:
    """A job gets the lower of what it asks for, and what it would get by asking for nothing."""

    def __init__(self, config: Config, settings: Settings) -> None:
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

    def applied_to(self, job: dict[str, Any]) -> dict[str, Any]:
        """`job` is a checked one."""
        job = dict(job)
        asked = job.get("limits", {}) | (
            {"timeout": job.pop("timeout")} if "timeout" in job else {}
        )
        job["limits"] = _lowered(asked, self._of_code if "code" in job else self._of_commands)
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


def told(result: Result) -> dict[str, Any]:
    fields = encoding.with_output(result)
    for part in filter(None, (fields, fields.get("compile"))):
        part["hints"] = []
        for name in _ABOUT_THE_HOST:
            part.pop(name, None)
    return fields
