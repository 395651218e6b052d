"""After a failure: guessing, from the end of the output, which flag would have helped.

The output is untrusted. It only ever selects advice, and a path from it is shown escaped.
Every pattern here must take linear time.
"""

import os
import re
import shlex
import signal
from collections.abc import Iterator

from .._model.errors import SandboxError, printable
from .._sys import host, paths
from .caller import Caller
from .plan import Plan

_PATH = re.compile(r"(?<![\w/:.])/[^\s'\"`\u2018\u2019:,;()]+")
_NO_NETWORK = re.compile(
    r"Network is unreachable|network is unreachable|Temporary failure in name resolution"
    r"|Could(n't| not) resolve|Name or service not known|EAI_AGAIN|ENETUNREACH|ENOTFOUND"
    r"|UnknownHostException|dial (tcp|udp)|[Ff]ailed to lookup address"
)
_NO_ADDRESS_SPACE = re.compile(
    r"Could not (reserve|allocate) (enough|compressed|metaspace)|Failed to reserve"
    r"|Fatal (process|javascript) (OOM|out of memory)|WebAssembly\S{0,40} .{0,200}(memory|allocate)"
    r"|failed to (map segment|reserve)|MemoryError|Cannot allocate memory|std::bad_alloc"
    r"|insufficient memory for the Java|memory allocation of \d+ bytes failed|uv_thread_create"
)
_MISSING = re.compile(r"No such file|not found|ENOENT|[Cc]annot find|can't open")
_NOT_FOUND = re.compile(r"(?<![\w.+-])([\w.+-]+): (?:command )?not found")
_READ_ONLY = re.compile(r"(?i)read-only file system|EROFS")
_MAX_PATHS = 20
_MAX_PATH_DEPTH = 64
_ROOM_FOR_NODE_MIB = 1024


def for_failure(plan: Plan, program: str | None, output: str, killed_by: int | None) -> list[str]:
    """`program` is the command's first word, if it could not be started."""
    try:
        advisor = _Advisor(plan, Caller())
    except SandboxError:
        return []
    # Some programs die of a limit without a word.
    if killed_by == signal.SIGXFSZ:
        output += "\nFile too large"
    elif killed_by in (signal.SIGABRT, signal.SIGTRAP, signal.SIGSEGV) and _is_tight(plan):
        output += "\nCannot allocate memory"
    found = [*advisor.unmounted(program, output), *advisor.from_output(output)]
    return [printable(hint) for hint in dict.fromkeys(found)]


def _is_tight(plan: Plan) -> bool:
    return (
        plan.job.limits.memory_mib is not None and plan.job.limits.memory_mib < _ROOM_FOR_NODE_MIB
    )


def _paths_in(line: str) -> list[str]:
    return [path for path in _PATH.findall(line) if path.count("/") <= _MAX_PATH_DEPTH]


def _interpreter_in(start: str) -> list[str]:
    """The `#!` interpreter or the loader that the start of a program names."""
    if script := re.match(r"#!\s*(/\S+)", start):
        return [script[1]]
    for path in re.findall(r"/[ -~]*\0?", start):
        if "/ld" in path and re.search(r"\.so[.\d]*\0", path):
            return [path[:-1]]
    return []


class _Advisor:
    def __init__(self, plan: Plan, caller: Caller) -> None:
        self._plan = plan
        self._caller = caller
        self._view = plan.boot.view()

    def from_output(self, output: str) -> Iterator[str]:
        plan, limits = self._plan, self._plan.job.limits
        if lines := [line for line in output.split("\n") if _READ_ONLY.search(line)]:
            yield self._read_only(lines[-1])
        if plan.boot.network == "none" and _NO_NETWORK.search(output):
            yield (
                "only programs that honour the proxy variables can reach the allowed hosts"
                if plan.allow_net
                else "the sandbox has no network; add --allow-net HOST, or --network host for all"
            )
        if re.search(r"No space left on device|ENOSPC|File too large|File size limit", output):
            yield f"/tmp and each file are limited to {limits.tmp_mib} MiB; raise --tmp-mib"
        if limits.memory_mib and _NO_ADDRESS_SPACE.search(output):
            yield (
                f"each process has {limits.memory_mib} MiB of address space, and node and java "
                "reserve far more than they use; add --memory-mib none, and cap memory with -m"
            )
        if limits.max_open_files and "Too many open files" in output:
            yield f"a process may open {limits.max_open_files} files; raise --max-open-files"
        if limits.max_processes and re.search(r"(?i)fork: re|can(no|')t (fork|start new)", output):
            yield f"{limits.max_processes} processes and threads may run; raise --max-processes"
        if "not a git repository" in output and plan.advice.repository:
            yield (
                f"git needs the whole repository; add --ro {shlex.quote(plan.advice.repository)}"
                if not self._view.shows(plan.advice.repository)
                else "the project's git directory is elsewhere; mount it with --ro if you trust it"
            )

    def _read_only(self, line: str) -> str:
        for path in _paths_in(line)[::-1][:_MAX_PATHS]:
            directory = next((f for f in (path, *paths.ancestors(path)) if os.path.isdir(f)), "/")
            if "/.git/" in path + "/" and paths.within(path, self._plan.job.workdir):
                return (
                    "git's directory is read-only; add --rw .git, which lets the command set hooks"
                )
            if not paths.within(path, self._plan.job.workdir) and self._may_suggest(directory):
                return (
                    f"that path is read-only; write to /tmp, or add --rw {shlex.quote(directory)}"
                )
        return (
            "the project is read-only; add --cow to review the changes before they land, "
            "or --rw . to write directly"
        )

    def unmounted(self, program: str | None, output: str) -> Iterator[str]:
        wanted = self._needed_to_start(program) if program else []
        for line in output.splitlines():
            if len(wanted) < _MAX_PATHS and _MISSING.search(line):
                wanted += _paths_in(line)
                missing = _NOT_FOUND.search(line)
                wanted += self._on_host_path(missing[1]) if missing else []
        # The kernel goes first: tracing a path that leads nowhere can take quadratic time.
        for path in filter(os.path.exists, dict.fromkeys(wanted[:_MAX_PATHS])):
            real = paths.trace(path)[0]
            seen = self._view.host_path(self._view.resolve(path)) or self._view.covering(real)
            if not seen and self._may_suggest(real):
                yield f"{path} is on the host but not mounted; add --ro {shlex.quote(real)}"
                return

    def _may_suggest(self, real: str) -> bool:
        """Never a flag that would expose a secret: the command may be fishing for one."""
        secrets = self._plan.advice.secrets
        risky = paths.within_any(real, secrets) or any(paths.within(s, real) for s in secrets)
        system = paths.within_any(real, ("/usr", "/etc"))
        return not (risky or system or self._caller.is_broad(real))

    def _on_host_path(self, name: str) -> list[str]:
        directories = self._plan.job.env["PATH"].split(":")
        found = (os.path.join(self._plan.job.workdir, directory, name) for directory in directories)
        return [path for path in found if os.path.isfile(path)][:1]

    def _needed_to_start(self, program: str) -> list[str]:
        """The program, then its `#!` interpreter or its loader."""
        if "/" in program:
            found = [os.path.join(self._plan.job.workdir, program)]
        else:
            found = self._on_host_path(program)
        start = host.read_text(found[0], 4096) if found else ""
        return found + _interpreter_in(start)
