"""After a failure: guessing, from the end of the output, which flag would have helped.

The output is untrusted. It only ever selects advice, and a path from it is shown escaped.
Every pattern here must take linear time.
"""

import glob
import os
import re
import shlex
import signal
from collections.abc import Iterator

from .._config.errors import first_few, printable
from .._config.result import Result
from .._fs import ecosystems
from .._runsc.plan import Plan
from .._sys import host, paths
from . import networkhints
from .advisor import Advisor

_PATH = re.compile(r"(?<![\w/:.])(?:\.\./|\.git/|/)[^\s'\"`\u2018\u2019:,;()]+")
# An index that wants a login may answer that a private package does not exist.
_NO_LOGIN = re.compile(
    r"\bE?40[134]\b|(?i:unauthori[sz]ed|forbidden|authenticat|no token found)|User for \S+:"
    r"|\(from versions: none\)|could not read Username"
)
_NO_ADDRESS_SPACE = re.compile(
    r"Could not (reserve|allocate) (enough|compressed|metaspace)|Failed to reserve"
    r"|Fatal (process|javascript) (OOM|out of memory)|WebAssembly\S{0,40} .{0,200}(memory|allocate)"
    r"|failed to (map segment|reserve)|MemoryError|Cannot allocate memory|std::bad_alloc"
    r"|insufficient memory for the Java|memory allocation of \d{1,20} bytes failed|uv_thread_create"
    r"|ReserveShadowMemoryRange failed"
)
_MISSING = re.compile(r"No such file|not found|ENOENT|[Cc]annot find|can't open")
_NOT_FOUND = re.compile(r"(?<![\w.+-])([\w.+-]+): (?:command )?not found")
_NO_NODE_MODULE = re.compile(r"Cannot find (?:module|package) '((?:@[\w.-]{1,99}/)?\w[\w.-]{0,99})")
_NO_PYTHON_MODULE = re.compile(r"No module named '?(\w{1,99})")
_READ_ONLY = re.compile(r"(?i)read-only file system|EROFS")
# How programs that hide the real error, such as cmake and npm, speak of a failed write.
_NOT_WRITTEN = re.compile(
    r"(?i)(unable to|failed to|cannot|could not|can't) (\(re\))?(create|write|make)"
    r"|for (writ|save)|, mkdir '"
)
_OF_DIRECTORY = re.compile(r"(?i)mkdir|director(y|ies) (of |')|create (work tree )?dir")
_MAY_BE_OURS = re.compile(
    r"(?i)no such file|not found|denied|not permitted|not supported|not implemented|refused"
    r"|ENOENT|EACCES|EPERM|(cannot|unable to|could not|failed to) (open|read|find|load|access)"
)
# What gVisor or our own guards forbid, whatever the flags.
_WAYS_ROUND = (
    (
        re.compile(r"No usable sandbox|Failed to move to new namespace|without --no-sandbox"),
        "Chromium cannot make its own sandbox within this one; give Chromium --no-sandbox",
    ),
    (
        re.compile(r"(?i)ptrace.{0,60}not permitted|attach.{0,60}not permitted"),
        "a debugger can trace only what it starts; start the program under it, as in gdb --args",
    ),
    (
        re.compile(r"hardlink different from source"),
        "under --cow, git cannot clone by hard links; give `git clone` --no-hardlinks",
    ),
    (
        re.compile(
            r"(?i)(unshare|new namespace|user namespace).{0,60}not permitted"
            r"|bwrap: (No permissions to|Creating new namespace|setting up uid map)"
        ),
        "the command cannot make namespaces, as bubblewrap needs to; turn its own sandboxing off",
    ),
)
_NEEDS_ROOT = re.compile(
    r"lock file /var/lib/(dpkg|apt)/|/var/lib/apt/lists/partial is missing|dpkg frontend lock"
    r"|requires superuser privilege|run (with superuser privileges|under the root user)"
    r"|\bsudo: (command )?not found|sudo: The \"no new privileges\"|sudo must be owned by uid 0"
    r"|sudo: /etc/sudo"
)
_NO_SYSTEM_PACKAGES = (
    "the system inside is the host's, read-only and without root; install that package on the "
    "host, or use an image, as with --image debian"
)
_MAX_PATHS = 20
_MAX_PATH_DEPTH = 64
_ROOM_FOR_NODE_MIB = 1024


def for_failure(
    plan: Plan, program: str | None, output: str, result: Result, *, is_explained: bool = False
) -> list[str]:
    """`program` is the command's first word, if it could not be started.

    A failure that `is_explained` already gets no advice to trace it.
    """
    killed_by = result.signal
    # Some programs die of a limit without a word.
    if killed_by == signal.SIGXFSZ:
        output += "\nFile too large"
    elif killed_by in (signal.SIGABRT, signal.SIGTRAP, signal.SIGSEGV) and _is_tight(plan):
        output += "\nCannot allocate memory"
    if _NEEDS_ROOT.search(output) and (hint := _about_root(plan, output)):
        return [hint]
    if (program or _MISSING.search(output)) and (hint := _about_images_directory(plan)):
        return [printable(hint)]
    reader = _Reader(plan, program, output)
    found = [*reader.about_files(), *_about_limits(plan, output), *_about_logins(plan, output)]
    if result.denied_hosts:  # The proxy has said what to do.
        return [printable(hint) for hint in dict.fromkeys(found)]
    found += networkhints.about_names(plan, output)
    found += [advice for pattern, advice in _WAYS_ROUND if pattern.search(output)][:1]
    found = found or _about_settings(plan, output)
    may_trace = plan.advice.may_trace and not plan.boot.process.is_traced
    if may_trace and not (found or is_explained) and _MAY_BE_OURS.search(output):
        found.append("if this works outside the sandbox, add --trace to see what it was refused")
    return [printable(hint) for hint in dict.fromkeys(found)]


def _about_root(plan: Plan, output: str) -> str | None:
    if not plan.boot.image:
        return _NO_SYSTEM_PACKAGES
    if "no new privileges" in output and not plan.boot.allows_suid:
        return (
            "under this runsc, sudo cannot make another user root; add --user root, or get a "
            "current runsc with `sfw-sandbox setup --release latest`"
        )
    is_root = plan.job.user.partition(":")[0] in ("", "0", "root")
    return None if is_root else "that needs root, and this job has another user; add --user root"


def _about_images_directory(plan: Plan) -> str | None:
    image, job = plan.boot.image, plan.job
    if not image or list(job.argv) != [*image.entrypoint, *image.command]:
        return None
    if image.workdirs[0] in ("/", job.workdir) or not plan.boot.view().shows(job.workdir):
        return None
    return f"the image's command started in your project, not in {image.workdirs[0]}; add --no-cwd"


def _is_tight(plan: Plan) -> bool:
    return (
        plan.job.limits.memory_mib is not None and plan.job.limits.memory_mib < _ROOM_FOR_NODE_MIB
    )


def _interpreter_in(start: str) -> list[str]:
    """The `#!` interpreter or the loader that the start of a program names."""
    if script := re.match(r"#!\s*(/\S+)", start):
        return [script[1]]
    for path in re.findall(r"/[ -~]*\0?", start):
        if "/ld" in path and re.search(r"\.so[.\d]*\0", path):
            return [path[:-1]]
    return []


def _about_logins(plan: Plan, output: str) -> Iterator[str]:
    if plan.advice.unused_logins and _NO_LOGIN.search(output):
        yield (
            f"your login for {', '.join(plan.advice.unused_logins[:3])} was left out; add "
            "--index-credentials, which keeps it outside and uses it for reading only"
        )


def _about_limits(plan: Plan, output: str) -> Iterator[str]:
    limits = plan.job.limits
    if re.search(r"No space left on device|ENOSPC|File too large|File size limit", output):
        if plan.boot.has_layer and "File " not in output:
            yield "the sandbox's changes are kept in the state directory; check its disk for room"
        is_counted = plan.boot.process.has_chosen_memory and "space left" in output
        more = ", or -m for more files" if is_counted else ""
        yield f"/tmp and each file are limited to {limits.tmp_mib} MiB; raise --tmp-mib{more}"
    if limits.memory_mib and _NO_ADDRESS_SPACE.search(output):
        yield (
            f"each process has {limits.memory_mib} MiB of address space, and node, java and "
            "sanitizers reserve far more than they use; add --memory-mib none, and cap with -m"
        )
    if limits.max_open_files and "Too many open files" in output:
        yield f"a process may open {limits.max_open_files} files; raise --max-open-files"
    if limits.max_processes and re.search(r"(?i)fork: re|can(no|')t (fork|start new)", output):
        yield f"{limits.max_processes} processes and threads may run; raise --max-processes"


class _Reader:
    """Finds the files that a failure was about."""

    def __init__(self, plan: Plan, program: str | None, output: str) -> None:
        self._plan = plan
        self._program = program
        self._output = output
        self._lines = output.split("\n")
        self._advisor = Advisor(plan)
        self._workdir = plan.job.workdir
        commands = [program] if program else _NOT_FOUND.findall(output)[-_MAX_PATHS:]
        self._commands = [name for name in commands if "/" not in name]

    def about_files(self) -> list[str]:
        is_hosts = not self._plan.boot.image  # An image could not run the host's environment.
        unseen = (self._in_inactive_venv() if is_hosts else None) or self._unmounted()
        return list(filter(None, (unseen, self._unwritable(), self._outside_repository())))

    def _paths_in(self, text: str) -> list[str]:
        found = [path for path in _PATH.findall(text) if path.count("/") <= _MAX_PATH_DEPTH]
        joined = [os.path.join(self._workdir, path) for path in found[-_MAX_PATHS:]]
        return [os.path.normpath("/" + path.lstrip("/")) for path in joined]

    def _unwritable(self) -> str | None:
        advisor = self._advisor
        if certain := [line for line in self._lines if _READ_ONLY.search(line)]:
            # A path before the first colon is the program's own name.
            named = self._paths_in(certain[-1].partition(": ")[2])
            path = named[-1] if named else self._workdir + "/file"
            if named or advisor.is_read_only(path):
                return advisor.for_write(path, is_directory=bool(_OF_DIRECTORY.search(certain[-1])))
            return "a path is read-only; add --trace to see which"
        likely = [n for n, line in enumerate(self._lines) if _NOT_WRITTEN.search(line)]
        for number in likely[-_MAX_PATHS:]:
            for path in self._paths_in(" ".join(self._lines[number : number + 2])):
                if paths.within(path, advisor.cwd) and advisor.is_read_only(path):
                    return advisor.for_write(path)
        return None

    def _outside_repository(self) -> str | None:
        repository, view = self._plan.advice.repository, self._advisor.view
        if not repository or "not a git repository" not in self._output:
            return None
        if view.shows(repository):
            return "the project's git directory is elsewhere; mount it with --ro if you trust it"
        return "git needs the whole repository; add --repo" if view.shows(self._workdir) else None

    def _in_inactive_venv(self) -> str | None:
        modules = _NO_PYTHON_MODULE.findall(self._output)[-1:]
        wanted = [f"bin/{glob.escape(name)}" for name in self._commands]
        wanted += [f"lib/python3*/site-packages/{name}{e}" for name in modules for e in ("", ".py")]
        for name in ecosystems.PROJECT_VENVS:
            venv = f"{self._advisor.cwd}/{name}"
            if f"{venv}/bin" in self._search_path() or not self._advisor.view.shows(venv):
                continue
            if any(glob.glob(pattern, root_dir=venv) for pattern in wanted):
                return (
                    f"that is installed in {name}, which is not active; "
                    f"run `. {shlex.quote(name)}/bin/activate` first"
                )
        return None

    def _unmounted(self) -> str | None:
        wanted = self._needed_to_start(self._program) if self._program else []
        for line in filter(_MISSING.search, self._lines):
            if len(wanted) < _MAX_PATHS:
                wanted += self._paths_in(line)
        wanted = [*wanted[:_MAX_PATHS], *self._hoisted()]
        wanted += [path for name in self._commands for path in self._on_host_path(name)]
        path = next(filter(self._advisor.is_worth_mounting, dict.fromkeys(wanted)), None)
        return self._advisor.for_read(path) if path else None

    def _hoisted(self) -> list[str]:
        """Each `node_modules` above the working directory that has what node or npm missed."""
        names = _NO_NODE_MODULE.findall(self._output)[-1:]
        names += [f".bin/{name}" for name in self._commands[-1:] if not self._program]
        above = [f"{directory}/node_modules" for directory in paths.ancestors(self._advisor.cwd)]
        return [top for top in above if any(os.path.exists(f"{top}/{name}") for name in names)]

    def _search_path(self) -> list[str]:
        directories = self._plan.job.env.get("PATH", "").split(":")
        return [os.path.normpath(os.path.join(self._workdir, entry)) for entry in directories]

    def _on_host_path(self, name: str) -> list[str]:
        found = (f"{directory}/{name}" for directory in self._search_path())
        return [path for path in found if os.path.isfile(path)][:1]

    def _needed_to_start(self, program: str) -> list[str]:
        """The program, then its `#!` interpreter or its loader."""
        if "/" in program:
            found = [os.path.join(self._workdir, program)]
        else:
            found = self._on_host_path(program)
        start = host.read_text(found[0], 4096) if found else ""
        return found + _interpreter_in(start)


# Each tool's names in a command, and how it speaks of a failure.
_SIGNS = {
    "git": ("git", r"(?m)^fatal: |^git: |\bgit (?:clone|commit|fetch|push|pull|ls-remote)\b"),
    "npm": ("npm npx pnpm yarn", r"(?m)^npm (?:ERR|error)|ERR_PNPM"),
    "uv": ("uv uvx", r"\buv (?:run|sync|pip|lock|add)\b|No solution found when"),
    "go": ("go", r"(?m)^go: |\bgo (?:build|test|mod|get|run)\b"),
    "pip": ("pip pip3", "No matching distribution"),
    "cargo": ("cargo", r"\bcargo (?:build|test|fetch)\b"),
}
_MOST_NAMED = 12


def _about_settings(plan: Plan, output: str) -> list[str]:
    words = set(re.findall(r"[\w.-]+", " ".join(plan.job.argv)))
    found = []
    for tool, (programs, failure) in _SIGNS.items():
        if not words.intersection(programs.split()) and not re.search(failure, output):
            continue
        if names := plan.advice.left_out.get(tool):
            found.append(
                f"these {tool} settings of yours were left out: {first_few(names, _MOST_NAMED)}; "
                "if one is needed, give it in the command or with -e"
            )
        if tool == "npm" and (unset := _unset_in_npmrc(plan)):
            found.append(f"the project's .npmrc uses {unset}, which was left out; add -e {unset}")
    return found


def _unset_in_npmrc(plan: Plan) -> str | None:
    """Never a credential's name: the project may be fishing for one."""
    from .._fs.credentials import is_credential
    from .._tools.fornode import NPM_REFERENCE

    text = host.read_text(f"{plan.advice.cwd}/.npmrc")
    for name, _ in NPM_REFERENCE.findall(text):
        value = os.environ.get(name)
        if value and name not in plan.job.env and not is_credential(name, value):
            return str(name)
    return None
