"""The limits of a sandbox, from flags, variables or Python."""

from __future__ import annotations

import os
import resource

from .._sys import host
from . import units
from .errors import SandboxError
from .options import COMMON, JOB, LIMITS, SANDBOX, setting
from .units import MIB
from .value import Value

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Mapping
    from typing import Any

CAPTURED_OUTPUT = 100 * MIB
# For code, where nobody chose them.
CODE_DEFAULTS, CODE_MEMORY_MIB = {"timeout": 30, "max_output": MIB}, 512
LARGEST_POOL = 1024
# gVisor gives no program a larger one.
LARGEST_STACK_MIB = 128
_DEFAULTED_BY_CALLS = ("timeout", "memory_mib", "total_memory_mib", "max_output", "disk")
_LONGEST = 10 * 365 * 24 * 3600
# Kind, least and most of each limit.
_RANGES: dict[str, tuple[str, float, float]] = {
    "timeout": ("duration", 0.001, _LONGEST),
    "memory_mib": ("mib", 32, 1 << 27),
    "tmp_mib": ("mib", 1, 1 << 27),
    "total_memory_mib": ("mib", 64, 1 << 27),
    "cpu_time": ("duration", 0.001, _LONGEST),
    "max_processes": ("count", 1, 1 << 22),
    "max_open_files": ("count", 8, 1 << 30),
    "max_output": ("bytes", 1, 1 << 50),
    "stack_mib": ("mib", 1, LARGEST_STACK_MIB),
    "disk": ("mib", 1, 1 << 40),
    # For other options that read the same way.
    "delay": ("duration", 0, _LONGEST),
    "offset": ("bytes", 0, 1 << 60),
    "bytes": ("bytes", 0, 1 << 60),
    "count": ("count", 0, 1 << 40),
}


class _HostDefault:
    """A default that is worked out when it is needed."""

    def __init__(self, compute: Callable[[], int], *, once: bool = True) -> None:
        self._compute = compute
        self._once = once
        self._value = 0

    def __get__(self, limits: object, owner: type) -> int:
        self._value = (self._once and self._value) or self._compute()
        return self._value


def _callers_stack_mib() -> int:
    soft = resource.getrlimit(resource.RLIMIT_STACK)[0]
    return min(-(-soft // MIB), LARGEST_STACK_MIB) if soft > 0 else LARGEST_STACK_MIB


def host_open_files() -> int:
    return resource.getrlimit(resource.RLIMIT_NOFILE)[1]


_MOST_OF_MEMORY: Any = _HostDefault(lambda: max(64, host.memory_mib() * 3 // 4))
_OPEN_FILES: Any = _HostDefault(lambda: min(4096, host_open_files()))
_STACK: Any = _HostDefault(_callers_stack_mib, once=False)


class Limits(Value):
    """What a sandbox may use. `None` lifts any limit but `tmp_mib`.

    Each field takes a number (seconds, MiB or bytes) or the text that its flag takes, such as
    "90s" or "2g". `memory_mib` and `total_memory_mib` default to 3/4 of the host's memory, but
    left unset, `memory_mib` applies only without the other. `stack_mib` defaults to the caller's.
    Left unset, `max_output` is 100 MiB where output is captured or logged, and `disk`, which is in
    MiB, is half of the free space.
    """

    # fmt: off
    timeout: float | None = setting(
        1200.0, "-t --timeout DURATION", JOB, COMMON, "Wall time.", shown_default="20m"
    )
    memory_mib: int | None = setting(
        _MOST_OF_MEMORY, "--memory-mib SIZE", SANDBOX, LIMITS, "Address space of each process.",
        shown_default="none, while -m holds",
        job_help="Address space of each, below the sandbox's.",
    )
    tmp_mib: int = setting(
        2048, "--tmp-mib SIZE", SANDBOX, LIMITS, "Size of /tmp, and of any file.",
        shown_default="2048",
    )
    total_memory_mib: int | None = setting(
        _MOST_OF_MEMORY, "-m --total-memory-mib SIZE", SANDBOX, COMMON,
        "Memory of the whole sandbox, polled.", shown_default="3/4 of the host's",
        job_help="Memory of this job's processes.",
    )
    cpu_time: float | None = setting(
        None, "--cpu-time DURATION", SANDBOX, LIMITS, "CPU time of the whole sandbox, polled.",
        job_help="CPU time of this job's processes.",
    )
    max_processes: int | None = setting(
        1024, "--max-processes N", SANDBOX, LIMITS, "Processes and threads.", shown_default="1024",
        job_help="Below the sandbox's. Other jobs' count too.",
    )
    max_open_files: int | None = setting(
        _OPEN_FILES, "--max-open-files N", SANDBOX, LIMITS, "For each process.",
        shown_default="4096", job_help="For each process, below the sandbox's.",
    )
    max_output: int | None = setting(
        None, "--max-output SIZE", JOB, LIMITS, "stdout and stderr together.",
        shown_default="none; 100m when kept",
    )
    stack_mib: int | None = setting(
        _STACK, "--stack-mib SIZE", SANDBOX, LIMITS, "Stack size, up to 128.",
        shown_default="yours", job_help="Stack size, up to 128.",
    )
    disk: int | None = setting(
        None, "--disk SIZE", SANDBOX, LIMITS, "What --cow may hold, polled.",
        shown_default="half of the free space",
    )
    # fmt: on

    def _compared(self) -> object:
        """Choosing one of these, even at its usual value, overrules the default of a call."""
        return self._asdict(), self._given().keys() & _DEFAULTED_BY_CALLS

    def _checked(self, given: dict[str, Any]) -> dict[str, Any]:
        return {name: parse_limit(name, value, name) for name, value in given.items()}

    @classmethod
    def from_env(cls, environ: Mapping[str, str] | None = None) -> Limits:
        """The defaults, changed by `SFW_SANDBOX_TIMEOUT` and the other variables."""
        return from_flags({}, os.environ if environ is None else environ)


def in_force(chosen: Mapping[str, Any]) -> Limits:
    """The limits that were chosen, with those that follow from them."""
    limits = Limits(**chosen)
    # Sanitizers, WebAssembly and Java reserve far more address space than they use.
    memory_mib = chosen.get("memory_mib", None if limits.total_memory_mib else limits.memory_mib)
    stack_mib = limits.stack_mib or LARGEST_STACK_MIB
    if not chosen.get("stack_mib"):
        stack_mib = stack_within(memory_mib, stack_mib)
    if memory_mib and stack_mib >= memory_mib:
        raise SandboxError("--stack-mib leaves no room within --memory-mib; lower it")
    return limits.replace(memory_mib=memory_mib, stack_mib=stack_mib)


def stack_within(memory_mib: int | None, stack_mib: int) -> int:
    """In gVisor, all of a stack counts as address space from the start."""
    return min(stack_mib, max(8, memory_mib // 8)) if memory_mib else stack_mib


def chosen_in(limits: Limits | Mapping[str, Any] | None) -> dict[str, Any]:
    """The limits of one job, which may come under the names that a report has."""
    if limits is None or isinstance(limits, Limits):
        return limits._given() if limits else {}
    if not hasattr(limits, "keys"):
        raise SandboxError("limits must be a Limits object, such as Limits(timeout=30)")
    if unknown := [name for name in limits if name not in Limits._fields]:
        raise SandboxError(
            f"unknown limit {str(unknown[0])[:50]!r}; use {', '.join(Limits._fields)}"
        )
    return {name: parse_limit(name, value, name) for name, value in limits.items()}


def from_flags(flags: Mapping[str, Any], environ: Mapping[str, str]) -> Limits:
    given = {}
    for name in Limits._fields:
        variable = "SFW_SANDBOX_" + name.upper()
        if flags.get(name) is not None:
            given[name] = parse_limit(name, flags[name], "--" + name.replace("_", "-"))
        elif text := environ.get(variable, "").strip():
            given[name] = parse_limit(name, text, variable, bare_seconds=False)
    return Limits(**given)


def parse_limit(name: str, value: Any, origin: str, *, bare_seconds: bool = True) -> Any:
    """A limit's checked value. `origin` names the flag, variable or field in the error."""
    kind, least, most = _RANGES[name]
    try:
        if value is None or (isinstance(value, str) and value.strip().lower() == "none"):
            if name in ("tmp_mib", "delay", "offset"):
                raise ValueError("it cannot be lifted; give a value")
            return None
        number = _to_number(kind, value, bare_seconds)
        if not number >= least:
            raise ValueError(f"it is too small; the least is {_show(kind, least)}")
        if number > most:
            raise ValueError(f"it is too large; the most is {_show(kind, most)}")
    except ValueError as error:
        raise SandboxError(f"invalid {origin} {value!r}: {error}") from None
    return float(number) if kind == "duration" else int(number)


def _to_number(kind: str, value: Any, bare_seconds: bool) -> float:
    if isinstance(value, str):
        if kind == "duration":
            return units.parse_duration(value, bare_seconds=bare_seconds)
        if kind == "mib":
            return units.parse_size(value, bare_unit=MIB) // MIB
        return units.parse_size(value, bare_unit=1) if kind == "bytes" else units.parse_count(value)
    if kind == "duration" and hasattr(value, "total_seconds"):
        return float(value.total_seconds())
    if type(value) is int or (isinstance(value, float) and (kind == "duration" or value % 1 == 0)):
        return value
    raise ValueError("it is not a duration" if kind == "duration" else "it is not a whole number")


def _show(kind: str, number: float) -> str:
    if kind == "duration":
        return units.format_duration(number)
    return f"{number} MiB" if kind == "mib" else str(number)


def pool_size(size: int | None, reuse: int) -> int:
    """By default, one sandbox for each CPU."""
    size = len(os.sched_getaffinity(0)) if size is None else size
    for name, number, most in (("size", size, LARGEST_POOL), ("reuse", reuse, 1 << 30)):
        if type(number) is not int or not 1 <= number <= most:
            raise SandboxError(f"invalid pool {name} {number!r}: give a number from 1 to {most}")
    return size
